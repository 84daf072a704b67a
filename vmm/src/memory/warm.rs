//! Spares a restored guest the faults on the pages that it is about to write.
//!
//! The newest layer holds what the guest wrote last, and so predicts those. If it is small, its
//! pages are copied and mapped before the guest runs. KVM then logs them all as written, so the
//! first reading of that log leaves out those that still hold the layer's bytes.

use std::ops::Range;
use std::sync::PoisonError;

use caisson_devices::pages::{PAGE, PageSet, index};
use caisson_layer::{Chain, Source};
use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use vmm_sys_util::ioctl::{_IOC_READ, _IOC_WRITE, ioctl_expr, ioctl_with_mut_ref};

use super::Ram;
use crate::layout;

/// The largest layer that is treated so: 4 MiB.
const MAX_PAGES: usize = 1024;
/// The number of a request that kvm-ioctls lacks. Linux has it from 6.11.
const KVM_PRE_FAULT_MEMORY: u32 = 0xd5;

/// The pages that were copied, and where they came from.
pub(super) struct PrefaultSet {
    pub pages: Vec<Range<usize>>,
    pub chain: Chain,
}

/// The pages of the newest layer, unless they are too many, or it is the one that all share.
pub(super) fn predict(chain: &Chain) -> Vec<Range<usize>> {
    let newest = chain.layers().len().saturating_sub(1).max(1);
    let pages: Vec<_> = (chain.extents().iter())
        .filter(|extent| matches!(extent.source, Source::Layer { index, .. } if index == newest))
        .map(|extent| index(extent.first_page)..index(extent.first_page + extent.pages))
        .collect();
    if pages.iter().map(Range::len).sum::<usize>() <= MAX_PAGES { pages } else { Vec::new() }
}

impl Ram {
    /// Has KVM map the predicted pages. If it cannot, the guest faults on them as usual.
    pub fn prefault(&self, vcpu: &VcpuFd) {
        let warm = self.warm.lock().unwrap_or_else(PoisonError::into_inner);
        let size = size_of::<kvm_pre_fault_memory>().try_into().unwrap_or(0);
        let request = ioctl_expr(_IOC_READ | _IOC_WRITE, KVMIO, KVM_PRE_FAULT_MEMORY, size);
        for pages in warm.iter().flat_map(|warm| &warm.pages) {
            let (gpa, size) = (layout::address_of(pages.start * PAGE).0, pages.len() * PAGE);
            let mut range = kvm_pre_fault_memory { gpa, size: size as u64, ..Default::default() };
            // SAFETY: the request takes this structure, and writes nothing else.
            if unsafe { ioctl_with_mut_ref(vcpu, request, &mut range) } != 0 {
                return;
            }
        }
    }

    /// Takes the predicted pages that did not change out of the first log. Later logs are of real
    /// writes, among them any that is made during this call.
    pub(super) fn forget_unchanged(&self, written: &mut PageSet, released: &PageSet) {
        let warm = self.warm.lock().unwrap_or_else(PoisonError::into_inner).take();
        let Some(PrefaultSet { pages, chain }) = warm else { return };
        let (mut stored, mut present) = ([0; PAGE], [0; PAGE]);
        // A released page that is not also written stands for zeros.
        for page in pages.into_iter().flatten().filter(|page| !released.contains(*page)) {
            self.read_page(page, &mut present);
            if chain.read_at(&mut stored, (page * PAGE) as u64).is_ok() && stored == present {
                written.set(page..page + 1, false);
            }
        }
    }
}
