//! The first job of a sandbox that an earlier daemon, or another host, has left. That one may have
//! died halfway through any job.

use caisson_catalog::records::SandboxRecord;
use caisson_model::{Code, Result};
use caisson_vmm_protocol::Order;

use super::checkpoint::go_back;
use super::live::{Edit, Turn};
use super::phase::{Disk, Phase};
use super::table::Op;

/// What has happened to a sandbox since its record was stored.
#[derive(Debug, Clone, Copy, Default)]
pub struct Arrival {
    pub has_failed: bool,
    pub is_revoked: bool,
}

impl Turn {
    /// What needs a VMM goes on in the background.
    pub(crate) async fn reopen(self, arrival: Arrival) -> Result<()> {
        // Its TTL may have passed meanwhile.
        match self.run(|turn| turn.take_over(arrival)).await {
            Err(error) if error.code() == Code::NotFound => Ok(()),
            outcome => outcome,
        }
    }

    async fn take_over(self, arrival: Arrival) -> Result<()> {
        let (sandbox, phase) = (self.sandbox.clone(), self.sandbox.view().phase);
        match &phase {
            Phase::Unreadable(_) => return Ok(()),
            Phase::Failed { why, .. } if arrival.has_failed => {
                self.mark_failed(why.clone(), Disk::Lost).await;
            }
            Phase::Failed { why, .. } => sandbox.lose_commands(why).await,
            _ => {}
        }
        if arrival.is_revoked {
            sandbox.revoke().await;
        }
        let ours = (
            Some(sandbox.resources.retention_seconds()),
            Some(sandbox.resources.config.name.clone()),
        );
        let edit =
            Edit::new(move |record| (record.retention_seconds, record.host) = ours).restricting();
        let Some(vm) = phase.guest().cloned() else {
            if sandbox.edit(Op::Edit, edit).await?.must_wake {
                tokio::spawn(self.run(async |turn| turn.wake_moved().await));
            }
            return Ok(());
        };
        sandbox.note("adopted", None);
        // A machine that fails here stops, and so fails its sandbox.
        tokio::spawn(self.run(async move |turn| {
            let _ = turn.sandbox.edit(Op::Edit, edit.resending()).await;
            match phase {
                Phase::Paused(_) => vm.order(Order::Pause).await.map(drop),
                _ => turn.go_on(&vm).await,
            }
        }));
        Ok(())
    }

    /// If this host cannot wake it now, the sandbox stays due, and some host tries again.
    async fn wake_moved(&self) -> Result<()> {
        let damage = match self.resume().await {
            Err(error) if error.code() == Code::Corrupt => error,
            Err(error) if !error.is_moved() => {
                tracing::warn!(sandbox = %self.sandbox.id, %error, "cannot wake a sandbox yet");
                return Err(error);
            }
            woken => return woken.map(drop),
        };
        let record = self.sandbox.record()?;
        let older = match &record.restore_points[..] {
            // Only a sandbox that has gone back already may go back further unasked.
            [older, last] if record.info.rolled_back_to == Some(last.at) => older.clone(),
            _ => {
                self.sandbox.note("suspended", Some(format!("it did not wake: {damage}")));
                let give_up = Edit::new(|record| record.must_wake = false);
                return self.sandbox.edit(Op::Edit, give_up).await.map(drop);
            }
        };
        let detail = format!("to its checkpoint of {}, as the last is damaged: {damage}", older.at);
        let edit = Edit::new(|record: &mut SandboxRecord| {
            record.info.rolled_back_to = Some(older.at);
            go_back(record, older);
        });
        self.sandbox.edit(Op::Edit, edit).await?;
        self.sandbox.note("rolled_back", Some(detail));
        self.resume().await.map(drop)
    }
}
