//! The processor that the guest sees: the host's features, less some, in one socket of N cores.

use kvm_bindings::{
    CpuId, KVM_CPUID_FLAG_SIGNIFCANT_INDEX, KVM_MAX_CPUID_ENTRIES, kvm_cpuid_entry2,
};
use kvm_ioctls::{Cap, Kvm, VcpuFd};
use serde::{Deserialize, Serialize};

use crate::error::{Attempt, Error, Result};

const EAX: usize = 0;
const EBX: usize = 1;
const ECX: usize = 2;
const EDX: usize = 3;

const TSC_DEADLINE: u32 = 1 << 24;
const HYPERVISOR: u32 = 1 << 31;
const MANY_THREADS: u32 = 1 << 28;

/// The bits that a guest never sees, by leaf and register (of subleaf 0).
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

/// The registers whose bits promise instructions, state or KVM's help, by leaf and subleaf.
const FEATURES: &[(u32, u32, &[usize])] = &[
    (1, 0, &[ECX, EDX]),
    (7, 0, &[EBX, ECX, EDX]),
    (7, 1, &[EAX, EDX]),
    (0xd, 0, &[EAX, EDX]),
    (0xd, 1, &[EAX, ECX, EDX]),
    (0x4000_0001, 0, &[EAX]),
    (0x8000_0001, 0, &[ECX, EDX]),
    (0x8000_0008, 0, &[EBX]),
];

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
    /// The best that this host offers. `vcpu` is new.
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

    /// Refuses a guest that was promised something which `host` lacks.
    pub fn check(&self, host: &Self) -> Result<()> {
        let (saved, here) = (self.vendor(), host.vendor());
        if saved != here {
            return Err(Error::Incompatible(format!(
                "it was saved on a {saved:?} processor, not a {here:?}"
            )));
        }
        for &(leaf, subleaf, registers) in FEATURES {
            for &register in registers {
                let missing =
                    self.get(leaf, subleaf)[register] & !host.get(leaf, subleaf)[register];
                if missing != 0 {
                    let name = ["EAX", "EBX", "ECX", "EDX"][register];
                    return Err(Error::Incompatible(format!(
                        "this processor lacks features that the guest has \
                         (CPUID {leaf:#x}.{subleaf}, {name} bits {missing:#x})"
                    )));
                }
            }
        }
        Ok(())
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
    pub fn distrusted(self) -> Self {
        Self::new(self.tsc_khz, self.cpuid)
    }

    fn get(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let found =
            self.cpuid.iter().find(|at| at.0 == leaf && at.1.is_none_or(|at| at == subleaf));
        found.map_or([0; 4], |leaf| leaf.2)
    }

    fn vendor(&self) -> String {
        let [_, ebx, ecx, edx] = self.get(0, 0).map(u32::to_le_bytes);
        String::from_utf8_lossy(&[ebx, edx, ecx].concat()).into_owned()
    }

    fn is_intel(&self) -> bool {
        self.vendor() == "GenuineIntel"
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A host that has every feature.
    fn host(vendor: &[u8; 12]) -> Model {
        let words = vendor.as_chunks().0;
        let [ebx, edx, ecx] = [0, 1, 2].map(|place| u32::from_le_bytes(words[place]));
        let mut leaves = vec![Leaf(0, None, [0x1f, ebx, ecx, edx])];
        leaves.extend(
            [1, 0x8000_0001, 0x8000_0008, 0x8000_000a].map(|leaf| Leaf(leaf, None, [!0; 4])),
        );
        leaves.extend([7, 0xb].map(|leaf| Leaf(leaf, Some(0), [!0; 4])));
        leaves.extend(
            [(0, 1), (3, 3)]
                .map(|(subleaf, level)| Leaf(4, Some(subleaf), [0xffff_c003 | level << 5; 4])),
        );
        Model::new(2_000_000, leaves)
    }

    fn seen(cpuid: &CpuId, leaf: u32, subleaf: u32) -> kvm_cpuid_entry2 {
        *cpuid
            .as_slice()
            .iter()
            .find(|entry| (entry.function, entry.index) == (leaf, subleaf))
            .unwrap()
    }

    #[test]
    fn no_guest_sees_vmx_or_svm_even_if_its_snapshot_says_so() {
        let mut forged = host(b"AuthenticAMD");
        forged.cpuid.iter_mut().skip(1).for_each(|leaf| leaf.2 = [!0; 4]);
        forged.cpuid.push(Leaf(1, Some(5), [!0; 4]));
        let forged = forged.distrusted();
        assert_eq!(seen(&forged.cpuid(0, 1).unwrap(), 1, 5).ecx & 1 << 5, 0);
        for model in [host(b"GenuineIntel"), host(b"AuthenticAMD"), forged] {
            let cpuid = model.cpuid(0, 1).unwrap();
            assert_eq!(seen(&cpuid, 1, 0).ecx & (1 << 5 | 1), 1);
            assert_eq!(seen(&cpuid, 0x8000_0001, 0).ecx & (1 << 2 | 1), 1);
            assert_eq!(seen(&cpuid, 0x8000_000a, 0).edx, 0);
        }
    }

    #[test]
    fn the_vcpus_are_the_cores_of_one_socket() {
        let intel = host(b"GenuineIntel").cpuid(4, 6).unwrap();
        assert_eq!(seen(&intel, 1, 0).ebx >> 16, 4 << 8 | 8);
        let cores = seen(&intel, 0xb, 1);
        assert_eq!((cores.eax, cores.ebx, cores.ecx, cores.edx), (3, 6, 0x201, 4));
        assert_eq!([0, 3].map(|cache| seen(&intel, 4, cache).eax >> 14), [5 << 12, 5 << 12 | 5]);
        let amd = host(b"AuthenticAMD").cpuid(31, 32).unwrap();
        assert_eq!(seen(&amd, 0x8000_0008, 0).ecx, 5 << 12 | 31);
    }

    #[test]
    fn a_snapshot_runs_only_where_each_of_its_features_is() {
        let (rich, mut poor) = (host(b"GenuineIntel"), host(b"GenuineIntel"));
        poor.cpuid.iter_mut().find(|leaf| leaf.0 == 7).unwrap().2[EBX] &= !(1 << 5);
        poor.check(&rich).unwrap();
        assert!(
            matches!(rich.check(&poor), Err(Error::Incompatible(why)) if why.contains("EBX bits 0x20"))
        );
        assert!(matches!(rich.check(&host(b"AuthenticAMD")), Err(Error::Incompatible(_))));
    }
}
