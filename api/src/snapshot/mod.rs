//! Snapshots once they are taken: finding, reading, exporting and importing them.

mod archive;
mod changes;
pub(crate) mod export;

use std::sync::Arc;

use caisson_agent_protocol::{Entry, Request};
pub(crate) use changes::compare;

use crate::Caisson;
use crate::caller::Caller;
use crate::engine::{Engine, Hold, detached};
use crate::error::{Code, Error, Result};
use crate::machine::{ByteStream, Machine};
use crate::model::{Change, Size, SnapshotInfo};
use crate::sandbox::checked_path;
use crate::store::records::{SnapshotRecord, Stack};
use crate::store::snapshots;

/// A snapshot. It never changes, and outlives its sandbox.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) caisson: Caisson,
    pub(crate) record: SnapshotRecord,
}

impl Snapshot {
    /// What it is.
    pub fn info(&self) -> &SnapshotInfo {
        &self.record.info
    }

    /// The files that differ from an earlier snapshot, or else from how its sandbox was created.
    pub async fn changes(&self, since: Option<&str>) -> Result<Vec<Change>> {
        let Caisson { engine, caller, .. } = &self.caisson;
        let (stack, size) = match since {
            Some(since) => engine.snapshot(caller, since).map(|s| (s.stack, s.info.machine))?,
            None => (self.record.origin.clone()).ok_or_else(|| {
                Error::invalid("an imported snapshot has no origin; give `since`")
            })?,
        };
        let after = manifest(engine, self.record.stack.clone(), self.record.info.machine);
        let (before, after) = tokio::try_join!(manifest(engine, stack, size), after)?;
        Ok(compare(before, after))
    }

    /// Streams out one of its files.
    pub async fn download(&self, path: &str) -> Result<ByteStream> {
        let request = Request::ReadFile { path: checked_path(path)? };
        let SnapshotRecord { stack, info, .. } = &self.record;
        let reader = Throwaway::start(&self.caisson.engine, stack.clone(), info.machine).await?;
        let mut session = reader.machine.session()?;
        session.entry(&request).await?;
        Ok(session.download(reader))
    }

    /// Streams out an archive that [`Caisson::import`] reads, on any host.
    pub async fn export(&self) -> Result<ByteStream> {
        archive::export(&self.caisson.engine, &self.record).await
    }

    /// Deletes it. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete(&self) -> Result<()> {
        let engine = &self.caisson.engine;
        engine.store.write(|db| snapshots::remove(db, &self.record.info.id))?;
        engine.layers.collect().await;
        engine.wipe_after(&self.record.info.id, self.record.variables.as_deref())
    }
}

impl Engine {
    /// The snapshot with this id or name, if `caller` may see it.
    pub fn snapshot(&self, caller: &Caller, key: &str) -> Result<SnapshotRecord> {
        let found = self.store.read(|db| snapshots::find(db, caller.owner(), key))?;
        found
            .filter(|found| caller.sees(&found.owner))
            .ok_or_else(|| Error::not_found("snapshot", key))
    }

    /// `owner`'s snapshot with this id or name.
    pub fn snapshot_of(&self, owner: &str, key: &str) -> Result<SnapshotRecord> {
        let found = self.store.read(|db| snapshots::find(db, owner, key))?;
        found.filter(|found| found.owner == owner).ok_or_else(|| Error::not_found("snapshot", key))
    }
}

/// Every file in a saved state.
pub(crate) async fn manifest(engine: &Arc<Engine>, stack: Stack, size: Size) -> Result<Vec<Entry>> {
    let reader = Throwaway::start(engine, stack, size).await?;
    let entries = reader.machine.session()?.list(&Request::Manifest).await;
    reader.machine.kill().await;
    entries
}

/// A machine with no network that only serves a saved state's files. It is never set up, so its
/// commands stay frozen, and it sees the writes that they had not yet flushed.
struct Throwaway {
    machine: Arc<Machine>,
    hold: Hold,
}

impl Throwaway {
    async fn start(engine: &Arc<Engine>, stack: Stack, size: Size) -> Result<Self> {
        let engine = engine.clone();
        detached(async move {
            let _open = engine.enter()?;
            let hold = engine.layers.hold(&stack)?;
            let machine = match Machine::start(&engine, size, &stack).await {
                Err(error) if error.code() == Code::Incompatible => {
                    Machine::start(&engine, size, &stack.disk_only()).await?
                }
                machine => machine?,
            };
            Ok(Self { machine, hold })
        })
        .await
    }
}

impl Drop for Throwaway {
    fn drop(&mut self) {
        let (machine, hold) = (self.machine.clone(), self.hold.clone());
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move {
                machine.kill().await;
                drop(hold);
            });
        }
    }
}
