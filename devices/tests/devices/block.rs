//! The block device and its copy-on-write disk.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;

use caisson_devices::{Block, Device, Disk};
use caisson_layer::{Chain, Kind, Layer, Run};
use caisson_layer_tools::from_raw;
use proptest::prelude::*;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::driver::{Driver, pattern};

const BLOCKS: usize = 256;
pub const SIZE: usize = BLOCKS * 4096;
pub const READ: u32 = 0;
pub const WRITE: u32 = 1;
pub const DISCARD: u32 = 11;

/// What the disk holds at first: an image in its first half.
pub fn image() -> Vec<u8> {
    [pattern(SIZE / 2, 0), vec![0; SIZE / 2]].concat()
}

pub fn disk(scratch: File) -> Disk {
    let layer = tempfile::tempfile().unwrap();
    from_raw(Kind::Disk, &image()[..SIZE / 2], &layer).unwrap();
    Disk::new(Chain::new(vec![Layer::open(layer).unwrap()]).unwrap(), scratch, BLOCKS)
}

fn guest(rate: Option<u64>) -> (Driver<Block>, File) {
    let scratch = tempfile::tempfile().unwrap();
    (Driver::new(Block::new(disk(scratch.try_clone().unwrap()), rate).unwrap()), scratch)
}

pub fn header(kind: u32, sector: u64) -> Vec<u8> {
    [kind.into(), sector].map(u64::to_le_bytes).concat()
}

/// What was read, or the status of a failure.
pub fn request(
    guest: &mut Driver<Block>,
    head: &[u8],
    data: &[u8],
    room: usize,
) -> Result<Vec<u8>, u8> {
    guest.offer(0, &[head, data], &[room / 3, room - room / 3, 1]);
    guest.run();
    let mut bytes = guest.take(0).unwrap();
    match bytes.pop().unwrap() {
        0 => Ok(bytes),
        status => Err(status),
    }
}

#[test]
fn a_write_shows_over_the_image_and_leaves_the_rest() {
    let (mut guest, _) = guest(None);
    assert_eq!(guest.get(0x100) as usize, SIZE / 512);
    let (mut expected, data) = (image(), pattern(300 << 10, 9));
    request(&mut guest, &header(WRITE, 901), &data, 0).unwrap();
    expected[901 * 512..][..data.len()].copy_from_slice(&data);
    assert!(request(&mut guest, &header(READ, 0), &[], SIZE).unwrap() == expected);
}

#[test]
fn a_discard_reads_as_zeros_and_gives_the_room_back() {
    let (mut guest, scratch) = guest(None);
    request(&mut guest, &header(WRITE, 0), &pattern(SIZE, 1), 0).unwrap();
    let room = || scratch.metadata().unwrap().blocks() as usize * 512;
    assert!(room() >= SIZE);
    let range = [0, SIZE as u64 / 512].map(u64::to_le_bytes).concat();
    request(&mut guest, &header(DISCARD, 0), &range, 0).unwrap();
    assert!(room() < SIZE / 16);
    assert!(request(&mut guest, &header(READ, 0), &[], SIZE).unwrap() == vec![0; SIZE]);
}

#[test]
fn a_request_that_is_out_of_range_or_unknown_fails_and_changes_nothing() {
    let (mut guest, scratch) = guest(None);
    let last = SIZE as u64 / 512 - 1;
    assert_eq!(request(&mut guest, &header(WRITE, last), &[1; 1024], 0), Err(1));
    assert_eq!(request(&mut guest, &header(WRITE, u64::MAX), &[1; 512], 0), Err(1));
    assert_eq!(request(&mut guest, &header(WRITE, 0), &[1; 100], 0), Err(1));
    assert_eq!(request(&mut guest, &header(READ, last + 1), &[], 512), Err(1));
    assert_eq!(request(&mut guest, &header(DISCARD, 0), &[0xff; 16], 0), Err(1));
    assert_eq!(request(&mut guest, &header(99, 0), &[], 0), Err(2));
    assert_eq!(scratch.metadata().unwrap().len(), 0);
    request(&mut guest, &header(WRITE, last), &[1; 512], 0).unwrap();
}

#[test]
fn a_write_that_the_host_cannot_store_fails_and_leaves_the_old_bytes() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let read_only = File::open(file.path()).unwrap();
    let mut guest = Driver::new(Block::new(disk(read_only), None).unwrap());
    assert_eq!(request(&mut guest, &header(WRITE, 0), &[1; 4096], 0), Err(1));
    assert_eq!(request(&mut guest, &header(READ, 0), &[], 4096).unwrap(), image()[..4096]);
}

#[test]
fn a_request_over_the_rate_waits() {
    let (mut guest, _) = guest(Some(1));
    (0..2).for_each(|_| guest.offer(0, &[&header(READ, 0)], &[4096, 1]));
    guest.run();
    assert_eq!(guest.waiting(0), 1);
}

#[test]
fn the_timer_lets_a_request_that_waited_through() {
    let (mut guest, _) = guest(Some(4 << 20));
    (0..3).for_each(|_| guest.offer(0, &[&header(READ, 0)], &[SIZE / 2, 1]));
    // SAFETY: the device owns the descriptor, and outlives this function's use of it.
    let wakeup_fd =
        unsafe { BorrowedFd::borrow_raw(guest.device.with(|block| block.wakeup_fd()).unwrap()) };
    guest.run();
    while guest.waiting(0) < 3 {
        let deadline = Timespec { tv_sec: 60, tv_nsec: 0 };
        assert_eq!(poll(&mut [PollFd::new(&wakeup_fd, PollFlags::IN)], Some(&deadline)), Ok(1));
        guest.run();
    }
    assert_eq!(guest.take(0).unwrap().pop(), Some(0));
}

/// Lays the runs that a snapshot would hold over `stored`.
fn apply(disk: &Disk, runs: &[Run], stored: &mut [u8]) {
    for run in runs {
        let start = run.first_page as usize * 4096;
        let bytes = &mut stored[start..][..run.pages as usize * 4096];
        if run.zero { bytes.fill(0) } else { disk.read_at(bytes, start).unwrap() }
    }
}

#[test]
fn only_a_commit_forgets_changes_and_only_those_that_were_given() {
    let mut disk = disk(tempfile::tempfile().unwrap());
    let run = |first_page, zero| Run { first_page, pages: 1, zero };
    disk.write_at(&[1; 4096], 0).unwrap();
    disk.changes(false);
    assert_eq!(disk.changes(false), [run(0, false)]);
    disk.write_at(&[0; 4096], 8192).unwrap();
    disk.commit();
    assert_eq!(disk.changes(false), [run(2, true)]);
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn the_image_and_its_diffs_equal_the_disk(
        steps in prop::collection::vec((0..5u8, 0..SIZE / 512, 0..40usize, any::<u8>()), 1..40),
    ) {
        let mut disk = disk(tempfile::tempfile().unwrap());
        let (mut model, mut stored) = (image(), image());
        for (kind, sector, sectors, seed) in steps.into_iter().chain([(4, 0, 0, 0)]) {
            let range = sector * 512..((sector + sectors) * 512).min(SIZE);
            let bytes = if kind == 0 { pattern(range.len(), seed) } else { vec![0; range.len()] };
            match kind {
                0 | 1 => disk.write_at(&bytes, range.start).unwrap(),
                2 => disk.discard(range.start, range.len()).unwrap(),
                // A snapshot that was not stored, and one that was.
                3 => drop(disk.changes(false)),
                _ => {
                    let runs = disk.changes(false);
                    apply(&disk, &runs, &mut stored);
                    disk.commit();
                }
            }
            if kind < 3 {
                model[range].copy_from_slice(&bytes);
            }
        }
        let (mut whole, runs) = (vec![0xee; SIZE], disk.changes(true));
        apply(&disk, &runs, &mut whole);
        prop_assert!(stored == model && whole == model);
    }
}

#[test]
fn disks_that_share_a_scratch_file_keep_apart() {
    let mut first = Block::new(disk(tempfile::tempfile().unwrap()), None).unwrap();
    let mut second = first.next(Chain::new(Vec::new()).unwrap(), 2).unwrap();
    let mut third = second.next(Chain::new(Vec::new()).unwrap(), 2).unwrap();
    let mut disks = [first.disk(), second.disk(), third.disk()];
    for (disk, byte) in disks.iter_mut().zip(1..) {
        disk.write_at(&vec![byte; disk.size()], 0).unwrap();
    }
    assert!(disks[1].write_at(&[9], 8192).is_err());
    disks[1].discard(0, 8192).unwrap();
    for (disk, byte) in disks.iter().zip([1, 0, 3]) {
        let mut bytes = vec![9; disk.size()];
        disk.read_at(&mut bytes, 0).unwrap();
        assert!(bytes.iter().all(|found| *found == byte));
    }
}

#[test]
fn disks_of_one_machine_share_its_lease() {
    let mut limited = disk(tempfile::tempfile().unwrap());
    limited.limit_space(4096);
    let mut first = Block::new(limited, None).unwrap();
    let mut second = first.next(Chain::new(Vec::new()).unwrap(), 2).unwrap();
    first.disk().write_at(&[1; 4096], 0).unwrap();
    assert!(second.disk().write_at(&[1; 4096], 0).is_err());
    first.disk().discard(0, 4096).unwrap();
    second.disk().write_at(&[1; 4096], 0).unwrap();
}

#[test]
fn a_disk_that_needs_a_reset_fails_each_request_until_it_has_one() {
    let (mut guest, _) = guest(None);
    guest.device.require_reset();
    for _ in 0..2 {
        assert_eq!(request(&mut guest, &header(WRITE, 0), &[7; 512], 0), Err(1));
        assert_eq!(request(&mut guest, &header(READ, 0), &[], 512), Err(1));
        assert_eq!(guest.device.with(|block| block.disk().changes(false)), []);
        guest.migrate(Block::new(disk(tempfile::tempfile().unwrap()), None).unwrap());
    }
    guest.probe();
    assert_eq!(request(&mut guest, &header(READ, 0), &[], 512), Ok(image()[..512].to_vec()));
}
