//! The steps of a job that save a sandbox's state: for a snapshot, a fork or a suspend.

use std::sync::Arc;
use std::time::Duration;

use caisson_blobs::Urgency;
use caisson_catalog::records::{Attachment, SandboxRecord};
use caisson_layer::Kind;
use caisson_model::{Code, Result};
use caisson_vmm_protocol::Order;

use super::live::{Edit, Turn};
use super::phase::{Phase, View};
use super::{e2b_clock, volumes};
use crate::vm::{Flush, Saved, Saving, Vm, VolumeLayers};

/// Why a sandbox is saved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    /// A fork or a checkpoint, whose memory has the writes that the guest has not flushed.
    Copy,
    /// A snapshot or a suspend, whose disk may be used alone. In a fleet, only this waits for the
    /// bucket.
    Keep,
    /// Its guest must not run again, since the host is short of memory.
    Evict,
    /// The machine is about to end, so its changes are saved even over a damaged layer.
    Salvage,
}

impl Turn {
    /// Saves the sandbox and ends its machine, in one transaction with `change`.
    pub(super) async fn suspend(
        &self,
        change: fn(&mut SandboxRecord),
    ) -> Result<Arc<SandboxRecord>> {
        let View { phase, record, .. } = self.sandbox.view();
        if phase.vm().is_none() {
            self.sandbox.resources.upload(&record.head).await?;
            let stay = move |record: &mut SandboxRecord| {
                record.must_wake = false;
                change(record);
            };
            return self.enter(Phase::Suspended, Edit::new(stay)).await;
        }
        let (_, record) = self.save(Purpose::Keep, Saving::ALL, |_| Edit::new(change)).await?;
        self.sandbox.note("suspended", None);
        Ok(record)
    }

    /// The same, and stops E2B's clock. Without its memory the sandbox boots at its next wake.
    pub(super) async fn suspend_with_clock(
        &self,
        keeps_memory: bool,
    ) -> Result<Arc<SandboxRecord>> {
        if keeps_memory {
            return self.suspend(e2b_clock::pause).await;
        }
        // Only a guest can flush its disks.
        if matches!(self.sandbox.view().phase, Phase::Suspended) {
            self.resume_with(|_| ()).await?;
        }
        let (why, saving) = ("without its memory", Saving { memory: false, ..Saving::ALL });
        let (_, record) = self.save(Purpose::Keep, saving, |_| Edit::new(e2b_clock::pause)).await?;
        self.sandbox.lose_commands(&format!("the sandbox was suspended {why}")).await;
        self.sandbox.note("suspended", Some(why.into()));
        Ok(record)
    }

    /// Suspends a sandbox whose machine cannot stay. If its memory is damaged, it keeps its disk,
    /// and boots from that. If its disk is, it wakes once that layer is intact again.
    pub(super) async fn stop(
        &self,
        purpose: Purpose,
        detail: Option<String>,
        must_wake: bool,
    ) -> Result<()> {
        let edit = |_: &Saved| Edit::new(move |record| record.must_wake = must_wake);
        let (sandbox, saving) = (&self.sandbox, Saving { urgency: Urgency::Urgent, ..Saving::ALL });
        let Some(vm) = sandbox.view().phase.vm().cloned() else { return Ok(()) };
        let damage = match self.save(purpose, saving, edit).await {
            Err(error) if error.code() == Code::Corrupt && !vm.is_closed() => error,
            other => return other.map(|_| sandbox.note("suspended", detail)),
        };
        let memory = vm.has_intact_memory(&sandbox.resources).await;
        self.save(Purpose::Salvage, Saving { memory, ..saving }, edit).await?;
        let kept = if memory { "over a damaged layer" } else { "without its memory" };
        let detail = format!("the sandbox was suspended {kept}: {damage}");
        tracing::error!(sandbox = %sandbox.id, "{detail}");
        if !memory {
            sandbox.lose_commands(&detail).await;
        }
        sandbox.note("suspended", Some(detail));
        Ok(())
    }

    /// Makes the machine's state the sandbox's head, in one transaction with what `more` gives.
    /// Without `resume` the sandbox is suspended. On failure it is as it was.
    pub(super) async fn save(
        &self,
        purpose: Purpose,
        saving: Saving,
        more: impl FnOnce(&Saved) -> Edit,
    ) -> Result<(Saved, Arc<SandboxRecord>)> {
        let (sandbox, view) = (&self.sandbox, self.sandbox.view());
        let vm = view.phase.vm();
        let stored = async {
            let (saved, volumes) = match vm {
                Some(vm) => self.capture_with_volumes(vm, &view, purpose, saving).await?,
                None => (self.last_saved(&view.record, saving).await?, view.record.volumes.clone()),
            };
            sandbox.settle().await;
            if let Some(vm) = vm.filter(|_| !saving.resume) {
                sandbox.measure(vm).await;
            }
            if purpose != Purpose::Copy {
                sandbox.journal.sync_output().await?;
            }
            let resources = &sandbox.resources;
            if purpose == Purpose::Keep {
                // The agent has dropped the output that it sent, so the state is useless without it.
                let (origin, journal) = (&view.record.origin, sandbox.upload_journal());
                let layers = saved.chains.layers().chain(origin.layers()).cloned().collect();
                tokio::try_join!(resources.layers.upload(layers), journal)?;
            }
            let is_point =
                !saving.resume && (purpose == Purpose::Keep || resources.fleet.is_none());
            let (mut edit, chains, flushed) = (more(&saved), saved.chains.clone(), saved.flushed);
            let change = edit.change;
            edit.change = Box::new(move |record| {
                (record.head.disk, record.flushed) = (chains.disk, flushed);
                if saving.memory || !saving.resume {
                    (record.head.memory, record.head.mounts) = (chains.memory, chains.mounts);
                }
                record.volumes = volumes;
                if is_point {
                    record.add_point(record.head_as_point());
                }
                change(record)
            });
            // A commit that reports a failure may have reached a fleet's database. If the guest ran
            // on, the loss of this host would then turn its time back unseen.
            edit.restricts |= !saving.resume && resources.fleet.is_some();
            let phase = if saving.resume { view.phase.clone() } else { Phase::Suspended };
            Ok((saved, self.enter(phase, edit).await?))
        }
        .await;
        match (&stored, &view.phase) {
            // If this is lost, the next snapshot repeats some pages, which does no harm.
            (Ok(_), Phase::Running(vm) | Phase::Paused(vm)) if saving.resume => {
                drop(vm.send(Order::Commit, Vec::new()));
            }
            (Err(_), Phase::Running(vm))
                if !saving.resume && sandbox.view().phase.vm().is_some() =>
            {
                self.go_on(vm).await?;
            }
            _ => {}
        }
        sandbox.resources.layers.note_garbage();
        stored
    }

    /// The state of a sandbox that has no machine, if it is intact.
    async fn last_saved(&self, record: &SandboxRecord, saving: Saving) -> Result<Saved> {
        let (resources, flushed) = (&self.sandbox.resources, record.flushed);
        let chains = if saving.memory { record.head.clone() } else { record.head.disk_only() };
        let pin = resources.pin(&chains).await?;
        resources.layers.open(&chains).await?;
        let (stopped, volumes) = (Duration::ZERO, Vec::new());
        Ok(Saved { chains, memory_bytes: 0, disk_bytes: 0, stopped, flushed, volumes, pin })
    }

    /// Also gives the volumes as of the same instant.
    async fn capture_with_volumes(
        &self,
        vm: &Arc<Vm>,
        view: &View,
        purpose: Purpose,
        wanted: Saving,
    ) -> Result<(Saved, Vec<Attachment>)> {
        let (resources, before) = (&*self.sandbox.resources, &view.record.volumes);
        let is_salvage = purpose == Purpose::Salvage;
        let how = match vm.plan_volumes(resources, before).await {
            Err(_) if is_salvage => VolumeLayers::Changes,
            how => how?,
        };
        let mut saved = self.capture(vm, view, purpose, Saving { volumes: how, ..wanted }).await?;
        let mut after = volumes::with_layers(before, &saved.volumes, how);
        volumes::make_durable(resources, &mut after, &saved.pin).await?;
        if wanted.memory {
            saved.chains.mounts = after.iter().map(Attachment::mounted).collect();
        }
        Ok((saved, after))
    }

    /// Stores the machine's state as layers that add up to it, and are all intact.
    async fn capture(
        &self,
        vm: &Arc<Vm>,
        view: &View,
        purpose: Purpose,
        wanted: Saving,
    ) -> Result<Saved> {
        let (resources, head) = (&*self.sandbox.resources, &view.record.head);
        let running = matches!(view.phase, Phase::Running(_));
        let flush = match purpose {
            // A volume's commit is used without the memory.
            Purpose::Copy if view.record.is_writer() => Flush::IfPossible,
            Purpose::Copy | Purpose::Evict => Flush::No,
            Purpose::Keep if !wanted.memory => Flush::Required,
            Purpose::Keep | Purpose::Salvage => Flush::IfPossible,
        };
        // A call under way may write after the flush, and then only the memory has that.
        let is_exact = !wanted.memory || self.sandbox.writers.zero_since().is_some();
        let store = async |saving, running| match running {
            true => (vm.save_running(resources, head, saving, flush).await)
                .map(|saved| Saved { flushed: saved.flushed && is_exact, ..saved }),
            false => vm.save_paused(resources, head, saving, flush).await,
        };
        if purpose == Purpose::Salvage {
            let saving = vm.plan(resources, head, wanted, true).await.unwrap_or(wanted);
            return store(saving, running).await;
        }

        let saving = vm.plan(resources, head, wanted, false).await?;
        let mut saved = store(saving, running).await?;
        let Saved { chains, pin, .. } = &mut saved;
        let shortened = async {
            chains.disk = pin.shorten(Kind::Disk, vm.size.disk_mib, &chains.disk).await?;
            chains.memory = pin.shorten(Kind::Memory, vm.size.memory_mib, &chains.memory).await?;
            Ok(())
        }
        .await;
        // Damage may have come meanwhile, or the merge may have found some.
        let again = vm.plan(resources, head, saving, true).await?;
        if again.whole == saving.whole {
            return shortened.map(|()| saved);
        }
        let saved = store(again, running && saving.resume).await?;
        vm.plan(resources, head, again, true).await.map(|_| saved)
    }
}
