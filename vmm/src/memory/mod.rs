//! The guest's memory: one private mapping, in which a page's offset is its offset in a layer.

mod changes;
mod log;
mod prefault;
mod restore;

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use caisson_devices::Memory;
use caisson_devices::pages::{PAGE, PageSet};
pub use changes::{Changes, Stage};
pub use log::Afterwards;
use log::Touched;
pub use prefault::WorkingSet;
use rustix::mm::{Advice, MapFlags, ProtFlags, madvise, mmap_anonymous};
use vm_memory::{GuestAddress, GuestMemoryBackend, GuestRegionMmap, MmapRegion, VolatileSlice};

use crate::error::{Context, Error, Result};
use crate::layout;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);
const PRIVATE: MapFlags = MapFlags::PRIVATE.union(MapFlags::NORESERVE);
/// Memory is taken back in aligned pieces of this size, as each may split a mapping in the host.
/// Linux reports pieces of 2 MiB.
const RELEASE_UNIT: usize = 512 << 10;

/// The guest's memory. It is never unmapped: KVM and the devices use it until the process ends.
pub struct Ram {
    base: usize,
    size: usize,
    guest: Memory,
    /// The pages given back since they were last asked for.
    released: Mutex<PageSet>,
    prediction: Mutex<prefault::Prediction>,
}

impl Ram {
    /// `size` bytes of zeros, a multiple of 1 MiB.
    pub fn new(size: usize) -> Result<Self> {
        // SAFETY: a new mapping, at an address that the kernel chooses.
        let base = unsafe { mmap_anonymous(std::ptr::null_mut(), size, READ_WRITE, PRIVATE) };
        let base = base.to("reserve the guest's memory")?.expose_provenance();
        let region = |(address, offsets): (GuestAddress, Range<usize>)| {
            let start = std::ptr::with_exposed_provenance_mut(base + offsets.start);
            let (protection, flags) =
                (READ_WRITE.bits().cast_signed(), PRIVATE.bits().cast_signed());
            // SAFETY: the range is within that mapping, which stays.
            let mapping = unsafe { MmapRegion::build_raw(start, offsets.len(), protection, flags) };
            GuestRegionMmap::new(mapping.to("describe the guest's memory")?, address)
                .ok_or_else(|| Error::Failed("the guest's memory is too large".into()))
        };
        let regions = layout::regions(size).map(region).collect::<Result<_>>()?;
        let guest = Memory::from_regions(regions).to("describe the guest's memory")?;
        let released = Mutex::new(PageSet::new(size / PAGE));
        Ok(Self { base, size, guest, released, prediction: Mutex::default() })
    }

    pub fn size(&self) -> usize {
        self.size
    }

    /// The memory by the guest's addresses. What is written through this counts as changed.
    pub fn guest(&self) -> &Memory {
        &self.guest
    }

    /// Gives a range that the guest does not need back to the host.
    pub fn release(&self, address: GuestAddress, length: usize) {
        if self.guest.get_slice(address, length).is_err() {
            return;
        }
        let offset = layout::offset_of(address);
        let start = offset.next_multiple_of(RELEASE_UNIT);
        let pages = start / PAGE..(offset + length) / RELEASE_UNIT * RELEASE_UNIT / PAGE;
        if !pages.is_empty() && self.map_zeros(pages.clone()).is_ok() {
            self.released.lock().unwrap_or_else(PoisonError::into_inner).set(pages, true);
        }
    }

    /// Maps every page for reading in one call, which is quicker than a fault for each.
    fn populate(&self) {
        // SAFETY: the range is the whole mapping, and this changes none of its bytes.
        let _ = unsafe { madvise(self.pointer(&(0..0)), self.size, Advice::LinuxPopulateRead) };
    }

    /// Copies out one page, which the guest may be writing.
    fn read_page(&self, page: usize, to: &mut [u8; PAGE]) {
        // SAFETY: the page is within the mapping, which stays.
        unsafe { VolatileSlice::new(self.pointer(&(page..page + 1)).cast(), PAGE) }.copy_to(to);
    }

    /// Whether a page is not all zeros. It is looked at in place: most of a large memory is empty.
    fn holds_data(&self, page: usize) -> bool {
        let words = self.pointer(&(page..page + 1)).cast::<u64>();
        // SAFETY: each word is aligned, and within the mapping, which stays.
        let word = |place: usize| unsafe { words.add(place).read_volatile() };
        let line = |first: usize| (first..first + 32).fold(0, |bits, place| bits | word(place));
        (0..PAGE / 8).step_by(32).any(|first| line(first) != 0)
    }

    /// Replaces pages with fresh ones. `MADV_DONTNEED` would bring back a snapshot's bytes.
    fn map_zeros(&self, pages: Range<usize>) -> rustix::io::Result<()> {
        let (start, length) = (self.pointer(&pages), pages.len() * PAGE);
        // SAFETY: the range is within the mapping and stays mapped, and no reference points into it.
        unsafe { mmap_anonymous(start, length, READ_WRITE, PRIVATE | MapFlags::FIXED) }.map(drop)
    }

    /// The start of some pages, which must be within the mapping.
    fn pointer(&self, pages: &Range<usize>) -> *mut c_void {
        assert!(pages.start <= pages.end && pages.end <= self.size / PAGE);
        std::ptr::with_exposed_provenance_mut(self.base + pages.start * PAGE)
    }
}

#[cfg(test)]
mod tests;
