//! Chooses the layers that an export holds.

use std::fs::File;
use std::sync::Arc;

use crate::engine::Engine;
use crate::error::Result;
use crate::store::records::SnapshotRecord;

/// The disk's layers and then the memory's, oldest first, and how many are the disk's. Open files
/// outlive a deletion of the snapshot.
pub(super) async fn layers(
    engine: &Arc<Engine>,
    record: &SnapshotRecord,
) -> Result<(Vec<File>, usize)> {
    let files = engine.layers.open(&record.stack).await?;
    Ok((files.into_iter().map(File::from).collect(), record.stack.disk.len()))
}
