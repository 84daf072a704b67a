//! Spares a restored guest the faults on the pages that it is about to use.
//!
//! Two things predict those: the working set, which an image's base learns and each of its
//! descendants inherits, and the newest layer if it is small. Pages that will be written are copied,
//! and all are mapped before the guest runs. KVM logs a page that the host lets it write as written,
//! so the first reading of that log leaves out those that still hold the chain's bytes.
//!
//! The same habit of KVM's is how a working set is learnt: if every page is a copy, and none is
//! mapped ahead, the log has each page that the guest used at all.

use std::ops::Range;
use std::sync::{MutexGuard, PoisonError};

use caisson_devices::pages::{PAGE, PageSet, index};
use caisson_layer::{Chain, Source};
use kvm_bindings::{KVMIO, kvm_pre_fault_memory};
use kvm_ioctls::VcpuFd;
use rustix::mm::{Advice, madvise};
use serde::{Deserialize, Serialize};
use vmm_sys_util::ioctl::{_IOC_READ, _IOC_WRITE, ioctl_expr, ioctl_with_mut_ref};

use super::Ram;
use crate::layout;

/// The largest layer that counts as small: 4 MiB.
const SMALL_LAYER: usize = 1024;
/// The most pages in each half of a working set: 8 MiB.
const MAX_PAGES: usize = 2048;
/// The most pages that are copied to learn a working set: 256 MiB.
const MAX_COPIED_TO_LEARN: usize = 64 << 10;
/// The number of a request that kvm-ioctls lacks. Linux has it from 6.11.
const KVM_PRE_FAULT_MEMORY: u32 = 0xd5;

/// The pages that a guest uses between a restore and the end of its first command, as runs of a first
/// page and a count. It is only a hint, and a wrong one costs time.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct WorkingSet {
    read: Vec<(usize, usize)>,
    written: Vec<(usize, usize)>,
}

#[derive(Default)]
pub(super) struct Prediction {
    working_set: WorkingSet,
    /// Until KVM's log is first read: the pages that it may wrongly have, and what they held.
    suspects: Option<(PageSet, Chain)>,
    is_learning: bool,
}

impl Ram {
    /// Copies the pages that the guest will write. `newest` is what [`small_newest_layer`] gave.
    pub(super) fn predict(
        &mut self,
        chain: Chain,
        newest: Vec<(usize, usize)>,
        mut working_set: WorkingSet,
        learn: bool,
    ) {
        let mut pages = PageSet::new(self.size / PAGE);
        if learn {
            working_set = WorkingSet { read: Vec::new(), written: newest };
            self.add(&mut pages, &from_layers(&chain, 0), MAX_COPIED_TO_LEARN);
        } else {
            self.add(&mut pages, &newest, MAX_PAGES);
            self.add(&mut pages, &working_set.written, MAX_PAGES);
        }
        for run in runs(&pages) {
            let (start, length) = (self.pointer(&run), run.len() * PAGE);
            // SAFETY: the range is within the mapping, and this changes none of its bytes.
            let _ = unsafe { madvise(start, length, Advice::LinuxPopulateWrite) };
        }
        self.add(&mut pages, &working_set.read, MAX_PAGES);
        let suspects = Some((pages, chain));
        *self.prediction() = Prediction { working_set, suspects, is_learning: learn };
    }

    /// Has KVM map the predicted pages. If it cannot, the guest faults on them as usual.
    pub fn prefault(&self, vcpu: &VcpuFd) {
        let Prediction { suspects: Some((pages, _)), is_learning: false, .. } = &*self.prediction()
        else {
            return;
        };
        let size = size_of::<kvm_pre_fault_memory>().try_into().unwrap_or(0);
        let request = ioctl_expr(_IOC_READ | _IOC_WRITE, KVMIO, KVM_PRE_FAULT_MEMORY, size);
        for run in runs(pages) {
            let (gpa, size) = (layout::address_of(run.start * PAGE).0, run.len() * PAGE);
            let mut range = kvm_pre_fault_memory { gpa, size: size as u64, ..Default::default() };
            // SAFETY: the request takes this structure, and writes nothing else.
            if unsafe { ioctl_with_mut_ref(vcpu, request, &mut range) } != 0 {
                return;
            }
        }
    }

    /// What a snapshot hands on.
    pub fn working_set(&self) -> WorkingSet {
        self.prediction().working_set.clone()
    }

    /// Takes the predicted pages that did not change out of the first log. Later logs are of real
    /// writes, among them any that is made during this call.
    pub(super) fn forget_unchanged(&self, written: &mut PageSet, released: &PageSet) {
        let Prediction { working_set, suspects, is_learning } = &mut *self.prediction();
        let Some((pages, chain)) = suspects.take() else { return };
        let (mut stored, mut present) = ([0; PAGE], [0; PAGE]);
        let mut unchanged = PageSet::new(self.size / PAGE);
        // A released page that is not also written stands for zeros.
        for page in pages.iter().filter(|page| written.contains(*page) && !released.contains(*page))
        {
            self.read_page(page, &mut present);
            if chain.read_at(&mut stored, (page * PAGE) as u64).is_ok() && stored == present {
                unchanged.set(page..page + 1, true);
            }
        }
        let mut before = PageSet::new(self.size / PAGE);
        if *is_learning {
            // A page that is written and put back, as a lock is, shows only in the layer before.
            self.add(&mut before, &working_set.written, MAX_PAGES);
            let is_read = |page: &usize| unchanged.contains(*page) && !before.contains(*page);
            let list = |read| {
                let pages = written.iter().filter(|page| is_read(page) == read);
                join(pages).map(|run| (run.start, run.len())).collect()
            };
            *working_set = WorkingSet { read: list(true), written: list(false) };
        }
        runs(&unchanged).for_each(|run| written.set(run, false));
    }

    /// Adds these runs, unless they are too many pages, or are not all within the memory.
    fn add(&self, pages: &mut PageSet, runs: &[(usize, usize)], most: usize) {
        let total = runs.iter().try_fold(0, |total: usize, (first, count)| {
            first.checked_add(*count).filter(|end| *end <= self.size / PAGE).map(|_| total + count)
        });
        if total.is_some_and(|total| total <= most) {
            runs.iter().for_each(|(first, count)| pages.set(*first..first + count, true));
        }
    }

    fn prediction(&self) -> MutexGuard<'_, Prediction> {
        self.prediction.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The runs of the newest layer, unless they are too many pages, or it is the one that all share.
pub(super) fn small_newest_layer(chain: &Chain) -> Vec<(usize, usize)> {
    let runs = from_layers(chain, chain.layers().len().saturating_sub(1).max(1));
    if runs.iter().map(|(_, count)| count).sum::<usize>() <= SMALL_LAYER {
        runs
    } else {
        Vec::new()
    }
}

/// The runs that come from layer number `first` and later ones.
fn from_layers(chain: &Chain, first: usize) -> Vec<(usize, usize)> {
    let is_wanted = |source| matches!(source, Source::Layer { index, .. } if index >= first);
    let extents = chain.extents().iter().filter(|extent| is_wanted(extent.source));
    extents.map(|extent| (index(extent.first_page), index(extent.pages))).collect()
}

fn runs(pages: &PageSet) -> impl Iterator<Item = Range<usize>> {
    join(pages.iter())
}

/// Joins ascending pages into runs.
fn join(pages: impl Iterator<Item = usize>) -> impl Iterator<Item = Range<usize>> {
    let mut pages = pages.peekable();
    std::iter::from_fn(move || {
        let mut run = pages.next().map(|first| first..first + 1)?;
        while pages.next_if_eq(&run.end).is_some() {
            run.end += 1;
        }
        Some(run)
    })
}
