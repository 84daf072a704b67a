//! A data folder on a disk of its own, and the daemons that run on it one after another.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use caisson_service::{Caisson, Config};
use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, mount_remount, unmount,
};
use rustix::thread::{UnshareFlags, unshare_unsafe};
use tempfile::TempDir;
use tokio::runtime::Builder;
use tokio::time::timeout;

use crate::stand_in::StandIn;

/// How long a guest may leave a request unanswered.
pub const GUEST_TIMEOUT_SECONDS: u64 = 20;
pub(crate) const LONGEST_LIFE: Duration = Duration::from_secs(7200);

/// Everything around one test.
pub struct TestHost {
    /// What the next daemon starts with.
    pub config: Config,
    /// The VMMs, which outlive a daemon.
    pub machines: Arc<StandIn>,
    /// The data folder.
    pub disk: Arc<DataDisk>,
    /// The paused clock, when the last daemon ended.
    clock: Instant,
}

/// A tmpfs, whose size can change at any moment.
pub struct DataDisk(TempDir);

impl TestHost {
    /// With an empty data folder.
    pub fn empty() -> Self {
        let (machines, disk) = (Arc::new(StandIn::default()), Arc::new(DataDisk::new()));
        let (data_dir, platform) = (Some(disk.path().into()), Some(machines.clone() as _));
        let mut config = Config { data_dir, platform, ..Config::default() };
        config.limits.guest_timeout_seconds = GUEST_TIMEOUT_SECONDS;
        Self { config, machines, disk, clock: Instant::now() }
    }

    /// With the default image built.
    #[expect(clippy::new_without_default, reason = "it mounts a disk")]
    pub fn new() -> Self {
        static PREPARED: OnceLock<BTreeMap<PathBuf, Vec<u8>>> = OnceLock::new();
        let files = PREPARED.get_or_init(|| {
            let mut host = Self::empty();
            host.run(async |caisson| {
                caisson.prepare().await.unwrap();
                caisson.close().await;
            });
            host.disk.files().into_iter().filter(|(name, _)| !name.starts_with("run")).collect()
        });
        let host = Self::empty();
        fs::create_dir(host.disk.path().join("layers")).unwrap();
        files.iter().for_each(|(name, it)| fs::write(host.disk.path().join(name), it).unwrap());
        host
    }

    /// Lets time pass while no daemon runs.
    pub fn stay_down(&mut self, seconds: u64) {
        self.clock += Duration::from_secs(seconds);
    }

    /// Runs a daemon until `life` returns. Then it is killed: each of its tasks stops where it is.
    pub fn run<T>(&mut self, life: impl AsyncFnOnce(Caisson) -> T) -> T {
        let runtime =
            Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
        let (outcome, caisson) = runtime.block_on(async {
            tokio::time::advance(self.clock.saturating_duration_since(Instant::now())).await;
            let live = async {
                let caisson = Caisson::open_daemon(self.config.clone(), 0).await.unwrap();
                (life(caisson.clone()).await, caisson)
            };
            let ended = timeout(LONGEST_LIFE, live).await.expect("it hangs");
            self.clock = tokio::time::Instant::now().into_std();
            ended
        });
        // In the other order, the last handle would begin a clean stop.
        drop(runtime);
        drop(caisson);
        outcome
    }
}

impl DataDisk {
    pub(crate) fn new() -> Self {
        // Mounts in this thread's own namespace end with the test, even if it is killed.
        // SAFETY: only unsharing the table of descriptors is unsafe.
        unsafe { unshare_unsafe(UnshareFlags::NEWNS) }.expect("a tmpfs needs root");
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        let folder = tempfile::tempdir().unwrap();
        mount("tmpfs", folder.path(), "tmpfs", MountFlags::empty(), c"size=4g,mode=700").unwrap();
        Self(folder)
    }

    /// Where it is mounted.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// Leaves this much space, as if another program had taken or freed the rest.
    pub fn leave_free(&self, mib: u64) {
        // A thread of the daemon may write in between.
        while mount_remount(self.path(), MountFlags::empty(), self.size_with(mib)).is_err() {}
    }

    fn size_with(&self, free_mib: u64) -> String {
        let disk = rustix::fs::statvfs(self.path()).unwrap();
        format!("size={}", (disk.f_blocks - disk.f_bfree) * disk.f_frsize + (free_mib << 20))
    }

    /// The size of each layer, by its name.
    pub fn layers(&self) -> BTreeMap<String, u64> {
        let entries = fs::read_dir(self.path().join("layers")).unwrap().map(Result::unwrap);
        let describe = |entry: fs::DirEntry| {
            Some((entry.file_name().into_string().unwrap(), entry.metadata().ok()?.len()))
        };
        entries.filter_map(describe).collect()
    }

    /// The files that hold this text.
    pub fn files_holding(&self, text: &str) -> Vec<String> {
        let holds = |content: &[u8]| memchr::memmem::find(content, text.as_bytes()).is_some();
        let found = self.files().into_iter().filter(|(_, content)| holds(content));
        found.map(|(name, _)| name.display().to_string()).collect()
    }

    pub(crate) fn files(&self) -> BTreeMap<PathBuf, Vec<u8>> {
        let (mut files, mut folders) = (BTreeMap::new(), vec![self.path().to_owned()]);
        while let Some(folder) = folders.pop() {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    folders.push(path);
                } else if let Ok(content) = fs::read(&path) {
                    files.insert(path.strip_prefix(self.path()).unwrap().into(), content);
                }
            }
        }
        files
    }
}

impl Drop for DataDisk {
    fn drop(&mut self) {
        unmount(self.path(), UnmountFlags::DETACH).unwrap();
    }
}
