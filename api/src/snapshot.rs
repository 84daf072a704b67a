//! The handle to a snapshot.

use caisson_model::{ByteStream, Result, SnapshotInfo};

/// A snapshot. It never changes, and outlives its sandbox.
#[derive(Debug, Clone)]
pub struct Snapshot(pub(crate) caisson_service::Snapshot);

impl Snapshot {
    /// What it is.
    pub fn info(&self) -> SnapshotInfo {
        self.0.info()
    }

    /// Streams out an archive that [`Caisson::import`](crate::Caisson::import) reads, on any host.
    pub async fn export(&self) -> Result<ByteStream> {
        self.0.export().await
    }

    /// Deletes it. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete(&self) -> Result<()> {
        self.0.delete().await
    }
}
