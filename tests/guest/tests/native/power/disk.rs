//! A data folder on ext4 on a loop device. The device's file holds what the kernel has written to
//! the disk and none of what it has only cached, so a copy of it is what a power cut leaves.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::process::Command;

use caisson_guest_tests::{Mount, Ran, World, eventually};

const IMAGE: &str = "disk.img";
/// With no periodic commit, the test chooses when the journal reaches the disk. `loop` detaches
/// the device at the unmount.
const OPTIONS: &str = "loop,commit=3600,noinit_itable,noatime,discard";

/// A world whose data folder is such a disk.
pub struct Disk {
    _mount: Mount,
    pub world: World,
}

impl Disk {
    /// Moves the world's data folder onto a new disk.
    pub fn new(world: World) -> Self {
        Self { _mount: Mount::ext4(&world.data(), &world.path(IMAGE), OPTIONS), world }
    }

    /// The disk as the next boot would find it, if the power failed now.
    pub fn cut(&self) -> Self {
        let world = World::empty();
        // A copy that overlaps a write could hold a later block without an earlier one.
        eventually("a moment with no writes", || {
            let before = self.writes()?;
            let mut copy = Command::new("cp");
            copy.arg("--sparse=always").arg(self.world.path(IMAGE)).arg(world.path(IMAGE));
            Ran::of(&mut copy, b"").ok();
            (self.writes()? == before).then_some(())
        });
        let _mount = Mount::new(&["-t", "ext4", "-o", OPTIONS], &world.path(IMAGE), &world.data());
        Self { _mount, world }
    }

    /// Commits the journal, as ext4 does every five seconds. Renames and unlinks then are on the
    /// disk, and what was written to a file without a sync still is not.
    pub fn commit_journal(&self) {
        File::open(self.world.data()).and_then(|folder| folder.sync_all()).unwrap();
    }

    /// How many writes and discards the device has completed, unless a request is under way. The
    /// fields are those of the kernel's Documentation/block/stat.rst.
    fn writes(&self) -> Option<u64> {
        let device = self.world.data().metadata().unwrap().dev();
        let (major, minor) = (rustix::fs::major(device), rustix::fs::minor(device));
        let stat = fs::read_to_string(format!("/sys/dev/block/{major}:{minor}/stat")).unwrap();
        let fields: Vec<u64> = stat.split_whitespace().map(|it| it.parse().unwrap()).collect();
        let (writes, in_flight, discards) = (fields[4], fields[8], fields[11]);
        assert!(fields[0] > 0, "the loop device keeps no statistics: {stat}");
        (in_flight == 0).then_some(writes + discards)
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.world.kill_vmms();
    }
}
