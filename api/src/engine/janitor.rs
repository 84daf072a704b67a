//! What happens with no caller: sandboxes expire and idle, and old things are removed.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use crate::error::Result;
use crate::model::Time;
use crate::store::{replies, sandboxes};

const TICK: Duration = Duration::from_millis(500);
/// Secrets' files are read again, and old records looked for, once in this many ticks.
const SLOW_TICKS: u64 = 4;
/// How long an `Idempotency-Key` is remembered.
const REPLY_RETENTION_SECONDS: u64 = 86_400;

impl Engine {
    pub(super) async fn keep_house(self: Arc<Self>) {
        for tick in 0_u64.. {
            tokio::time::sleep(TICK).await;
            self.all_cells().iter().for_each(|cell| cell.check_clock());
            self.layers.tidy().await;
            if tick.is_multiple_of(SLOW_TICKS) {
                if let Err(error) = self.enforce_revocations() {
                    tracing::warn!(%error, "cannot look for revoked keys");
                }
                if self.secrets.changed_elsewhere() {
                    let engine = self.clone();
                    self.background(async move { engine.refresh_secrets().await });
                }
                if let Err(error) = self.clear_dead_runtimes().and_then(|()| self.purge()) {
                    tracing::warn!(%error, "cannot remove old records");
                }
            }
        }
    }

    /// Removes the traces, outputs and replies that are past their retention.
    fn purge(&self) -> Result<()> {
        for id in self.store.read(sandboxes::past_retention)? {
            // Its deletion is still under way, and has more to trace.
            if self.cells.lock().contains_key(&id) {
                continue;
            }
            match std::fs::remove_dir_all(self.folder.output(&id)) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => self.store.write_lazily(|db| sandboxes::purge(db, &id))?,
            }
        }
        let oldest = Time::now().unix_ms().saturating_sub(REPLY_RETENTION_SECONDS * 1000);
        self.store.write_lazily(|db| replies::remove_before(db, Time::from_unix_ms(oldest)))
    }
}
