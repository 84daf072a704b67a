//! The machine's state apart from its memory and disk: the attachment of a memory layer.
//!
//! It is JSON. It holds nothing that the guest could not learn, and so no secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use kvm_bindings::{
    KVM_IRQCHIP_IOAPIC, KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, kvm_clock_data, kvm_irqchip,
};
use kvm_ioctls::VmFd;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::bus::SavedBus;
use crate::cpu::{Model, SavedVcpu};
use crate::error::{Context, Error, Result};
use crate::memory::WorkingSet;

/// The version of the format, and of the machine that it describes. Version 2 adds slots for
/// volumes. A guest learns of those as it boots, so one that was saved in version 1 stays in that.
const VERSION: u32 = 2;

#[derive(Serialize, Deserialize)]
pub struct SavedMachine {
    version: u32,
    pub memory_mib: u32,
    pub disk_mib: u32,
    pub model: Model,
    pub vcpus: Vec<SavedVcpu>,
    pub chipset: SavedChipset,
    pub devices: SavedBus,
    pub gateway: caisson_netstack::Saved,
    #[serde(default)]
    pub working_set: WorkingSet,
}

/// What KVM keeps for the machine as a whole.
#[derive(Serialize, Deserialize)]
pub struct SavedChipset {
    clock_ns: u64,
    interrupt_controllers: Vec<Raw<kvm_irqchip>>,
}

/// One of KVM's structures, as its bytes in base64. Their layout is part of the kernel's ABI.
pub struct Raw<T>(pub T);

impl SavedMachine {
    pub fn new(
        size: &caisson_vmm_protocol::Machine,
        model: Model,
        vcpus: Vec<SavedVcpu>,
        chipset: SavedChipset,
        devices: SavedBus,
        gateway: caisson_netstack::Saved,
        working_set: WorkingSet,
    ) -> Self {
        let (memory_mib, disk_mib) = (size.memory_mib, size.disk_mib);
        let version = if devices.volumes.is_some() { VERSION } else { 1 };
        Self { version, memory_mib, disk_mib, model, vcpus, chipset, devices, gateway, working_set }
    }

    pub fn encode(&self) -> Result<Vec<u8>> {
        serde_json::to_vec(self).to("encode the machine's state")
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let saved = serde_json::from_slice::<Self>(bytes);
        let version = match &saved {
            Ok(saved) => Some(saved.version),
            Err(_) => serde_json::from_slice(bytes).ok().map(|Versioned { version }| version),
        };
        if let Some(version) = version.filter(|version| !(1..=VERSION).contains(version)) {
            let cause =
                format!("it is in format {version}, and this release reads up to {VERSION}");
            return Err(Error::Incompatible(cause));
        }
        saved.to("read the machine's state, which is damaged")
    }
}

impl SavedChipset {
    pub fn read(vm: &VmFd) -> Result<Self> {
        let mut interrupt_controllers = Vec::new();
        for chip_id in [KVM_IRQCHIP_PIC_MASTER, KVM_IRQCHIP_PIC_SLAVE, KVM_IRQCHIP_IOAPIC] {
            let mut chip = kvm_irqchip { chip_id, ..Default::default() };
            vm.get_irqchip(&mut chip).to("read an interrupt controller")?;
            interrupt_controllers.push(Raw(chip));
        }
        Ok(Self {
            clock_ns: vm.get_clock().to("read the guest's clock")?.clock,
            interrupt_controllers,
        })
    }

    /// The guest's time goes on from where it stopped. Its agent sets the wall clock.
    pub fn write(&self, vm: &VmFd) -> Result<()> {
        let clock = kvm_clock_data { clock: self.clock_ns, ..Default::default() };
        vm.set_clock(&clock).to("set the guest's clock")?;
        let mut chips = self.interrupt_controllers.iter();
        chips.try_for_each(|chip| vm.set_irqchip(&chip.0)).to("restore an interrupt controller")
    }
}

impl<T: IntoBytes + Immutable> Serialize for Raw<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let bytes = self.0.as_bytes();
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 1);
        serializer.serialize_str(&STANDARD.encode(&bytes[..used]))
    }
}

impl<'de, T: IntoBytes + FromBytes> Deserialize<'de> for Raw<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut value = T::new_zeroed();
        let text = <&str>::deserialize(deserializer)?;
        STANDARD.decode_slice(text, value.as_mut_bytes()).map_err(serde::de::Error::custom)?;
        Ok(Self(value))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_state_of_a_machine_saved_in_the_first_format_is_still_read() {
        let saved = SavedMachine::decode(include_bytes!("../tests/fixtures/machine-1.json"));
        let SavedMachine { memory_mib, disk_mib, vcpus, chipset, devices, .. } = saved.unwrap();
        assert!(devices.volumes.is_none());
        assert_eq!((memory_mib, disk_mib, vcpus.len()), (512, 2048, 1));
        assert_eq!(chipset.interrupt_controllers[2].0.chip_id, KVM_IRQCHIP_IOAPIC);
    }

    #[test]
    fn a_state_is_written_in_the_format_that_it_was_read_in() {
        let first = &include_bytes!("../tests/fixtures/machine-1.json")[..];
        let second = &include_bytes!("../tests/fixtures/machine-2.json")[..];
        for (fixture, version, slots) in [(first, 1, None), (second, 2, Some(1))] {
            let SavedMachine { model, vcpus, chipset, devices, gateway, .. } =
                SavedMachine::decode(fixture).unwrap();
            let size = r#"{"vcpus":1,"memory_mib":512,"disk_mib":2048}"#;
            let size = serde_json::from_str(size).unwrap();
            let again = SavedMachine::new(
                &size,
                model,
                vcpus,
                chipset,
                devices,
                gateway,
                WorkingSet::default(),
            );
            let again = SavedMachine::decode(&again.encode().unwrap()).unwrap();
            assert_eq!((again.version, again.devices.volumes.map(|it| it.len())), (version, slots));
        }
    }

    #[test]
    fn a_newer_state_is_incompatible_and_a_damaged_one_is_not() {
        assert!(matches!(SavedMachine::decode(br#"{"version":3}"#), Err(Error::Incompatible(_))));
        assert!(matches!(SavedMachine::decode(br#"{"version":1}"#), Err(Error::Failed(_))));
        assert!(matches!(SavedMachine::decode(b""), Err(Error::Failed(_))));
    }

    #[test]
    fn a_structure_reads_back_at_any_length_but_not_past_its_size() {
        for used in 0..=8 {
            let value: [u8; 8] = std::array::from_fn(|place| u8::from(place < used));
            let text = serde_json::to_string(&Raw(value)).unwrap();
            assert_eq!(serde_json::from_str::<Raw<[u8; 8]>>(&text).unwrap().0, value);
            assert_eq!(serde_json::from_str::<Raw<[u8; 4]>>(&text).is_ok(), used <= 4);
        }
    }
}
