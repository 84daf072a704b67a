//! Keeps a guest from turning the processor against the host, or against this process.

use kvm_bindings::{
    KVM_CAP_PMU_CAPABILITY, KVM_CAP_X86_NOTIFY_VMEXIT, KVM_PMU_CAP_DISABLE,
    KVM_X86_NOTIFY_VMEXIT_ENABLED, kvm_enable_cap,
};
use kvm_ioctls::{MsrFilterDefaultAction, MsrFilterRange, MsrFilterRangeFlags, VmFd};
use rustix::process::{SpeculationFeature, SpeculationFeatureControl, control_speculative_feature};

use crate::error::{Context, Result};

/// AMD's performance counters, as the first MSR and the number of them.
const AMD_COUNTERS: [(u32, u32); 2] = [(0xc001_0000, 8), (0xc001_0200, 12)];

/// Asks that other programs and guests cannot train the indirect branches of this thread, and of
/// those that it starts: they hold secrets. A kernel refuses if that is always so, or never.
pub fn protect_process() {
    let _ = control_speculative_feature(
        SpeculationFeature::IndirectBranchSpeculation,
        SpeculationFeatureControl::FORCE_DISABLE,
    );
}

/// Sets up a machine that has no vCPU yet.
pub fn protect_host(vm: &VmFd) -> Result<()> {
    let enable = |cap, flags: u32| {
        vm.enable_cap(&kvm_enable_cap { cap, args: [flags.into(), 0, 0, 0], ..Default::default() })
    };
    // Takes a core back from a guest that holds it in microcode. Only Intel's newer processors can.
    let _ = enable(KVM_CAP_X86_NOTIFY_VMEXIT, KVM_X86_NOTIFY_VMEXIT_ENABLED);

    // AMD's counters need no CPUID bit, and would let a guest drive the host's perf subsystem.
    // Linux has this switch from 5.18, and only where KVM offers counters.
    if enable(KVM_CAP_PMU_CAPABILITY, KVM_PMU_CAP_DISABLE).is_ok() {
        return Ok(());
    }
    let flags = MsrFilterRangeFlags::READ | MsrFilterRangeFlags::WRITE;
    // KVM reads a bitmap in whole words.
    let denied = AMD_COUNTERS.map(|(base, msr_count)| MsrFilterRange {
        flags,
        base,
        msr_count,
        bitmap: &[0; 8],
    });
    vm.set_msr_filter(MsrFilterDefaultAction::ALLOW, &denied).to("hide the performance counters")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn branch_speculation() -> String {
        let status = std::fs::read_to_string("/proc/thread-self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("SpeculationIndirectBranch:"));
        line.unwrap_or_default().trim().into()
    }

    #[test]
    fn the_threads_of_a_vmm_do_not_share_branch_history_where_the_kernel_gives_the_choice() {
        let (before, after) = std::thread::spawn(|| {
            let before = branch_speculation();
            protect_process();
            (before, std::thread::spawn(branch_speculation).join().unwrap())
        })
        .join()
        .unwrap();
        let has_choice = before.starts_with("conditional");
        assert_eq!(after, if has_choice { "conditional force disabled" } else { &before });
    }
}
