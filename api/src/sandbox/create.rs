//! Creates a sandbox from an image or a snapshot, and stores the records of new sandboxes.

use std::sync::Arc;

use futures_util::future::join_all;

use super::Cell;
use super::budget::Separate;
use crate::caller::Caller;
use crate::engine::{Engine, Room};
use crate::error::{Error, Result};
use crate::id;
use crate::image::{self, Wanted};
use crate::machine::Machine;
use crate::model::{
    self, Event, EventKind, NewSandbox, SandboxInfo, SandboxState, Size, SnapshotKind, Spent, Time,
};
use crate::snapshot::export::bootable_disk;
use crate::store::keys::{self, More};
use crate::store::records::{Accounts, Expanded, Ledger, SandboxRecord, Settings, Stack};
use crate::store::{self, accounts, sandboxes};

/// A sandbox whose machine runs, and which has no record yet.
pub(super) struct Newborn {
    id: String,
    pub machine: Arc<Machine>,
    seat: Room,
    /// Its guest came from a pool, and is set up.
    ready: bool,
}

/// How the budgets of new sandboxes begin.
#[derive(Default)]
pub(super) struct Budgets {
    /// What had been spent, at which an account of their own starts.
    pub spent: Ledger,
    /// The caller asked for an account of their own, whatever their limit.
    pub own: bool,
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
                None => Newborn::new(self.restore_base(&image, size, &base).await?, seat)?,
            };
            let record = draft(caller, new, expanded, image.info.name, image.settings, size);
            return self.deliver_one(record, Budgets::default(), newborn).await;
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
        let mut env = self.variables(&snapshot.info.id, snapshot.variables.as_deref())?;
        env.extend(new.env.clone());
        model::check_env(&env).map_err(|error| error.during("with the snapshot's variables"))?;
        let (stack, _hold) = match boots {
            true => bootable_disk(self, &snapshot.stack, saved, snapshot.flushed).await?,
            false => (snapshot.stack.clone(), self.layers.hold(&snapshot.stack)?),
        };
        let _open = self.enter()?;
        let machine = Machine::start(self, size, &stack).await?;
        let budgets = Budgets { spent: snapshot.ledger.clone(), own: new.own_budget };
        let (image, settings) = (snapshot.info.image.clone(), snapshot.settings.clone());
        let mut record = draft(caller, NewSandbox { env, ..new }, expanded, image, settings, size);
        record.descend_from(&snapshot);
        self.deliver_one(record, budgets, Newborn::new(machine, seat)?).await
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
        budgets: Budgets,
        newborn: Newborn,
    ) -> Result<Arc<Cell>> {
        let cell = self.deliver(&record, budgets, vec![newborn]).await?.pop();
        cell.ok_or_else(|| Error::internal("no sandbox was made"))
    }

    /// Makes each newborn a sandbox like `template`, ready for a command: all of them, or none.
    pub(super) async fn deliver(
        self: &Arc<Self>,
        template: &SandboxRecord,
        budgets: Budgets,
        newborns: Vec<Newborn>,
    ) -> Result<Vec<Arc<Cell>>> {
        let machines: Vec<_> = newborns.iter().map(|n| (n.machine.clone(), n.ready)).collect();
        let recorded = (|| {
            let variables = Self::name_variables(&template.info.env)?;
            let limits = template.expanded.budgets()?;
            let separate = if budgets.own { Separate::Always } else { Separate::IfDifferent };
            let cell = |Newborn { id, machine, seat, .. }| {
                let mut record = template.clone();
                (record.info.id, record.info.created_at) = (id, Time::now());
                record.info.expires_at = record.ttl_seconds.map(Time::after_seconds);
                record.retention_seconds = Some(self.retention_seconds());
                record.variables.clone_from(&variables);
                record.open_accounts(&limits, separate)?;
                record.head = machine.running.mapped.clone();
                (record.origin, record.origin_size) = (record.head.clone(), record.info.size);
                record.running = Some(machine.running.clone());
                Ok((Cell::new(self, record.clone(), seat)?, record))
            };
            let (cells, records): (Vec<Arc<Cell>>, Vec<SandboxRecord>) =
                newborns.into_iter().map(cell).collect::<Result<_>>()?;
            let put = |db: &rusqlite::Connection| {
                let more = More::sandboxes(records.len(), template.info.size.memory_mib);
                keys::check_quota(db, &template.owner, more)?;
                keys::check_live(db, template.info.key.as_deref().filter(|_| !template.revoked))?;
                let detail = template.info.parent.as_ref().map(|id| format!("a fork of {id}"));
                let created = Event::note(EventKind::Lifecycle, "created", detail);
                for (cell, record) in cells.iter().zip(&records) {
                    sandboxes::put(db, self.folder.runtime(), record)?;
                    accounts::carry_over(db, &budgets.spent, &template.accounts, &record.accounts)?;
                    cell.trace.begin(db, created.clone())?;
                }
                self.store_variables(db, variables.as_deref(), &template.info.env)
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

impl Newborn {
    pub fn new(machine: Arc<Machine>, seat: Room) -> Result<Self> {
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
            expires_at: None,
            idle_seconds: new.idle_seconds,
        },
        owner: caller.owner().into(),
        settings,
        policy: new.policy.unwrap_or_default(),
        expanded,
        windows: Vec::new(),
        accounts: Accounts::new(),
        variables: None,
        revoked: false,
        flushed: false,
        ttl_seconds: new.ttl_seconds,
        retention_seconds: None,
        head: Stack::default(),
        origin: Stack::default(),
        origin_size: size,
        running: None,
        terms: Default::default(),
    }
}
