//! A sandbox: the handle that callers hold, and behind it the cell that its runtime keeps.

mod budget;
mod cell;
mod command;
mod create;
mod dial;
mod files;
mod folders;
mod follow;
mod fork;
mod join;
mod learn;
mod lifecycle;
mod lineage;
mod policy;
mod ports;
mod run;
mod save;
mod spool;
mod terms;
mod trace;
mod usage;
mod warden;

use std::sync::Arc;

use caisson_policy::PolicySpec;
use caisson_vmm_protocol::{Order, Outcome};
pub(crate) use cell::Cell;
pub use command::Command;
pub use files::FileOptions;
pub(crate) use files::checked as checked_path;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
pub(crate) use lifecycle::end_records;
pub(crate) use usage::Process;

use crate::caller::Caller;
use crate::engine::{Engine, detached};
use crate::error::{Code, Error, Result};
use crate::machine::ByteStream;
use crate::model::{self, *};
use crate::store::events;
use crate::{Caisson, id};

/// A sandbox. Dropping this does not end it.
///
/// Each call that changes the sandbox runs to its end even if its future is dropped. Once the
/// sandbox is deleted, only its trace and its commands can still be read.
#[derive(Debug, Clone)]
pub struct Sandbox {
    caisson: Caisson,
    id: String,
}

impl Sandbox {
    pub(crate) fn new(caisson: &Caisson, id: String) -> Self {
        Self { caisson: caisson.clone(), id }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Its state.
    pub fn info(&self) -> Result<SandboxInfo> {
        let cell = self.cell()?;
        cell.status().and_then(|_| cell.current_info())
    }

    /// Changes its name, labels or lifetime.
    pub fn update(&self, update: SandboxUpdate) -> Result<SandboxInfo> {
        let SandboxUpdate { name, labels, ttl_seconds, idle_seconds } = update;
        name.iter().flatten().try_for_each(|name| id::check_name("a sandbox", name))?;
        labels.iter().flatten().try_for_each(model::check_labels)?;
        model::check_seconds("ttl_seconds", ttl_seconds.flatten())?;
        model::check_seconds("idle_seconds", idle_seconds.flatten())?;
        self.cell()?.update(|record| {
            let info = &mut record.info;
            info.name = name.unwrap_or(info.name.take());
            if let Some(labels) = labels {
                info.labels = labels.unwrap_or_default();
            }
            if let Some(seconds) = ttl_seconds {
                (record.ttl_seconds, info.expires_at) = (seconds, seconds.map(Time::after_seconds));
            }
            info.idle_seconds = idle_seconds.unwrap_or(info.idle_seconds);
        })?;
        self.info()
    }

    /// Runs a command to its end.
    pub async fn run(&self, command: NewCommand) -> Result<CommandInfo> {
        self.start(command).await?.wait().await
    }

    /// Starts a command, waking the sandbox if need be.
    pub async fn start(&self, command: NewCommand) -> Result<Command> {
        let run = self.detach(async |cell, caller| cell.start(&caller, command).await).await?;
        Ok(Command::started(self, run))
    }

    /// The command with this id.
    pub fn command(&self, id: &str) -> Result<Command> {
        Command::find(self, id)
    }

    /// Its commands, without their output and denials.
    pub fn commands(&self, filter: &ListFilter) -> Result<Page<CommandInfo>> {
        Command::list(self, filter)
    }

    /// The program and arguments that its image runs by default.
    pub fn entrypoint(&self) -> Result<Vec<String>> {
        Ok(self.cell()?.state.lock().record.settings.entrypoint.clone())
    }

    /// The user that its image names, if it names one.
    pub(crate) fn image_user(&self) -> Result<Option<String>> {
        Ok(self.cell()?.state.lock().record.settings.user.clone())
    }

    /// Stops its processors.
    pub async fn pause(&self) -> Result<SandboxInfo> {
        self.transition(async |cell| cell.pause_locked().await).await
    }

    /// Saves it to disk and ends its process.
    pub async fn suspend(&self) -> Result<SandboxInfo> {
        self.transition(async |cell| cell.suspend_locked().await).await
    }

    /// Lets it run again.
    pub async fn resume(&self) -> Result<SandboxInfo> {
        self.transition(async |cell| cell.resume_locked().await).await
    }

    /// Boots the disk of a suspended sandbox, as when this host cannot restore its memory. The
    /// commands that were running are lost.
    pub async fn resume_disk_only(&self) -> Result<SandboxInfo> {
        self.transition(async |cell| cell.boot_locked().await).await
    }

    /// Saves what has changed since its last saved state.
    pub async fn snapshot(&self, snapshot: NewSnapshot) -> Result<SnapshotInfo> {
        self.detach(async |cell, _| cell.snapshot(snapshot).await).await
    }

    /// Makes copies of it, with its memory and processes: all of them, or none.
    pub async fn fork(&self, fork: Fork) -> Result<Vec<Self>> {
        let cells = self.detach(async |cell, caller| cell.fork(&caller, fork).await).await?;
        Ok(cells.iter().map(|cell| Self::new(&self.caisson, cell.id.clone())).collect())
    }

    /// Takes it back to a snapshot. Its policy, taint and spent budget stay, and the commands that
    /// were running are lost.
    pub async fn rollback(&self, snapshot: &str) -> Result<SandboxInfo> {
        let snapshot = snapshot.to_owned();
        self.detach(async move |cell, _| cell.rollback(&snapshot).await).await?;
        self.info()
    }

    /// Ends it, and returns its memory and disk. Its snapshots stay.
    pub async fn delete(&self) -> Result<()> {
        self.detach(async |cell, _| cell.delete().await).await
    }

    /// Its policy, as it was given.
    pub fn policy(&self) -> Result<PolicySpec> {
        Ok(self.cell()?.state.lock().record.policy.clone())
    }

    /// Replaces its policy, for open connections too.
    pub async fn set_policy(&self, policy: PolicySpec) -> Result<()> {
        self.detach(async |cell, caller| cell.set_policy(&caller, policy).await).await
    }

    /// Marks it, for good, as exposed to hostile text. From now on only the rules with
    /// `when_tainted = "keep"` apply.
    pub async fn taint(&self, reason: impl Into<String>) -> Result<SandboxInfo> {
        let reason = reason.into();
        self.detach(async |cell, _| {
            let stored = cell.taint(reason);
            cell.enforce().await.and(stored)
        })
        .await?;
        self.info()
    }

    /// A page of its trace.
    pub async fn trace(&self, filter: &TraceFilter) -> Result<Page<Event>> {
        if let Ok(cell) = self.cell()
            && let Ok(_life) = cell.life.try_read()
        {
            cell.settle().await;
        }
        self.engine().store.read(|db| events::list(db, &self.id, filter))
    }

    /// Every page of its trace.
    pub(crate) async fn whole_trace(&self, mut filter: TraceFilter) -> Result<Vec<Event>> {
        let mut events = Vec::new();
        loop {
            let page = self.trace(&filter).await?;
            filter.after = page.items.last().map(|event| event.seq);
            events.extend(page.items);
            if page.next.is_none() {
                return Ok(events);
            }
        }
    }

    /// Its trace, as it grows, until the sandbox is deleted.
    pub fn follow_trace(&self, filter: TraceFilter) -> BoxStream<'static, Result<Event>> {
        let next = async |(sandbox, mut filter): (Self, TraceFilter)| loop {
            let grown = sandbox.cell().map(|cell| cell.trace.subscribe());
            let page = sandbox.engine().store.read(|db| events::list(db, &sandbox.id, &filter))?;
            if let Some(last) = page.items.last() {
                filter.after = Some(last.seq);
                return Ok::<_, Error>(Some((stream::iter(page.items).map(Ok), (sandbox, filter))));
            }
            let Ok(mut grown) = grown else { return Ok(None) };
            let _ = grown.changed().await;
        };
        stream::try_unfold((self.clone(), filter), next).try_flatten().boxed()
    }

    /// The end of what its guest wrote to the serial port.
    pub async fn console(&self) -> Result<String> {
        let cell = self.cell()?;
        let _life = cell.life.read().await;
        match cell.machine().ok_or_else(no_machine)?.order(Order::Console).await? {
            Outcome::Console(console) => Ok(console),
            _ => Ok(String::new()),
        }
    }

    /// Each frame of its virtual link, as pcapng, until the stream is dropped or its machine ends.
    pub async fn capture(&self) -> Result<ByteStream> {
        let awake = self.cell()?.awake().await?;
        let (ours, theirs) = tokio::net::UnixStream::pair()?;
        awake.machine.order_with(Order::Capture, vec![theirs.into_std()?.into()]).await?;
        Ok(tokio_util::io::ReaderStream::new(ours).err_into().boxed())
    }

    fn engine(&self) -> &Arc<Engine> {
        &self.caisson.engine
    }

    fn cell(&self) -> Result<Arc<Cell>> {
        let cell = self.engine().cells.lock().get(&self.id).cloned();
        cell.ok_or_else(|| Error::not_found("sandbox", &self.id))
    }

    async fn detach<T, F>(&self, work: impl FnOnce(Arc<Cell>, Arc<Caller>) -> F) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        detached(work(self.cell()?, self.caisson.caller.clone())).await
    }

    /// Changes the machine's state, and gives the state that this call left it in.
    async fn transition<F>(
        &self,
        work: impl FnOnce(Arc<Cell>) -> F + Send + 'static,
    ) -> Result<SandboxInfo>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.detach(async |cell, _| {
            let _using = cell.use_it();
            let _life = cell.life.write().await;
            work(cell.clone()).await.and_then(|()| cell.current_info())
        })
        .await
    }
}

fn no_machine() -> Error {
    Error::new(
        Code::Conflict,
        "the sandbox has no running machine; a failed one's `error` has its console",
    )
}
