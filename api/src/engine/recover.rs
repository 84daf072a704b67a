//! Takes over from earlier processes: adopts their sandboxes, and clears what they half made.

use std::sync::Arc;

use futures_util::future::join_all;

use super::Engine;
use super::folder::DAEMON;
use super::layers::Layers;
use crate::error::Result;
use crate::machine::Machine;
use crate::sandbox::{Cell, end_records};
use crate::store::{pins, sandboxes};

impl Engine {
    pub(super) async fn recover(self: &Arc<Self>) -> Result<()> {
        self.clear_dead_runtimes()?;
        let (retention, is_daemon) = (self.retention_seconds(), self.folder.is_daemon());
        let not_ours = (!is_daemon).then_some(DAEMON);
        self.store.write_lazily(|db| sandboxes::set_missing_retention(db, retention, not_ours))?;
        if !is_daemon {
            return Ok(());
        }
        self.wipe_leftovers()?;
        self.release_holds(self.folder.runtime())?;
        let records = self.store.read(|db| sandboxes::live(db, self.folder.runtime()))?;
        let mut strays = self.folder.machines()?;
        let named =
            |id: &String| records.iter().filter_map(|r| r.running.as_ref()).any(|r| r.id == *id);
        strays.retain(|id| !named(id));
        join_all(strays.iter().map(|id| Machine::dismiss(self, id))).await;
        for record in records {
            Cell::reopen(self, record).await?;
        }
        self.enforce_revocations()?;
        self.layers.collect().await;
        Ok(())
    }

    /// An embedding program's VMMs end with it, so only its records are left to clear.
    pub(super) fn clear_dead_runtimes(&self) -> Result<()> {
        for runtime in self.folder.dead_runtimes()? {
            self.store.write(|db| {
                let records = sandboxes::live(db, &runtime)?;
                records.iter().try_for_each(|record| end_records(db, &record.info.id))
            })?;
            self.wipe_leftovers()?;
            self.release_holds(&runtime)?;
            self.folder.forget(&runtime);
        }
        Ok(())
    }

    pub(super) fn release_holds(&self, runtime: &str) -> Result<()> {
        self.store.write(|db| pins::clear_all(db, &Layers::prefix(runtime)))?;
        self.layers.note_litter();
        Ok(())
    }
}
