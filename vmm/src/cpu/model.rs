//! The processor that the guest sees: a list of features, in one socket of N cores.

use caisson_vmm_protocol::CpuModel;
use kvm_bindings::{
    CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2,
};
use kvm_ioctls::{Cap, Kvm, VcpuFd};
use serde::{Deserialize, Serialize};

use super::features::{self, EAX, EBX, ECX, EDX, Register, XSAVE};
use crate::error::{Context, Error, Result};

const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const MANY_THREADS: u32 = 1 << 28;

/// The bits that a guest never sees, even if its snapshot says so, by leaf and register.
const HIDDEN: &[(u32, usize, u32)] = &[
    // The debug store, MONITOR, VMX, SMX and the performance capabilities.
    (1, ECX, 1 << 2 | 1 << 3 | 1 << 4 | 1 << 5 | 1 << 6 | 1 << 15),
    (1, EDX, 1 << 21),
    // SGX and processor trace; WAITPKG and SGX's launch control; branch records.
    (7, EBX, 1 << 2 | 1 << 25),
    (7, ECX, 1 << 5 | 1 << 30),
    (7, EDX, 1 << 19),
    // Asynchronous page faults: one that is outstanding is not part of any state that KVM saves.
    (0x4000_0001, EAX, 1 << 4 | 1 << 10 | 1 << 14),
    // SVM and the performance counters.
    (0x8000_0001, ECX, 1 << 2 | 1 << 23),
    // The invariant TSC. Without it the guest tells time by KVM's clock, which stays right when it
    // is restored on a host of another frequency.
    (0x8000_0007, EDX, 1 << 8),
];
/// Leaves that read as zeros: performance monitoring, SGX, trace, SVM and memory encryption.
const BLANK: &[u32] = &[0xa, 0x12, 0x14, 0x8000_000a, 0x8000_001f, 0x8000_0022];
/// Intel's leaves that describe the topology level by level.
const TOPOLOGY: [u32; 2] = [0xb, 0x1f];
/// What XSAVE stores before its optional parts.
const XSAVE_FIXED_BYTES: u32 = 576;

/// What all of a machine's vCPUs have in common.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Model {
    tsc_khz: u32,
    cpuid: Vec<Leaf>,
}

/// A leaf, its subleaf if it has any, and the four registers.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
struct Leaf(u32, Option<u32>, [u32; 4]);

impl Model {
    /// All that a saved guest may have on this host. `vcpu` is new.
    pub fn of_host(kvm: &Kvm, vcpu: &VcpuFd) -> Result<Self> {
        let supported =
            kvm.get_supported_cpuid(KVM_MAX_CPUID_ENTRIES).to("ask KVM for its features")?;
        let leaves = supported.as_slice().iter().map(|entry| {
            let subleaf =
                (entry.flags & KVM_CPUID_FLAG_SIGNIFCANT_INDEX != 0).then_some(entry.index);
            Leaf(entry.function, subleaf, [entry.eax, entry.ebx, entry.ecx, entry.edx])
        });
        if !kvm.check_extension(Cap::TscDeadlineTimer) {
            return Err(Error::Failed(
                "this host's KVM has no TSC deadline timer; upgrade its kernel".into(),
            ));
        }
        Ok(Self::new(vcpu.get_tsc_khz().unwrap_or(0), leaves.collect()))
    }

    fn new(tsc_khz: u32, mut cpuid: Vec<Leaf>) -> Self {
        for Leaf(leaf, subleaf, registers) in &mut cpuid {
            // KVM ignores a subleaf that a forged snapshot gives to a leaf which has none.
            let is_first = *leaf != 7 || subleaf.unwrap_or(0) == 0;
            for (_, register, bits) in HIDDEN.iter().filter(|(at, ..)| at == leaf && is_first) {
                registers[*register] &= !bits;
            }
            if BLANK.contains(leaf) {
                *registers = [0; 4];
            } else if *leaf == 1 {
                registers[ECX] |= TSC_DEADLINE | HYPERVISOR;
            }
        }
        Self { tsc_khz, cpuid }
    }

    /// What this host gives to a guest that boots as `model`.
    pub fn for_new_guest(&self, model: CpuModel) -> Result<Self> {
        let missing = self.lacking(|register| features::required(register, model));
        if !missing.is_empty() {
            return Err(Error::Incompatible(format!("this processor lacks {missing}")));
        }
        let state = self.bits((XSAVE, 0, EAX)) & features::offered((XSAVE, 0, EAX), model);
        let mut cpuid = self.cpuid.clone();
        cpuid.retain(|&Leaf(leaf, subleaf, _)| match (leaf, subleaf.unwrap_or(0)) {
            (7, subleaf) => subleaf <= 2,
            (XSAVE, part @ 2..) => part < 32 && state >> part & 1 != 0,
            _ => features::is_shown(leaf),
        });
        let state_bytes = xsave_parts(&cpuid).map(|(_, [size, offset, ..])| offset + size).max();
        let of_features = features::registers();
        for Leaf(leaf, subleaf, registers) in &mut cpuid {
            let at = (*leaf, subleaf.unwrap_or(0));
            for &register in of_features.iter().filter(|it| (it.0, it.1) == at) {
                registers[register.2] &= features::offered(register, model);
            }
            match at {
                (7, 0) => registers[EAX] = registers[EAX].min(2),
                (XSAVE, 0) => registers[ECX] = state_bytes.unwrap_or(XSAVE_FIXED_BYTES),
                // Without five levels of paging, a virtual address has 48 bits.
                (0x8000_0008, _) => registers[EAX] = registers[EAX] & 0xff | 48 << 8,
                _ => {}
            }
        }
        Ok(Self { tsc_khz: self.tsc_khz, cpuid })
    }

    /// The vendor, the processor's family, model and stepping, and the name of each feature.
    pub fn describe(&self) -> String {
        let names =
            features::registers().into_iter().flat_map(|at| features::names(at, self.bits(at)));
        let signature = format!("{:#x}", self.bits((1, 0, EAX)));
        [self.vendor(), signature].into_iter().chain(names).collect::<Vec<_>>().join(" ")
    }

    /// Refuses a guest that was promised something which `host` lacks.
    pub fn check(&self, host: &Self) -> Result<()> {
        let (saved, here) = (self.vendor(), host.vendor());
        if saved != here {
            return Err(Error::Incompatible(format!(
                "it was saved on a {saved:?} processor, not a {here:?}"
            )));
        }
        let missing = host.lacking(|register| self.bits(register) & !features::hints(register));
        if !missing.is_empty() {
            return Err(Error::Incompatible(format!("this processor lacks {missing}")));
        }
        // The guest's kernel has laid out its processes' saved registers by these.
        if xsave_parts(&self.cpuid).any(|(part, saved)| saved[..2] != host.get(XSAVE, part)[..2]) {
            return Err(Error::Incompatible(
                "this processor lays out XSAVE's state differently".into(),
            ));
        }
        Ok(())
    }

    /// The names of the `wanted` features that this does not have.
    fn lacking(&self, wanted: impl Fn(Register) -> u32) -> String {
        let registers = features::registers().into_iter();
        let names = registers.flat_map(|at| features::names(at, wanted(at) & !self.bits(at)));
        names.collect::<Vec<_>>().join(", ")
    }

    /// The TSC's frequency, if it differs from the host's by more than two measurements would.
    pub fn other_tsc_khz(&self, host: &Self) -> Option<u32> {
        (self.tsc_khz != 0 && self.tsc_khz.abs_diff(host.tsc_khz) > host.tsc_khz / 4000)
            .then_some(self.tsc_khz)
    }

    /// The CPUID of the vCPU `id`, of `count`.
    pub fn cpuid(&self, id: u32, count: u32) -> Result<CpuId> {
        let core_bits = count.next_power_of_two().trailing_zeros();
        let mut leaves = Vec::new();
        for &Leaf(leaf, subleaf, mut registers) in &self.cpuid {
            let [eax, ebx, ecx, edx] = &mut registers;
            // Only the third level of cache is shared.
            let sharers = if *eax >> 5 & 7 == 3 { count - 1 } else { 0 };
            match leaf {
                1 => {
                    *ebx = *ebx & 0xffff | 1 << (16 + core_bits) | id << 24;
                    *edx = *edx & !MANY_THREADS | if count > 1 { MANY_THREADS } else { 0 };
                }
                4 if *eax != 0 => *eax = *eax & 0x3fff | sharers << 14 | (count - 1) << 26,
                0x8000_001d if *eax != 0 => *eax = *eax & 0x3fff | sharers << 14,
                0x8000_0008 if !self.is_intel() => *ecx = core_bits << 12 | (count - 1),
                0x8000_001e => (*eax, *ebx, *ecx) = (id, id, 0),
                _ if TOPOLOGY.contains(&leaf) => {
                    if subleaf.unwrap_or(0) == 0 {
                        leaves.push(Leaf(leaf, Some(0), [0, 1, 1 << 8, id]));
                        leaves.push(Leaf(leaf, Some(1), [core_bits, count, 2 << 8 | 1, id]));
                        leaves.push(Leaf(leaf, Some(2), [0, 0, 2, id]));
                    }
                    continue;
                }
                _ => {}
            }
            leaves.push(Leaf(leaf, subleaf, registers));
        }
        let entries = leaves.into_iter().map(|Leaf(function, subleaf, [eax, ebx, ecx, edx])| {
            let flags = subleaf.map_or(0, |_| KVM_CPUID_FLAG_SIGNIFCANT_INDEX);
            kvm_cpuid_entry2 {
                function,
                index: subleaf.unwrap_or(0),
                flags,
                eax,
                ebx,
                ecx,
                edx,
                padding: [0; 3],
            }
        });
        CpuId::from_entries(&entries.collect::<Vec<_>>()).to("list a vCPU's features")
    }

    /// Takes away what no guest may see, from a model that came out of a snapshot.
    pub fn sanitized(self) -> Self {
        Self::new(self.tsc_khz, self.cpuid)
    }

    fn get(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let found =
            self.cpuid.iter().find(|at| at.0 == leaf && at.1.is_none_or(|at| at == subleaf));
        found.map_or([0; 4], |leaf| leaf.2)
    }

    fn bits(&self, (leaf, subleaf, register): Register) -> u32 {
        self.get(leaf, subleaf)[register]
    }

    fn vendor(&self) -> String {
        let [_, ebx, ecx, edx] = self.get(0, 0).map(u32::to_le_bytes);
        String::from_utf8_lossy(&[ebx, edx, ecx].concat()).into_owned()
    }

    fn is_intel(&self) -> bool {
        self.vendor() == "GenuineIntel"
    }
}

/// The optional parts of XSAVE's state: the number of each, and registers with its size and offset.
fn xsave_parts(cpuid: &[Leaf]) -> impl Iterator<Item = (u32, [u32; 4])> {
    cpuid.iter().filter_map(|leaf| match *leaf {
        Leaf(XSAVE, Some(part @ 2..), registers) => Some((part, registers)),
        _ => None,
    })
}

#[cfg(test)]
mod tests;
