//! Where VMM processes come from.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use caisson_launch::{Deadline, EmulatedStatus, JailLayer, ProcessUsage};
use caisson_model::{MachineId, Result, Size};
use futures_util::future::BoxFuture;
use serde_json::Value;

/// All that the daemon needs of the computer under it, other than files and sockets.
pub trait Platform: Send + Sync + std::fmt::Debug {
    /// Makes ready to start VMMs, or says why none can run. This may take long the first time.
    fn prepare(&self) -> BoxFuture<'_, Result<()>>;

    /// Starts a VMM, which then waits for orders on its link. If it is `adoptable` and the platform
    /// allows, it outlives this process. `deadline` is for a platform through which its traffic passes.
    fn spawn<'a>(
        &'a self,
        id: &'a MachineId,
        size: Size,
        adoptable: bool,
        deadline: Deadline,
    ) -> BoxFuture<'a, Result<Spawned>>;

    /// The VMMs that earlier daemons may have left running.
    fn left_running(&self) -> Result<Vec<MachineId>>;

    /// A new link to one of those, if it still runs. Without its `process` it cannot be killed, and
    /// must be ordered to exit.
    fn adopt(&self, id: &MachineId, process: Option<&Value>) -> Option<UnixStream>;

    /// Waits until a VMM has ended, and says how.
    fn wait<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, String>;

    /// Ends a VMM, and waits until nothing of it is left.
    fn kill<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, ()>;

    /// The memory that ending a VMM would free, if that can be told.
    fn resident_mib(&self, id: &MachineId) -> Option<u64>;

    /// What a VMM has used, unless it has ended.
    fn usage<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, Option<ProcessUsage>>;

    fn memory(&self) -> Memory;

    /// The clock that deadlines are on.
    fn boot_time(&self) -> Duration;

    /// How the emulated host is, if VMMs run on one.
    fn emulated_status(&self) -> Option<EmulatedStatus>;

    /// The outermost jail around VMMs, once the platform is prepared.
    fn jail(&self) -> Option<Vec<JailLayer>>;

    /// Ends what [`Self::prepare`] started.
    fn shutdown(&self) -> BoxFuture<'_, ()>;
}

#[derive(Debug)]
pub struct Spawned {
    pub link: UnixStream,
    /// What [`Platform::adopt`] needs to find it again.
    pub process: Option<Value>,
}

/// The memory that this process and its VMMs may use.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Memory {
    pub total_mib: u64,
    /// What is free, or only caches files.
    pub available_mib: u64,
}
