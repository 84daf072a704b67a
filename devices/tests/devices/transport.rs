//! What all virtio devices share, and the two smallest of them.

use std::sync::mpsc;

use caisson_devices::{Balloon, Rng, Transport};
use vm_memory::{GuestAddress, GuestMemoryBackend, MmapRegion};

use crate::driver::{Driver, MEMORY, STATUS, WRITE, areas};

#[test]
fn the_entropy_device_gives_different_bytes_each_time_and_a_bounded_number() {
    let mut guest = Driver::new(Rng);
    guest.offer(0, &[], &[16, 16]);
    guest.offer(0, &[], &[1 << 20]);
    guest.run();
    let (first, second) = (guest.take(0).unwrap(), guest.take(0).unwrap());
    assert_eq!((first.len(), second.len()), (32, 256));
    assert_ne!(first, second[..32]);
}

#[test]
fn a_guest_is_interrupted_only_when_it_has_asked_to_be() {
    let mut guest = Driver::new(Rng);
    let request = |guest: &mut Driver<Rng>| {
        guest.offer(0, &[], &[8]);
        guest.run();
        guest.interrupts()
    };
    assert_eq!([request(&mut guest), request(&mut guest)], [1, 1]);
    while guest.take(0).is_some() {}
    assert_eq!(request(&mut guest), 2);
}

#[test]
fn a_paused_device_serves_nothing_and_its_restored_copy_serves_what_waited() {
    let mut guest = Driver::new(Rng);
    guest.offer(0, &[], &[8]);
    guest.run();
    guest.device.pause();
    guest.offer(0, &[], &[9]);
    guest.run();
    assert_eq!(guest.waiting(0), 1);
    guest.migrate(Rng);
    guest.run();
    assert_eq!([(); 3].map(|()| guest.take(0).map(|bytes| bytes.len())), [Some(8), Some(9), None]);
}

#[test]
fn the_rings_indices_wrap_around() {
    let mut guest = Driver::new(Rng);
    for round in 1..=4200 {
        (0..16).for_each(|_| guest.offer(0, &[], &[1]));
        guest.run();
        assert_eq!((std::iter::from_fn(|| guest.take(0)).count(), guest.interrupts()), (16, round));
    }
}

#[test]
fn every_page_that_a_device_writes_is_marked_dirty() {
    let mut guest = Driver::new(Rng);
    guest.offer_at(0, &[(0x20_0ff0, 32, WRITE)]);
    let bitmap = MmapRegion::bitmap(guest.memory.iter().next().unwrap());
    bitmap.reset();
    guest.run();
    let dirty: Vec<_> =
        (0..MEMORY as usize >> 12).filter(|page| bitmap.is_bit_set(*page)).collect();
    assert_eq!(dirty, [areas(0)[2] as usize >> 12, 0x200, 0x201]);
}

#[test]
fn a_feature_that_was_not_offered_is_refused() {
    let guest = Driver::unprobed(Rng);
    let negotiate = |low| {
        for (register, value) in [(STATUS, 0), (0x20, low), (0x24, 1), (0x20, 1), (STATUS, 11)] {
            guest.set(register, value);
        }
        guest.get(STATUS)
    };
    assert_eq!([negotiate(0), negotiate(1)], [11, 3]);
}

#[test]
fn the_balloon_releases_what_is_reported_and_only_within_memory() {
    let (release, released) = mpsc::channel();
    let mut guest =
        Driver::new(Balloon::new(move |at, length| release.send((at, length)).unwrap()));
    guest.offer_at(2, &[(MEMORY - 4096, 8192, WRITE)]);
    guest.offer_at(0, &[(6 << 20, 4096, WRITE)]);
    guest.offer_at(2, &[(2 << 20, 2 << 20, WRITE), (8 << 20, 4096, WRITE)]);
    guest.run();
    let ranges: Vec<_> = released.try_iter().collect();
    assert_eq!(ranges, [(GuestAddress(2 << 20), 2 << 20), (GuestAddress(8 << 20), 4096)]);
    assert_eq!((guest.waiting(0), guest.waiting(2)), (1, 2));
}
