//! Lets go of a sandbox, so that any host of the fleet can take it.

use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::holders;
use caisson_catalog::records::SandboxRecord;
use caisson_catalog::sandboxes::Holder;
use caisson_journal::Journal;
use caisson_model::{Error, Result, SandboxId, Time};

use super::live::{LiveSandbox, Turn};
use super::phase::{Disk, Phase};
use super::save::Purpose;
use super::table::Op;
use crate::membership::Membership;

/// The pause before a host is looked for again, for a sandbox that must wake.
const WAKE_DELAY: Duration = Duration::from_secs(2);

impl LiveSandbox {
    /// Whether it has no machine, and no caller keeps it on this host. None keeps one that has failed
    /// to wake here, since the caller may be waiting for just that.
    pub fn is_unused(&self) -> bool {
        let view = self.view.borrow();
        let is_at_rest = view.phase.vm().is_none() && !self.ended.is_cancelled();
        let is_stuck = view.record.must_wake && view.job.is_none();
        is_at_rest && (is_stuck || self.callers.zero_since().is_some())
    }

    pub async fn release_if_unused(&self) -> Result<()> {
        if self.is_unused() { self.release().await } else { Ok(()) }
    }

    /// Suspends and releases it. If it was running, whoever takes it wakes it.
    pub(crate) async fn hand_over(self: &Arc<Self>) -> Result<()> {
        let suspend = async |turn: Turn| {
            let was_running = matches!(turn.sandbox.view().phase, Phase::Running(_));
            let detail = format!("host {} is draining", turn.sandbox.resources.config.name);
            turn.stop(Purpose::Keep, Some(detail), was_running).await
        };
        self.job(Op::Stop, |_| Ok(()), suspend).await?;
        self.release().await?;
        match self.view().phase {
            Phase::Failed { disk: Disk::InMachine(_), .. } => {
                Err(Error::conflict("it has failed, and its disk cannot be saved yet"))
            }
            _ => Ok(()),
        }
    }

    /// It stays here if it has a machine.
    pub(crate) async fn release(&self) -> Result<()> {
        // The task uploads what is left, and serves no request meanwhile.
        self.upload_layers().await?;
        self.request(Op::Release, None).await.map(drop)
    }

    pub(super) async fn upload_layers(&self) -> Result<()> {
        self.resources.layers.upload(self.view().record.layers().cloned().collect()).await
    }
}

/// When some host must take a sandbox that none holds.
pub(super) fn due(record: &SandboxRecord) -> Option<Time> {
    let wake = record.must_wake.then(|| Time::now().plus(WAKE_DELAY));
    [record.info.expires_at, record.e2b.pause_at, wake].into_iter().flatten().min()
}

/// Uploads the rest of a sandbox's journal, and gives the sandbox up in the same transaction.
pub(crate) async fn let_go(
    fleet: &Membership,
    (id, journal): (&SandboxId, &Arc<Journal>),
    holder: &Holder,
    due: Option<Time>,
) -> Result<()> {
    let released = id.clone();
    let release = move |db: &caisson_sql::Sql| holders::release(db, &released, due);
    fleet.archive.upload_with(journal, holder, release).await?;
    // A copy that still counts as held is only fetched again.
    let _ = fleet.archive.release(id).await;
    Ok(())
}
