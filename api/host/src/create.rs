//! Creates a sandbox from an image or a snapshot, and stores the records of new sandboxes.

use std::sync::Arc;

use caisson_catalog::keys::{self, QuotaDelta};
use caisson_catalog::records::{E2bState, Expanded, Ledger, SandboxRecord, SnapshotRecord};
use caisson_catalog::replies::{self, Receipt};
use caisson_catalog::sandboxes::{self, Holder};
use caisson_catalog::{accounts, hosts, variables};
use caisson_journal::Trace;
use caisson_model::{
    Code, Error, Event, EventKind, NewSandbox, Owner, Result, SandboxId, SnapshotKind, Time,
    check_env,
};
use caisson_sql::Sql;
use futures_util::future::join_all;

use crate::admission::Reservation;
use crate::host::Host;
use crate::images::{DEFAULT, Wanted};
use crate::sandbox::{
    LiveSandbox, Phase, Seed, Separate, View, e2b_clock, lineage, open_accounts, spawn,
};
use crate::vm::{Vm, bootable_disk};
use crate::volumes;

/// A sandbox to create, whose request and policy have been checked.
pub struct Creation {
    pub owner: Owner,
    pub new: NewSandbox,
    pub expanded: Expanded,
    /// What `new.snapshot` names.
    pub snapshot: Option<SnapshotRecord>,
    pub e2b: E2bState,
    pub extras: Extras,
}

/// What else goes into the transaction that adds sandboxes.
#[derive(Default)]
pub struct Extras {
    pub receipt: Option<Receipt>,
    /// Starts E2B's clock at this many seconds.
    pub e2b_timeout: Option<u64>,
}

/// A machine that runs, and is about to become a sandbox.
pub(crate) struct Started {
    pub id: SandboxId,
    /// Absent for a fork that must wake on another host.
    pub vm: Option<Arc<Vm>>,
    pub reservation: Reservation,
    pub set_up: SetUp,
}

/// When a new sandbox's guest gets its name, the time and randomness, which also thaws its processes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SetUp {
    /// It came from a pool.
    Done,
    /// It has no processes, so nothing needs to wait for its record.
    WhileStored,
    AfterPolicy,
}

/// How the budgets of new sandboxes begin.
#[derive(Default)]
pub(crate) struct Budgets {
    /// What had been spent, at which an account of their own starts.
    pub spent: Ledger,
    /// The caller asked for an account of their own, whatever their limit.
    pub own: bool,
}

impl Host {
    /// Run this to its end.
    pub async fn create(self: &Arc<Self>, creation: Creation) -> Result<Arc<LiveSandbox>> {
        let (resources, Creation { owner, new, expanded, snapshot, e2b, extras }) =
            (&self.resources, creation);
        let wanted =
            Wanted { vcpus: new.vcpus, memory_mib: new.memory_mib, disk_mib: new.disk_mib };
        wanted.check(resources)?;
        resources.layers.check_room(0).await?;
        let volumes = volumes::find(resources, &owner, new.volumes).await?;
        let reservation = resources.admission.reserve_sandbox()?;
        let (mut id, mut set_up) = (SandboxId::random()?, SetUp::AfterPolicy);
        let mut budgets = Budgets::default();
        let (_open, _pin, vm, mut record);
        if let Some(snapshot) = snapshot {
            let saved = snapshot.info.machine;
            let size = wanted.over(resources, saved, saved.disk_mib)?;
            let boots = new.disk_only || snapshot.info.kind == SnapshotKind::Disk;
            if !boots && size != saved {
                let message =
                    "a snapshot's memory fits only its own size; add `disk_only` to resize";
                return Err(Error::invalid(message));
            }
            resources.check_quota(&owner, QuotaDelta::sandboxes(1, size.memory_mib)).await?;
            record = SandboxRecord::new(id.clone(), owner, size);
            record.env =
                resources.catalog.variables(&snapshot.info.id, &snapshot.variables).await?;
            record.env.extend(new.env);
            check_env(&record.env)
                .map_err(|error| error.during("with the snapshot's variables"))?;
            lineage::descend(&mut record, &snapshot);
            if boots {
                record.processor = resources.boot_processor();
            }
            _open = resources.enter()?;
            let (chains, pin) = match boots {
                true => bootable_disk(resources, &snapshot.chains, saved, snapshot.flushed).await?,
                false => (snapshot.chains.clone(), resources.pin(&snapshot.chains).await?),
            };
            _pin = Some(pin);
            vm = Vm::start_with(resources, size, &chains, &volumes.attachments).await?;
            budgets = Budgets { spent: snapshot.ledger, own: new.own_budget };
        } else {
            let image = self.images.get(&owner, new.image.as_deref().unwrap_or(DEFAULT)).await?;
            let size = wanted.size_for(resources, &image)?;
            resources.check_quota(&owner, QuotaDelta::sandboxes(1, size.memory_mib)).await?;
            let key = self.base_key(&image, size).await?;
            // A machine gets its volumes as it starts.
            let spare = volumes.attachments.is_empty().then(|| self.spares.claim(&key));
            let taint_reason;
            if image.settings.server.is_none() {
                set_up = SetUp::WhileStored;
            }
            (_open, (vm, taint_reason), _pin) = match spare.flatten() {
                Some(spare) => {
                    (id, set_up) = (spare.id, if spare.is_set_up { SetUp::Done } else { set_up });
                    (resources.enter()?, (spare.vm, spare.taint_reason), Some(spare.pin))
                }
                None => {
                    // This shows a prune that the image is in use. None removes the default one.
                    let pin = match image.info.name.as_str() {
                        DEFAULT => None,
                        _ => Some(resources.pin(&image.chains).await?),
                    };
                    let base = self.base(&image, size).await?;
                    let restored = self.restore_base(&image, size, base, &volumes.attachments);
                    (resources.enter()?, restored.await?, pin)
                }
            };
            record = SandboxRecord::new(id.clone(), owner, size);
            record.taint(image.taint_reason.or(taint_reason).as_deref());
            (record.info.image, record.settings) = (image.info.name, image.settings);
            (record.env, record.processor) = (new.env, resources.boot_processor());
        }
        (record.info.name, record.info.labels) = (new.name, new.labels);
        record.settings.user = new.user.or(record.settings.user);
        record.settings.cwd = new.cwd.or(record.settings.cwd);
        (record.info.idle_seconds, record.ttl_seconds) = (new.idle_seconds, new.ttl_seconds);
        (record.policy, record.expanded, record.e2b) =
            (new.policy.unwrap_or_default(), expanded, e2b);
        (record.info.checkpoint_seconds, record.head) = (new.checkpoint_seconds, vm.mapped.clone());
        let has_booted = vm.mapped.memory.is_empty();
        record.volumes.clone_from(&volumes.attachments);
        record.taint(volumes.taint_reason.as_deref());
        let started = Started { id, vm: Some(vm), reservation, set_up };
        let made = self.add_sandboxes(record, budgets, extras, vec![started]).await?.pop();
        let made = made.ok_or_else(|| Error::internal("no sandbox was made"))?;
        drop(_open);
        if has_booted {
            made.restart_server().await;
        }
        Ok(made)
    }

    /// Makes each machine a sandbox like `template`, ready for a command: all of them, or none.
    /// Each was started from the template's `head`. Several share its name, each with its number.
    pub(crate) async fn add_sandboxes(
        &self,
        template: SandboxRecord,
        budgets: Budgets,
        extras: Extras,
        started: Vec<Started>,
    ) -> Result<Vec<Arc<LiveSandbox>>> {
        let (term, has_receipt, mut loading) =
            (self.resources.term(), extras.receipt.is_some(), Vec::new());
        for Started { id, .. } in started.iter().filter(|_| self.resources.fleet.is_some()) {
            loading.push(self.sandboxes.loading.lock(id.to_string()).await);
        }
        // If this fails, it is tried again in its usual place, where the failure is reported.
        let set_up = async |Started { id, vm, set_up, .. }: &Started| match (set_up, vm) {
            (SetUp::WhileStored, Some(vm)) => {
                vm.setup(id, self.resources.authority.pem(), Vec::new()).await.is_ok()
            }
            _ => *set_up == SetUp::Done,
        };
        let (are_set_up, stored) = tokio::join!(
            join_all(started.iter().map(set_up)),
            self.store(template, budgets, extras, &started)
        );
        let stored = match stored {
            Ok(stored) => stored,
            Err(error) => {
                join_all(started.iter().flat_map(|started| &started.vm).map(|vm| vm.kill())).await;
                if error.code() == Code::Unavailable && !loading.is_empty() {
                    let ids = started.into_iter().map(|started| (started.id, has_receipt));
                    self.sandboxes.unconfirmed.lock().extend(ids);
                }
                return Err(error);
            }
        };
        let (mut made, mut set_ups) = (Vec::new(), Vec::new());
        for (((seq, view), Started { id, reservation, .. }), is_set_up) in
            stored.into_iter().zip(started).zip(are_set_up)
        {
            tracing::info!(sandbox = %id, "created");
            let (journal, term) = (self.resources.journal(&id), term.clone());
            let holder = Holder { runtime: self.resources.runtime().into(), epoch: 0 };
            let seed = Seed { seq, view, journal, reservation, holder, term, is_changed: false };
            let turn = spawn(&self.resources, &self.sandboxes, seed);
            made.push(turn.sandbox.clone());
            set_ups.push(turn.first_run(is_set_up));
        }
        drop(loading);
        if let Some(error) = join_all(set_ups).await.into_iter().find_map(Result::err) {
            join_all(made.iter().map(|sandbox| sandbox.discard())).await;
            // They are stored, so no other host may be given the request again.
            let unavailable = || Error::new(Code::Unavailable, "this host's lease has ended");
            return Err(if error.is_moved() { unavailable() } else { error });
        }
        Ok(made)
    }

    /// Gives each new sandbox's place in a list, and its first state.
    async fn store(
        &self,
        mut template: SandboxRecord,
        budgets: Budgets,
        extras: Extras,
        started: &[Started],
    ) -> Result<Vec<(u64, View)>> {
        template.variables = variables::name(&template.env)?;
        template.retention_seconds = Some(self.resources.retention_seconds());
        template.host = Some(self.resources.config.name.clone());
        template.info.created_at = Time::now();
        template.info.expires_at = template.ttl_seconds.map(Time::after_seconds);
        (template.origin, template.origin_size) = (template.head.clone(), template.info.size);
        e2b_clock::wake(&mut template);
        if extras.e2b_timeout.is_some() {
            e2b_clock::begin(&mut template, extras.e2b_timeout);
        }
        let separate = if budgets.own { Separate::Always } else { Separate::IfDifferent };
        let view = |(number, Started { id, vm, .. }): (u32, &Started)| {
            let mut record = template.clone();
            if started.len() > 1 {
                record.info.name = record.info.name.map(|name| format!("{name}-{number}"));
            }
            open_accounts(&mut record, None, separate)?;
            (record.info.id, record.must_wake) = (id.clone(), vm.is_none());
            View::new(record, vm.clone().map_or(Phase::Suspended, Phase::Running))
        };
        let views: Vec<_> = (1..).zip(started).map(view).collect::<Result<_>>()?;
        let records: Vec<_> = views.iter().map(|view| view.record.clone()).collect();
        let detail = template.info.parent.as_ref().map(|id| format!("a fork of {id}"));
        let created = Event::note(EventKind::Lifecycle, "created", detail);
        let (resources, catalog) = (&self.resources, self.resources.catalog.clone());
        if let Some(fleet) = &resources.fleet {
            let ids = started.iter().map(|started| started.id.clone()).collect();
            fleet.archive.begin(ids, created.clone()).await?;
        }
        let (runtime, is_fleet) = (resources.runtime().to_owned(), resources.fleet.is_some());
        let add_all = move |db: &Sql| {
            if is_fleet {
                hosts::check_not_lost(db, &runtime)?;
            }
            let more = QuotaDelta::sandboxes(records.len(), template.info.size.memory_mib);
            keys::check_quota(db, &template.owner, more)?;
            if !template.revoked {
                keys::check_live(db, &template.owner)?;
            }
            let mut places = Vec::new();
            for record in &records {
                places.push(sandboxes::add(db, &runtime, record)?);
                accounts::carry_over(db, &budgets.spent, &template.accounts, &record.accounts)?;
                if !is_fleet {
                    Trace::begin(db, &record.info.id, created.clone())?;
                }
            }
            let ids: Vec<_> = records.iter().map(|record| &*record.info.id).collect();
            replies::put_made(db, &extras.receipt, &ids)?;
            catalog.store_variables(db, &template.variables, &template.env).map(|()| places)
        };
        Ok(resources.records().write(add_all).await?.into_iter().zip(views).collect())
    }
}
