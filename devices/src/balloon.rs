//! The balloon, for its free page reporting alone: it is never asked to inflate.

use virtio_bindings::virtio_ids::VIRTIO_ID_BALLOON;
use vm_memory::GuestAddress;

use crate::{Device, Ring};

/// `PAGE_POISON` is not offered, so the guest expects nothing of a page that it has reported.
const VIRTIO_BALLOON_F_REPORTING: u32 = 5;
/// The rings to inflate and to deflate come first.
const REPORTS: usize = 2;

/// The balloon device.
pub struct Balloon {
    release: Box<dyn FnMut(GuestAddress, usize) + Send>,
}

impl Balloon {
    /// Calls `release` with each range of its memory, of any alignment, that the guest gives up.
    pub fn new(release: impl FnMut(GuestAddress, usize) + Send + 'static) -> Self {
        Self { release: Box::new(release) }
    }
}

impl Device for Balloon {
    const ID: u32 = VIRTIO_ID_BALLOON;
    const FEATURES: u64 = 1 << VIRTIO_BALLOON_F_REPORTING;
    // Linux reports 32 ranges at a time, and wants a ring that holds them.
    const RINGS: &[u16] = &[2, 2, 32];
    type Saved = ();

    fn config(&self) -> Vec<u8> {
        Vec::new()
    }

    fn serve(&mut self, rings: &mut [Ring]) -> bool {
        let mut served = false;
        for (place, ring) in rings.iter_mut().enumerate() {
            let Some(chain) = ring.pop() else { continue };
            if place == REPORTS {
                for &(address, length) in chain.writable.parts() {
                    (self.release)(address, length);
                }
            }
            ring.complete(chain.head, 0);
            served = true;
        }
        served
    }

    fn save(&self) {}
}
