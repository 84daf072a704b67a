//! Creates a sandbox from an image or a snapshot, and stores the records of new sandboxes.

use std::sync::Arc;

use caisson_catalog::keys::{self, QuotaDelta};
use caisson_catalog::records::{E2bState, Expanded, Ledger, SandboxRecord, SnapshotRecord};
use caisson_catalog::replies::{self, Receipt};
use caisson_catalog::{accounts, sandboxes, variables};
use caisson_journal::Trace;
use caisson_model::{
    Error, Event, EventKind, NewSandbox, Owner, Result, SandboxId, SnapshotKind, Time, check_env,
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
    pub vm: Arc<Vm>,
    pub reservation: Reservation,
    /// It came from a pool.
    pub is_set_up: bool,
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
    pub async fn create(&self, creation: Creation) -> Result<Arc<LiveSandbox>> {
        let (resources, Creation { owner, new, expanded, snapshot, e2b, extras }) =
            (&self.resources, creation);
        let wanted =
            Wanted { vcpus: new.vcpus, memory_mib: new.memory_mib, disk_mib: new.disk_mib };
        wanted.check(resources)?;
        resources.layers.check_room(0).await?;
        let reservation = resources.admission.reserve_sandbox()?;
        let mut started = (SandboxId::random()?, false);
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
            record = SandboxRecord::new(started.0.clone(), owner, size);
            record.env =
                resources.catalog.variables(&snapshot.info.id, &snapshot.variables).await?;
            record.env.extend(new.env);
            check_env(&record.env)
                .map_err(|error| error.during("with the snapshot's variables"))?;
            lineage::descend(&mut record, &snapshot);
            _open = resources.enter()?;
            let (chains, pin) = match boots {
                true => bootable_disk(resources, &snapshot.chains, saved, snapshot.flushed).await?,
                false => (snapshot.chains.clone(), resources.pin(&snapshot.chains).await?),
            };
            _pin = Some(pin);
            vm = Vm::start(resources, size, &chains).await?;
            budgets = Budgets { spent: snapshot.ledger, own: new.own_budget };
        } else {
            let image = self.images.get(&owner, new.image.as_deref().unwrap_or(DEFAULT)).await?;
            let size = wanted.size_for(resources, &image)?;
            resources.check_quota(&owner, QuotaDelta::sandboxes(1, size.memory_mib)).await?;
            (_open, vm, _pin) = match self.spares.claim(&self.bases.key(&image, size).await?) {
                Some(spare) => {
                    started = (spare.id, true);
                    (resources.enter()?, spare.vm, Some(spare.pin))
                }
                None => {
                    let base = self.bases.get(&image, size).await?;
                    (resources.enter()?, self.bases.restore(&image, size, &base).await?, None)
                }
            };
            record = SandboxRecord::new(started.0.clone(), owner, size);
            (record.info.image, record.settings) = (image.info.name, image.settings);
            record.env = new.env;
        }
        (record.info.name, record.info.labels) = (new.name, new.labels);
        (record.info.idle_seconds, record.ttl_seconds) = (new.idle_seconds, new.ttl_seconds);
        (record.policy, record.expanded, record.e2b) =
            (new.policy.unwrap_or_default(), expanded, e2b);
        let started = Started { id: started.0, vm, reservation, is_set_up: started.1 };
        let made = self.add_sandboxes(record, budgets, extras, vec![started]).await?.pop();
        made.ok_or_else(|| Error::internal("no sandbox was made"))
    }

    /// Makes each machine a sandbox like `template`, ready for a command: all of them, or none.
    pub(crate) async fn add_sandboxes(
        &self,
        template: SandboxRecord,
        budgets: Budgets,
        extras: Extras,
        started: Vec<Started>,
    ) -> Result<Vec<Arc<LiveSandbox>>> {
        let stored = match self.store(template, budgets, extras, &started).await {
            Ok(stored) => stored,
            Err(error) => {
                join_all(started.iter().map(|started| started.vm.kill())).await;
                return Err(error);
            }
        };
        let (mut made, mut set_ups) = (Vec::new(), Vec::new());
        for ((seq, view), Started { id, reservation, is_set_up, .. }) in
            stored.into_iter().zip(started)
        {
            tracing::info!(sandbox = %id, "created");
            let seed = Seed { seq, view, journal: self.resources.journal(&id), reservation };
            let turn = spawn(&self.resources, &self.sandboxes, seed);
            made.push(turn.sandbox.clone());
            set_ups.push(turn.first_run(is_set_up));
        }
        if let Some(error) = join_all(set_ups).await.into_iter().find_map(Result::err) {
            join_all(made.iter().map(|sandbox| sandbox.delete())).await;
            return Err(error);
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
        template.info.created_at = Time::now();
        template.info.expires_at = template.ttl_seconds.map(Time::after_seconds);
        e2b_clock::wake(&mut template);
        if extras.e2b_timeout.is_some() {
            e2b_clock::begin(&mut template, extras.e2b_timeout);
        }
        let separate = if budgets.own { Separate::Always } else { Separate::IfDifferent };
        let view = |Started { id, vm, .. }: &Started| {
            let mut record = template.clone();
            open_accounts(&mut record, None, separate)?;
            (record.info.id, record.head) = (id.clone(), vm.mapped.clone());
            (record.origin, record.origin_size) = (vm.mapped.clone(), vm.size);
            View::new(record, Phase::Running(vm.clone()))
        };
        let views: Vec<_> = started.iter().map(view).collect::<Result<_>>()?;
        let records: Vec<_> = views.iter().map(|view| view.record.clone()).collect();
        let (catalog, folder) = (self.resources.catalog.clone(), self.resources.folder.clone());
        let add_all = move |db: &Sql| {
            let more = QuotaDelta::sandboxes(records.len(), template.info.size.memory_mib);
            keys::check_quota(db, &template.owner, more)?;
            if !template.revoked {
                keys::check_live(db, &template.owner)?;
            }
            let detail = template.info.parent.as_ref().map(|id| format!("a fork of {id}"));
            let created = Event::note(EventKind::Lifecycle, "created", detail);
            let mut places = Vec::new();
            for record in &records {
                places.push(sandboxes::add(db, folder.runtime(), record)?);
                accounts::carry_over(db, &budgets.spent, &template.accounts, &record.accounts)?;
                Trace::begin(db, &record.info.id, created.clone())?;
            }
            let ids: Vec<_> = records.iter().map(|record| &*record.info.id).collect();
            replies::put_made(db, &extras.receipt, &ids)?;
            catalog.store_variables(db, &template.variables, &template.env).map(|()| places)
        };
        Ok(self.resources.records().write(add_all).await?.into_iter().zip(views).collect())
    }
}
