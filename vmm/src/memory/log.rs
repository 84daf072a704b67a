//! Finds the pages that have changed: in KVM's dirty log, the devices' bitmap and the balloon's.

use std::sync::PoisonError;

use caisson_devices::pages::{PAGE, PageSet};
use kvm_bindings::{
    KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2, KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE,
    KVM_MEM_LOG_DIRTY_PAGES, kvm_clear_dirty_log, kvm_enable_cap, kvm_userspace_memory_region,
};
use kvm_ioctls::VmFd;
use vm_memory::{GuestMemoryBackend, MmapRegion};
use vmm_sys_util::ioctl::ioctl_with_ref;

use super::Ram;
use crate::error::{Context, Result};
use crate::layout;
use crate::seccomp::CLEAR_DIRTY_LOG;

/// What has happened to memory since some moment.
pub struct Touched {
    /// Pages that may have been written.
    pub(super) written: PageSet,
    /// Pages that were given back. They hold zeros, unless they are also `written`.
    pub(super) released: PageSet,
}

/// What becomes of the pages in KVM's log, once it is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Afterwards {
    /// They leave it, and the guest's next write to each is a fault.
    Clear,
    /// They stay writable, and so the next reading has them again.
    Keep,
}

impl Ram {
    /// Gives the memory to KVM, which logs the guest's writes from the start.
    pub fn attach(&self, vm: &VmFd) -> Result<()> {
        let args = [KVM_DIRTY_LOG_MANUAL_PROTECT_ENABLE.into(), 0, 0, 0];
        let cap = KVM_CAP_MANUAL_DIRTY_LOG_PROTECT2;
        vm.enable_cap(&kvm_enable_cap { cap, args, ..Default::default() })
            .to("control KVM's dirty log, which needs Linux 5.3")?;
        for (slot, (address, offsets)) in (0..).zip(layout::regions(self.size)) {
            let region = kvm_userspace_memory_region {
                slot,
                flags: KVM_MEM_LOG_DIRTY_PAGES,
                guest_phys_addr: address.0,
                memory_size: offsets.len() as u64,
                userspace_addr: (self.base + offsets.start) as u64,
            };
            // SAFETY: the range is within the mapping, which stays, and no regions overlap.
            unsafe { vm.set_user_memory_region(region) }.to("give KVM the guest's memory")?;
        }
        Ok(())
    }

    /// What the guest, the devices and the balloon have done since the last call. Read the pages only
    /// after this: a later write then shows in the next call. The first call must clear the log.
    pub fn touched(&self, vm: &VmFd, afterwards: Afterwards) -> Touched {
        let mut touched = self.touched_by_devices();
        for (slot, (_, offsets)) in (0..).zip(layout::regions(self.size)) {
            let pages = offsets.start / PAGE..offsets.end / PAGE;
            let Ok(mut log) = vm.get_dirty_log(slot, offsets.len()) else {
                // Whatever was lost, this covers it.
                touched.written.set(pages, true);
                continue;
            };
            touched.written.add_words(pages.start, &log);
            if afterwards == Afterwards::Clear {
                let num_pages = pages.len().try_into().unwrap_or(0);
                let mut clear = kvm_clear_dirty_log { slot, num_pages, ..Default::default() };
                clear.__bindgen_anon_1.dirty_bitmap = log.as_mut_ptr().cast();
                // If this fails, the next snapshot only repeats these pages.
                // SAFETY: KVM reads this structure, and a bit of `log` for each of the slot's pages.
                unsafe { ioctl_with_ref(vm, CLEAR_DIRTY_LOG, &clear) };
            }
        }
        self.forget_unchanged(&mut touched.written, &touched.released);
        touched
    }

    pub(super) fn touched_by_devices(&self) -> Touched {
        let mut written = PageSet::new(self.size / PAGE);
        for (region, (_, offsets)) in self.guest.iter().zip(layout::regions(self.size)) {
            written.add_words(offsets.start / PAGE, &MmapRegion::bitmap(region).get_and_reset());
        }
        Touched {
            written,
            released: self.released.lock().unwrap_or_else(PoisonError::into_inner).take(),
        }
    }
}
