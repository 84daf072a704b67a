//! The steps of a job that let a guest run.

use std::sync::Arc;

use caisson_catalog::records::{Chains, SandboxRecord};
use caisson_model::{Result, Size};

use super::e2b_clock;
use super::live::{Edit, Turn};
use super::phase::{Phase, View};
use crate::vm::Vm;

impl Turn {
    /// Whether it is suspended without its memory.
    pub(super) fn will_boot(&self) -> bool {
        let View { phase, record, .. } = self.sandbox.view();
        matches!(phase, Phase::Suspended) && record.head.memory.is_empty()
    }

    /// Lets a paused or suspended sandbox run, and starts E2B's clock if that stood still.
    pub(super) async fn resume(&self) -> Result<Arc<SandboxRecord>> {
        self.resume_with(e2b_clock::wake).await
    }

    pub(super) async fn resume_with(
        &self,
        change: fn(&mut SandboxRecord),
    ) -> Result<Arc<SandboxRecord>> {
        let (sandbox, View { phase, record, .. }) = (&self.sandbox, self.sandbox.view());
        let resumed = if let Some(vm) = phase.guest() {
            let resumed = self.enter(Phase::Running(vm.clone()), Edit::new(change)).await?;
            self.go_on(vm).await.map(|()| resumed)?
        } else {
            let _open = sandbox.resources.enter()?;
            let vm = self.start_vm(record.info.size, &record.head).await?;
            self.run_on(vm, Edit::new(change), None).await?
        };
        sandbox.note("resumed", None);
        Ok(resumed)
    }

    /// Starts a machine with the sandbox's volumes, as they were last saved.
    pub(super) async fn start_vm(&self, size: Size, chains: &Chains) -> Result<Arc<Vm>> {
        let record = self.sandbox.view().record;
        Vm::start_with(&self.sandbox.resources, size, chains, &record.volumes).await
    }

    /// Makes a new machine the sandbox's, and lets it run. The commands that were running are lost
    /// if there is a reason for that. If its guest cannot be set up, the sandbox is suspended, in the
    /// state from which the machine was started.
    pub(super) async fn run_on(
        &self,
        vm: Arc<Vm>,
        edit: Edit,
        commands_lost: Option<&str>,
    ) -> Result<Arc<SandboxRecord>> {
        let sandbox = &self.sandbox;
        let entered = self.enter(Phase::Running(vm.clone()), edit).await;
        if sandbox.view().phase.vm().is_none_or(|current| current.id != vm.id) {
            vm.kill().await;
            return entered;
        }
        if let Some(why) = commands_lost {
            sandbox.lose_commands(why).await;
        }
        let woken = match entered {
            Ok(record) => self.set_up(&vm).await.map(|()| record),
            failed => failed,
        };
        if let Err(error) = &woken {
            self.enter(Phase::Suspended, Edit::none().restricting()).await.ok();
            sandbox.note("suspended", Some(format!("it did not wake: {error}")));
        }
        woken.map_err(|error| error.during("the sandbox did not wake, and stays suspended"))
    }

    /// Undoes a pause, or a suspend that was broken off.
    pub(super) async fn go_on(&self, vm: &Vm) -> Result<()> {
        vm.resume().await?;
        self.set_up(vm).await
    }

    pub(super) async fn set_up(&self, vm: &Vm) -> Result<()> {
        let sandbox = &self.sandbox;
        let keep = sandbox.journal.running().iter().map(|run| run.id.to_string()).collect();
        vm.setup(&sandbox.id, sandbox.resources.authority.pem(), keep).await
    }
}
