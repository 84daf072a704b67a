//! The entropy device: random bytes from the host's kernel.

use rustix::rand::{GetRandomFlags, getrandom};
use virtio_bindings::virtio_ids::VIRTIO_ID_RNG;

use crate::{Device, Ring};

/// The most bytes given for one request. The host's kernel never cuts a read of this size short.
const MAX_REQUEST: usize = 256;
const RING_SIZE: u16 = 16;

/// The entropy device.
#[derive(Debug)]
pub struct Rng;

impl Device for Rng {
    const ID: u32 = VIRTIO_ID_RNG;
    const FEATURES: u64 = 0;
    const RINGS: &[u16] = &[RING_SIZE];
    type Saved = ();

    fn config(&self) -> Vec<u8> {
        Vec::new()
    }

    fn serve(&mut self, rings: &mut [Ring]) -> bool {
        let ring = &mut rings[0];
        for _ in 0..RING_SIZE {
            let Some(mut chain) = ring.pop() else { return false };
            let mut bytes = [0; MAX_REQUEST];
            let wanted = chain.writable.remaining().min(MAX_REQUEST);
            let length = getrandom(&mut bytes[..wanted], GetRandomFlags::empty()).unwrap_or(0);
            chain.writable.write(ring.memory(), &bytes[..length]);
            ring.complete(chain.head, length);
        }
        true
    }

    fn save(&self) {}
}
