//! Reads and writes all that KVM keeps for one vCPU. The order of the calls matters.

use std::ops::RangeInclusive;

use kvm_bindings::{
    Msrs, kvm_debugregs, kvm_lapic_state, kvm_mp_state, kvm_msr_entry, kvm_regs, kvm_sregs,
    kvm_vcpu_events, kvm_xcrs, kvm_xsave,
};
use kvm_ioctls::{Cap, Kvm, VcpuFd};
use serde::{Deserialize, Serialize};

use crate::error::{Context, Error, Result};
use crate::saved::Raw;

const MSR_TSC: u32 = 0x10;
const MSR_DEBUG_CONTROL: u32 = 0x1d9;
const MSR_TSC_DEADLINE: u32 = 0x6e0;
pub const MSR_MTRR_DEFAULT_TYPE: u32 = 0x2ff;

/// MSRs that KVM lists, but that belong to features which the guest is not given.
const UNSAVED_MSRS: &[RangeInclusive<u32>] = &[
    // KVM's old clock, which aliases the new one; the request to write down the wall clock.
    0x11..=0x12,
    0x4b56_4d00..=0x4b56_4d00,
    // Performance counters: Intel's, then AMD's.
    0xc1..=0xc8,
    0x186..=0x18d,
    0x309..=0x30b,
    0x345..=0x345,
    0x38d..=0x390,
    0xc000_0300..=0xc000_0303,
    0xc001_0000..=0xc001_0007,
    0xc001_0200..=0xc001_020b,
    // VMX, SVM and Hyper-V.
    0x480..=0x492,
    0xc000_0104..=0xc000_0104,
    0xc001_0117..=0xc001_0117,
    0x4000_0000..=0x4000_01ff,
];

/// MSRs that a guest can lose if this host refuses them. They describe the processor (its microcode,
/// SMM's place, its platform and its flaws), or turn off TSX.
const OPTIONAL_MSRS: &[u32] = &[0x8b, 0x9e, 0xce, 0x10a, 0x122];
/// Minutes on any TSC.
const TSC_FAR_AWAY: u64 = 1 << 40;

/// The MSRs that a snapshot holds, where the vCPU has them.
pub struct MsrList(Vec<u32>);

#[derive(Serialize, Deserialize)]
pub struct SavedVcpu {
    run_state: u32,
    registers: Raw<kvm_regs>,
    special_registers: Raw<kvm_sregs>,
    xsave: Raw<kvm_xsave>,
    xcrs: Raw<kvm_xcrs>,
    debug_registers: Raw<kvm_debugregs>,
    local_apic: Raw<kvm_lapic_state>,
    msrs: Vec<(u32, u64)>,
    events: Raw<kvm_vcpu_events>,
}

impl MsrList {
    pub fn of_host(kvm: &Kvm) -> Result<Self> {
        // The state is larger only in a process that has asked for AMX, and this one never does.
        if usize::try_from(kvm.check_extension_int(Cap::Xsave2))
            .is_ok_and(|size| size > size_of::<kvm_xsave>())
        {
            return Err(Error::Failed(
                "this processor's XSAVE state is over 4 KiB; upgrade caisson".into(),
            ));
        }
        let mut list = kvm.get_msr_index_list().to("ask KVM for its MSRs")?.as_slice().to_vec();
        list.retain(|index| {
            is_saved(*index) && ![MSR_MTRR_DEFAULT_TYPE, MSR_TSC_DEADLINE].contains(index)
        });
        // KVM drops a deadline that is set before the TSC.
        list.extend([MSR_MTRR_DEFAULT_TYPE, MSR_TSC_DEADLINE]);
        Ok(Self(list))
    }
}

fn is_saved(index: u32) -> bool {
    !UNSAVED_MSRS.iter().any(|range| range.contains(&index))
}

impl SavedVcpu {
    /// Reads a vCPU that stands still, with no I/O half done.
    pub fn read(vcpu: &VcpuFd, msrs: &MsrList) -> Result<Self> {
        const ACTION: &str = "read a vCPU's state";
        // The run state comes first, as reading it can change the rest; the events come last.
        Ok(Self {
            run_state: vcpu.get_mp_state().to(ACTION)?.mp_state,
            registers: Raw(vcpu.get_regs().to(ACTION)?),
            special_registers: Raw(vcpu.get_sregs().to(ACTION)?),
            xsave: Raw(vcpu.get_xsave().to(ACTION)?),
            xcrs: Raw(vcpu.get_xcrs().to(ACTION)?),
            debug_registers: Raw(vcpu.get_debug_regs().to(ACTION)?),
            local_apic: Raw(vcpu.get_lapic().to(ACTION)?),
            msrs: read_msrs(vcpu, &msrs.0)?,
            events: Raw(vcpu.get_vcpu_events().to(ACTION)?),
        })
    }

    /// Writes each state to its vCPU, which is new and has its CPUID.
    pub fn write_all(states: &[Self], vcpus: &[VcpuFd]) -> Result<()> {
        // KVM takes a TSC that is set to within a second of its last value for a wish to keep that
        // value. Before Linux 6.7, that includes the zero at which a new vCPU starts.
        if let (Some(state), Some(vcpu)) = (states.first(), vcpus.first()) {
            let data = state.tsc().wrapping_add(TSC_FAR_AWAY);
            let far = [kvm_msr_entry { index: MSR_TSC, data, ..Default::default() }];
            vcpu.set_msrs(&Msrs::from_entries(&far).to("list MSRs")?).to("set a vCPU's TSC")?;
        }
        states.iter().zip(vcpus).try_for_each(|(state, vcpu)| state.write(vcpu))
    }

    fn tsc(&self) -> u64 {
        self.msrs.iter().find(|(index, _)| *index == MSR_TSC).map_or(0, |(_, tsc)| *tsc)
    }

    fn write(&self, vcpu: &VcpuFd) -> Result<()> {
        let refused = |part: &'static str| {
            move |error| Error::Incompatible(format!("KVM refuses its {part} ({error})"))
        };
        vcpu.set_mp_state(kvm_mp_state { mp_state: self.run_state })
            .map_err(refused("run state"))?;
        vcpu.set_regs(&self.registers.0).map_err(refused("registers"))?;
        vcpu.set_sregs(&self.special_registers.0).map_err(refused("special registers"))?;
        // SAFETY: KVM reads no more than a `kvm_xsave`, as `MsrList::of_host` has checked.
        unsafe { vcpu.set_xsave(&self.xsave.0) }.map_err(refused("extended state"))?;
        vcpu.set_xcrs(&self.xcrs.0).map_err(refused("extended controls"))?;
        vcpu.set_debug_regs(&self.debug_registers.0).map_err(refused("debug registers"))?;
        vcpu.set_lapic(&self.local_apic.0).map_err(refused("local APIC"))?;
        self.write_msrs(vcpu)?;
        vcpu.set_vcpu_events(&self.events.0).map_err(refused("pending events"))
    }

    fn write_msrs(&self, vcpu: &VcpuFd) -> Result<()> {
        let tsc = self.tsc();
        // On AMD without LBR virtualization, KVM logs each write to this one, even of the zero it holds.
        let is_needed = |msr: &&(u32, u64)| is_saved(msr.0) && **msr != (MSR_DEBUG_CONTROL, 0);
        let entries = self.msrs.iter().filter(is_needed).map(|&(index, data)| {
            // A timer that fired while the state was read may be in neither the APIC nor this MSR.
            // It fires again, which costs a guest nothing if it was not due.
            let data = if (index, data) == (MSR_TSC_DEADLINE, 0) { tsc } else { data };
            kvm_msr_entry { index, data, ..Default::default() }
        });
        let entries: Vec<_> = entries.collect();
        let mut rest = &entries[..];
        while !rest.is_empty() {
            let taken = vcpu
                .set_msrs(&Msrs::from_entries(rest).to("list MSRs")?)
                .to("set a vCPU's MSRs")?;
            // KVM stops at the first that it refuses. One that holds nothing is no loss.
            let is_loss =
                |msr: &&kvm_msr_entry| msr.data != 0 && !OPTIONAL_MSRS.contains(&msr.index);
            if let Some(refused) = rest.get(taken).filter(is_loss) {
                return Err(Error::Incompatible(format!(
                    "KVM refuses its MSR {:#x}",
                    refused.index
                )));
            }
            rest = rest.get(taken + 1..).unwrap_or_default();
        }
        Ok(())
    }
}

fn read_msrs(vcpu: &VcpuFd, mut wanted: &[u32]) -> Result<Vec<(u32, u64)>> {
    let mut values = Vec::new();
    while !wanted.is_empty() {
        let entries: Vec<_> =
            wanted.iter().map(|&index| kvm_msr_entry { index, ..Default::default() }).collect();
        let mut msrs = Msrs::from_entries(&entries).to("list MSRs")?;
        let read = vcpu.get_msrs(&mut msrs).to("read a vCPU's MSRs")?;
        values.extend(msrs.as_slice().iter().take(read).map(|entry| (entry.index, entry.data)));
        // KVM stops at the first that this vCPU does not have.
        wanted = wanted.get(read + 1..).unwrap_or_default();
    }
    Ok(values)
}
