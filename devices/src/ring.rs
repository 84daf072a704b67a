//! A virtqueue, and the buffers that a guest offers on it.
//!
//! The guest may rewrite a ring at any moment, so each descriptor is read once and checked. Guest
//! memory is written only through calls that mark it dirty.

use std::num::Wrapping;
use std::sync::atomic::{Ordering, fence};

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use virtio_queue::{Queue, QueueState, QueueT};
use vm_memory::{Bytes, GuestAddress, GuestMemoryBackend};

use crate::{Memory, RestoreError};

/// The most descriptors in one chain. A longer chain counts as malformed.
pub(crate) const MAX_CHAIN: usize = 256;

/// One virtqueue of a device.
#[derive(Debug)]
pub struct Ring {
    pub(crate) queue: Queue,
    memory: Memory,
    /// The used index when the guest's wish for an interrupt was last looked at.
    announced: u16,
}

/// A descriptor chain. A malformed one has no buffers, and is handed back like any other.
#[derive(Debug)]
pub(crate) struct Chain {
    pub head: u16,
    pub readable: Buffers,
    pub writable: Buffers,
}

/// Pieces of guest memory that are read or written in order. Each lies within the memory.
#[derive(Debug, Default)]
pub(crate) struct Buffers {
    /// Most have one, and a frame can take 17 chains.
    parts: SmallVec<[(GuestAddress, usize); 2]>,
    next: usize,
    remaining: usize,
}

/// What a snapshot keeps of a [`Ring`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SavedRing {
    size: u16,
    ready: bool,
    descriptors: u64,
    available: u64,
    used: u64,
    next_available: u16,
    next_used: u16,
}

impl Ring {
    pub(crate) fn new(memory: Memory, max_size: u16) -> Result<Self, virtio_queue::Error> {
        Ok(Self { queue: Queue::new(max_size)?, memory, announced: 0 })
    }

    pub(crate) fn memory(&self) -> &Memory {
        &self.memory
    }

    /// Takes the next chain. If there is none, the guest is asked to say when there is.
    pub(crate) fn pop(&mut self) -> Option<Chain> {
        let descriptors = match self.queue.pop_descriptor_chain(&self.memory) {
            Some(descriptors) => descriptors,
            // Only one more try: an index that is out of range would never stop promising more.
            None if self.queue.ready() && self.queue.enable_notification(&self.memory).ok()? => {
                self.queue.pop_descriptor_chain(&self.memory)?
            }
            None => return None,
        };
        let head = descriptors.head_index();
        let empty = || Chain { head, readable: Buffers::default(), writable: Buffers::default() };
        let (mut chain, mut ended) = (empty(), false);
        for descriptor in descriptors.take(MAX_CHAIN) {
            let (address, length) = (descriptor.addr(), descriptor.len() as usize);
            if !self.memory.check_range(address, length) {
                return Some(empty());
            }
            let side =
                if descriptor.is_write_only() { &mut chain.writable } else { &mut chain.readable };
            side.parts.push((address, length));
            side.remaining += length;
            ended = !descriptor.has_next();
        }
        Some(if ended { chain } else { empty() })
    }

    /// Puts back the last `count` chains that were taken.
    pub(crate) fn unpop(&mut self, count: u16) {
        self.queue.set_next_avail(self.queue.next_avail().wrapping_sub(count));
    }

    /// Hands a chain back with `written` bytes in it. The guest sees it after [`Ring::publish`].
    pub(crate) fn complete(&mut self, head: u16, written: usize) {
        let next = self.queue.next_used();
        let element = u64::from(head) | (written as u64) << 32;
        let offset = 4 + 8 * u64::from(next % self.queue.size());
        // A guest that puts its ring outside its memory only fails to hear from us.
        let _ = self.memory.write_obj(element, field(self.queue.used_ring(), offset));
        self.queue.set_next_used(next.wrapping_add(1));
    }

    /// Shows all completed chains at once, which a frame in several buffers needs.
    pub(crate) fn publish(&mut self) {
        let index = field(self.queue.used_ring(), 2);
        let _ = self.memory.store(self.queue.next_used(), index, Ordering::Release);
    }

    /// Publishes, and says whether the guest wants an interrupt for what is new since last time.
    pub(crate) fn announce(&mut self) -> bool {
        let (old, new) = (Wrapping(self.announced), Wrapping(self.queue.next_used()));
        if old == new {
            return false;
        }
        self.announced = new.0;
        self.publish();
        // The guest must see the index before we read its wish, or both sides could go to sleep.
        fence(Ordering::SeqCst);
        let load = |offset| {
            self.memory.load::<u16>(field(self.queue.avail_ring(), offset), Ordering::Relaxed)
        };
        if self.queue.event_idx_enabled() {
            let wanted = load(4 + 2 * u64::from(self.queue.size()));
            wanted.is_ok_and(|wanted| new - Wrapping(wanted) - Wrapping(1) < new - old)
        } else {
            load(0).is_ok_and(|flags| flags & 1 == 0)
        }
    }

    pub(crate) fn reset(&mut self) {
        self.queue.reset();
        self.announced = 0;
    }

    pub(crate) fn save(&self) -> SavedRing {
        let state = self.queue.state();
        SavedRing {
            size: state.size,
            ready: state.ready,
            descriptors: state.desc_table,
            available: state.avail_ring,
            used: state.used_ring,
            next_available: state.next_avail,
            next_used: state.next_used,
        }
    }

    pub(crate) fn restore(&mut self, saved: &SavedRing) -> Result<(), RestoreError> {
        let state = QueueState {
            max_size: self.queue.max_size(),
            next_avail: saved.next_available,
            next_used: saved.next_used,
            event_idx_enabled: false,
            size: saved.size,
            ready: saved.ready,
            desc_table: saved.descriptors,
            avail_ring: saved.available,
            used_ring: saved.used,
        };
        self.queue = state.try_into().map_err(|_| RestoreError("a virtqueue's size or place"))?;
        self.announced = saved.next_used;
        Ok(())
    }
}

/// The address of a ring's field. One that overflows is outside any memory.
fn field(ring: u64, offset: u64) -> GuestAddress {
    GuestAddress(ring.saturating_add(offset))
}

impl Buffers {
    /// The bytes not yet read or written.
    pub fn remaining(&self) -> usize {
        self.remaining
    }

    /// The pieces not yet read or written.
    pub fn parts(&self) -> &[(GuestAddress, usize)] {
        &self.parts[self.next..]
    }

    /// Fills all of `bytes`, unless too few remain.
    pub fn read(&mut self, memory: &Memory, bytes: &mut [u8]) -> Option<()> {
        self.advance(bytes.len(), |address, part| memory.read_slice(&mut bytes[part], address).ok())
    }

    /// Writes all of `bytes`, unless too little room remains.
    pub fn write(&mut self, memory: &Memory, bytes: &[u8]) -> Option<()> {
        self.advance(bytes.len(), |address, part| memory.write_slice(&bytes[part], address).ok())
    }

    /// Passes over `length` bytes, unless too few remain.
    pub fn skip(&mut self, length: usize) -> Option<()> {
        self.advance(length, |_, _| Some(()))
    }

    fn advance(
        &mut self,
        length: usize,
        mut visit: impl FnMut(GuestAddress, std::ops::Range<usize>) -> Option<()>,
    ) -> Option<()> {
        self.remaining = self.remaining.checked_sub(length)?;
        let mut done = 0;
        while done < length {
            let (address, left) = self.parts.get_mut(self.next)?;
            let step = (length - done).min(*left);
            if step > 0 {
                visit(*address, done..done + step)?;
            }
            address.0 += step as u64;
            *left -= step;
            done += step;
            self.next += usize::from(*left == 0);
        }
        Some(())
    }
}
