//! Removes a deleted sandbox's trace, output and record, ahead of their time.

use caisson_catalog::{holders, sandboxes, segments};
use caisson_model::{Code, Error, Result, SandboxId, Time};
use caisson_sql::Sql;

use crate::host::Host;
use crate::janitor::purge_sandbox;

impl Host {
    /// Run this to its end.
    pub async fn purge(&self, id: SandboxId) -> Result<()> {
        if let Some(ending) = self.sandboxes.get(&id).filter(|live| live.record().is_err()) {
            ending.gone().await;
        }
        let (wanted, is_fleet) = (id.clone(), self.resources.fleet.is_some());
        let purge = move |db: &Sql| {
            let found = holders::locate(db, &wanted)?.filter(|found| found.is_deleted);
            let found = found.ok_or_else(|| Error::not_found("sandbox", &wanted))?;
            if !is_fleet {
                // Its row stays until its output has gone, so that a crash between leaves no files.
                return sandboxes::end_retention(db, &wanted);
            }
            if found.holder.is_some() {
                let message =
                    "the sandbox is deleted, and its host still uploads its trace; try again";
                return Err(Error::new(Code::Unavailable, message));
            }
            db.lock("purge")?;
            segments::remove_all(db, &wanted, Time::now())?;
            sandboxes::purge(db, &wanted)
        };
        self.resources.records().write(purge).await?;
        tracing::info!(sandbox = %id, "purged");
        if is_fleet { Ok(()) } else { purge_sandbox(&self.resources, id).await }
    }
}
