//! The job that follows when a guest stops unasked: it reboots, panics, or no longer answers.

use std::sync::Arc;

use caisson_catalog::records::SandboxRecord;
use caisson_model::{Code, Result};

use super::live::{Edit, Turn};
use super::phase::{Disk, Phase, View};
use crate::vm::{Saving, Vm};

impl Turn {
    pub(super) async fn fail(self, vm: Arc<Vm>) -> Result<()> {
        let why = vm.failure().await.to_string();
        let disk = if vm.is_closed() { Disk::Lost } else { Disk::InMachine(vm) };
        self.mark_failed(why, disk).await;
        self.save_failed_disk().await
    }

    /// If this cannot be stored yet, it holds all the same.
    pub(super) async fn mark_failed(&self, why: String, disk: Disk) {
        let sandbox = &self.sandbox;
        let edit = Edit::new(|record| record.command_grants.clear()).restricting();
        let _ = self.enter(Phase::Failed { why: why.clone(), disk }, edit).await;
        tracing::warn!(sandbox = %sandbox.id, failed = true, "{why}");
        sandbox.settle().await;
        sandbox.note("failed", Some(why.clone()));
        sandbox.lose_commands(&why).await;
    }

    /// Takes the disk of a failed guest out of its VMM. On a full disk the VMM keeps it for later.
    pub(super) async fn save_failed_disk(&self) -> Result<()> {
        let (resources, View { phase, record, .. }) =
            (&self.sandbox.resources, self.sandbox.view());
        let Phase::Failed { why, disk: Disk::InMachine(vm) } = phase else { return Ok(()) };
        let saved = async {
            let saving = vm.plan(resources, &record.head, Saving::DISK, true).await?;
            let saved = vm.save(resources, &record.head, saving).await?;
            let head = saved.chains.clone();
            let edit = Edit::new(|it: &mut SandboxRecord| (it.head, it.flushed) = (head, true));
            self.enter(Phase::Failed { why: why.clone(), disk: Disk::Saved }, edit).await
        };
        match saved.await {
            Err(error) if error.code() != Code::DiskFull => {
                let lost = Phase::Failed { why, disk: Disk::Lost };
                self.enter(lost, Edit::none().restricting()).await.and(Err(error))
            }
            saved => saved.map(drop),
        }
    }
}
