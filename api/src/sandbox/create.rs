//! Brings sandboxes into being: from an image, from a snapshot, or as forks.

use std::sync::Arc;

use futures_util::future::join_all;

use super::Cell;
use crate::caller::Caller;
use crate::engine::{Engine, Room};
use crate::error::{Code, Error, Result};
use crate::id;
use crate::image::{self, Wanted};
use crate::machine::{Machine, Saving};
use crate::model::{
    self, Event, EventKind, Fork, NewSandbox, SandboxInfo, SandboxState, Size, SnapshotKind, Spent,
    Time,
};
use crate::store::keys::{self, More};
use crate::store::records::{Expanded, Ledger, SandboxRecord, Settings, Stack};
use crate::store::{self, sandboxes};

const MAX_FORKS: u32 = 256;

/// A sandbox whose machine runs, and which has no record yet.
struct Newborn {
    id: String,
    machine: Arc<Machine>,
    seat: Room,
    /// Its guest came from a pool, and is set up.
    ready: bool,
}

impl Engine {
    pub async fn create(self: &Arc<Self>, caller: &Caller, new: NewSandbox) -> Result<Arc<Cell>> {
        let wanted =
            Wanted { vcpus: new.vcpus, memory_mib: new.memory_mib, disk_mib: new.disk_mib };
        self.check(caller, &new)?;
        wanted.check(self)?;
        let policy = new.policy.clone().unwrap_or_default();
        let expanded = self.admit(caller, caller.owner(), &policy).await?;
        let seat = self.admission.seat()?;

        let Some(snapshot) = &new.snapshot else {
            let image = self.image(caller, new.image.as_deref().unwrap_or(image::DEFAULT)).await?;
            let size = wanted.size_for(self, &image)?;
            self.check_quota(caller.owner(), More::sandboxes(1, size.memory_mib))?;
            let base = self.base(&image, size).await?;
            let _open = self.enter()?;
            let spare = self.pools.claim(&base);
            let newborn = match &spare {
                Some(spare) => Newborn {
                    id: spare.id.clone(),
                    machine: spare.machine.clone(),
                    seat,
                    ready: true,
                },
                None => match Machine::start(self, size, &base).await {
                    Err(error) if matches!(error.code(), Code::Incompatible | Code::Corrupt) => {
                        // A base holds nothing that a boot does not make again.
                        self.forget_base(&image, size).await?;
                        let base = self.base(&image, size).await?;
                        Newborn::new(Machine::start(self, size, &base).await?, seat)?
                    }
                    machine => Newborn::new(machine?, seat)?,
                },
            };
            let record = draft(caller, new, expanded, image.info.name, image.settings, size);
            return self.deliver_one(record, newborn).await;
        };

        let snapshot = self.snapshot(caller, snapshot)?;
        let saved = snapshot.info.machine;
        let size = wanted.over(self, saved, saved.disk_mib)?;
        let boots = new.disk_only || snapshot.info.kind == SnapshotKind::Disk;
        if !boots && size != saved {
            let message = "a snapshot's memory fits only its own size; add `disk_only` to resize";
            return Err(Error::invalid(message));
        }
        self.check_quota(caller.owner(), More::sandboxes(1, size.memory_mib))?;
        let stack = if boots { snapshot.stack.disk_only() } else { snapshot.stack };
        let _open = self.enter()?;
        let _hold = self.layers.hold(&stack)?;
        let machine =
            Machine::start(self, size, &stack).await.map_err(|error| match error.code() {
                Code::Incompatible => {
                    Error::new(error.code(), format!("{error}; `disk_only` boots its disk"))
                }
                _ => error,
            })?;
        let mut record = draft(caller, new, expanded, snapshot.info.image, snapshot.settings, size);
        record.info.env = snapshot.env.into_iter().chain(record.info.env).collect();
        record.info.snapshot = Some(snapshot.info.id);
        record.inherit(snapshot.taint_reason.as_deref(), &snapshot.ledger);
        self.deliver_one(record, Newborn::new(machine, seat)?).await
    }

    fn check(&self, caller: &Caller, new: &NewSandbox) -> Result<()> {
        if new.snapshot.is_some() && new.image.is_some() {
            return Err(Error::invalid("give `image` or `snapshot`, not both"));
        }
        if new.disk_only && new.snapshot.is_none() {
            return Err(Error::invalid("`disk_only` needs `snapshot`"));
        }
        model::check_env(&new.env)?;
        model::check_labels(&new.labels)?;
        model::check_seconds("ttl_seconds", new.ttl_seconds)?;
        model::check_seconds("idle_seconds", new.idle_seconds)?;
        if let Some(name) = &new.name {
            id::check_name("a sandbox", name)?;
            if self.store.read(|db| sandboxes::has_name(db, caller.owner(), name))? {
                return Err(store::name_taken(name));
            }
        }
        self.layers.check_room(0)
    }

    async fn deliver_one(
        self: &Arc<Self>,
        record: SandboxRecord,
        newborn: Newborn,
    ) -> Result<Arc<Cell>> {
        let cell = self.deliver(&record, vec![newborn]).await?.pop();
        cell.ok_or_else(|| Error::internal("no sandbox was made"))
    }

    /// Makes each newborn a sandbox like `template`, ready for a command: all of them, or none.
    async fn deliver(
        self: &Arc<Self>,
        template: &SandboxRecord,
        newborns: Vec<Newborn>,
    ) -> Result<Vec<Arc<Cell>>> {
        let machines: Vec<_> = newborns.iter().map(|n| (n.machine.clone(), n.ready)).collect();
        let recorded = (|| {
            let cell = |Newborn { id, machine, seat, .. }| {
                let mut record = template.clone();
                (record.info.id, record.info.created_at) = (id, Time::now());
                record.head = machine.running.mapped.clone();
                (record.origin, record.origin_size) = (record.head.clone(), record.info.size);
                record.running = Some(machine.running.clone());
                Ok((Cell::new(self, record.clone(), seat)?, record))
            };
            let (cells, records): (Vec<_>, Vec<_>) =
                newborns.into_iter().map(cell).collect::<Result<_>>()?;
            let put = |db: &rusqlite::Connection| {
                let more = More::sandboxes(records.len(), template.info.size.memory_mib);
                keys::check_quota(db, &template.owner, more)?;
                let detail = template.info.parent.as_ref().map(|id| format!("a fork of {id}"));
                let created = Event::note(EventKind::Lifecycle, "created", detail);
                cells.iter().zip(&records).try_for_each(|(cell, record): (&Arc<Cell>, _)| {
                    sandboxes::put(db, self.folder.runtime(), record)?;
                    cell.trace.begin(db, created.clone())
                })
            };
            self.store.write(put).map(|()| cells)
        })();
        let cells = match recorded {
            Ok(cells) => cells,
            Err(error) => {
                join_all(machines.iter().map(|(machine, _)| machine.kill())).await;
                return Err(error);
            }
        };

        let attach = async |cell: &Arc<Cell>, (machine, ready): (_, bool)| {
            let _life = cell.life.write().await;
            self.cells.lock().insert(cell.id.clone(), cell.clone());
            tracing::info!(sandbox = cell.id, "created");
            cell.attach(machine, !ready).await
        };
        let attached =
            join_all(cells.iter().zip(machines).map(|(cell, new)| attach(cell, new))).await;
        if let Some(error) = attached.into_iter().find_map(Result::err) {
            join_all(cells.iter().map(|cell| cell.delete())).await;
            return Err(error);
        }
        Ok(cells)
    }
}

impl Cell {
    pub(super) async fn fork(
        self: &Arc<Self>,
        caller: &Caller,
        fork: Fork,
    ) -> Result<Vec<Arc<Self>>> {
        let (engine, count) = (&self.engine, fork.count.unwrap_or(1));
        if !(1..=MAX_FORKS).contains(&count) {
            return Err(Error::invalid(format!("`count` must be 1 to {MAX_FORKS}, not {count}")));
        }
        model::check_seconds("ttl_seconds", fork.ttl_seconds)?;
        model::check_seconds("idle_seconds", fork.idle_seconds)?;
        let SandboxInfo { mut env, mut labels, size, .. } = self.info();
        env.extend(fork.env);
        labels.extend(fork.labels);
        model::check_env(&env)?;
        model::check_labels(&labels)?;
        let policy = match fork.policy {
            Some(policy) => Some((engine.admit(caller, &self.owner(), &policy).await?, policy)),
            // What the operator gave one sandbox is not its owner's to hand on.
            None => {
                let inherited = self.state.lock().record.policy.clone();
                caller.check_policy(&inherited, &engine.grants).map(|()| None)?
            }
        };
        engine.check_quota(&self.owner(), More::sandboxes(count as usize, size.memory_mib))?;
        let seats: Vec<_> = (0..count).map(|_| engine.admission.seat()).collect::<Result<_>>()?;

        let _open = engine.enter()?;
        let (saved, mut record) = {
            let _life = self.life.write().await;
            let saving = Saving { memory: true, whole: false, resume: true };
            let saved = self.save(saving, |_, _| None).await?;
            self.note("forked", Some(format!("{count} made")));
            (saved, self.state.lock().record.clone())
        };
        record.windows.clear();
        if let Some((expanded, policy)) = policy {
            (record.expanded, record.policy) = (expanded, policy);
        }
        record.info = SandboxInfo {
            name: None,
            state: SandboxState::Running,
            parent: Some(self.id.clone()),
            env,
            labels,
            expires_at: fork.ttl_seconds.map(Time::after_seconds).or(record.info.expires_at),
            idle_seconds: fork.idle_seconds.or(record.info.idle_seconds),
            ..record.info
        };

        let start = async |seat| {
            Newborn::new(Machine::start(engine, record.info.size, &saved.stack).await?, seat)
        };
        let (mut newborns, mut failure) = (Vec::new(), None);
        for started in join_all(seats.into_iter().map(start)).await {
            match started {
                Ok(newborn) => newborns.push(newborn),
                Err(error) => failure = Some(error),
            }
        }
        if let Some(error) = failure {
            join_all(newborns.iter().map(|newborn| newborn.machine.kill())).await;
            return Err(error);
        }
        engine.deliver(&record, newborns).await
    }
}

impl Newborn {
    fn new(machine: Arc<Machine>, seat: Room) -> Result<Self> {
        Ok(Self { id: id::new("sbx")?, machine, seat, ready: false })
    }
}

/// The record that `new` asks for, still without an id and a machine.
fn draft(
    caller: &Caller,
    new: NewSandbox,
    expanded: Expanded,
    image: String,
    settings: Settings,
    size: Size,
) -> SandboxRecord {
    SandboxRecord {
        info: SandboxInfo {
            id: String::new(),
            name: new.name,
            key: caller.scope().map(Into::into),
            state: SandboxState::Running,
            error: None,
            tainted: false,
            taint_reason: None,
            image,
            snapshot: None,
            parent: None,
            size,
            env: new.env,
            labels: new.labels,
            spent: Spent::default(),
            created_at: Time::now(),
            expires_at: new.ttl_seconds.map(Time::after_seconds),
            idle_seconds: new.idle_seconds,
        },
        owner: caller.owner().into(),
        settings,
        policy: new.policy.unwrap_or_default(),
        expanded,
        windows: Vec::new(),
        ledger: Ledger::new(),
        head: Stack::default(),
        origin: Stack::default(),
        origin_size: size,
        running: None,
        terms: Default::default(),
    }
}
