//! One sandbox, as a caller may reach it.

use std::sync::Arc;

use caisson_agent_protocol::{Reply, Request};
use caisson_catalog::records::SandboxRecord;
use caisson_catalog::sandboxes;
use caisson_host::sandbox::{Counted, LiveSandbox, describe};
use caisson_host::snapshots::{compare, manifest};
use caisson_journal::Journal;
use caisson_machine::Session;
use caisson_model::{
    ByteStream, Change, Code, Error, Event, NewSnapshot, Owner, Page, Result, SandboxId,
    SandboxInfo, SandboxState, SandboxUpdate, SnapshotInfo, Time, TraceFilter, Usage, check_labels,
    check_name, check_seconds,
};
use caisson_policy::PolicySpec;
use caisson_sql::name_taken;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::caisson::Caisson;

/// Each call that changes the sandbox runs to its end even if its future is dropped. Once the
/// sandbox is deleted, only its trace and its commands can still be read.
#[derive(Clone)]
pub struct Sandbox {
    pub(crate) caisson: Caisson,
    pub(crate) id: SandboxId,
    pub(crate) place: Place,
}

/// Where a sandbox was when its handle was made.
#[derive(Clone)]
pub(crate) enum Place {
    /// It stays on this host while a handle lives, unless the host drains.
    Here(Arc<LiveSandbox>, #[expect(dead_code, reason = "it is a guard")] Arc<Counted>),
    /// This host of a fleet does not hold it, so it can only be described.
    Elsewhere(Arc<SandboxRecord>),
    /// It is deleted, or is another process's.
    Gone,
}

/// What a guest uses, by its own kernel's account.
#[derive(Debug, Clone, Copy)]
pub struct GuestUsage {
    pub cpus: u32,
    /// The time that they have worked since boot, summed.
    pub cpu_busy_ms: u64,
    pub cpu_total_ms: u64,
    pub memory_total_bytes: u64,
    pub memory_used_bytes: u64,
    pub memory_cache_bytes: u64,
    pub disk_total_bytes: u64,
    pub disk_used_bytes: u64,
}

impl Sandbox {
    pub(crate) fn of(caisson: &Caisson, live: Arc<LiveSandbox>) -> Self {
        let (id, kept) = (live.id.clone(), live.keep_here().into());
        Self { caisson: caisson.clone(), id, place: Place::Here(live, kept) }
    }

    pub fn id(&self) -> &SandboxId {
        &self.id
    }

    /// Who holds this handle.
    pub fn caller(&self) -> &Owner {
        self.caisson.owner()
    }

    pub async fn info(&self) -> Result<SandboxInfo> {
        let record = self.record()?;
        match &self.place {
            Place::Here(live, _) => self.caisson.describe_live(live, &record).await,
            _ => self.describe(Ok(record)).await,
        }
    }

    /// Fails once it is deleted.
    pub fn state(&self) -> Result<SandboxState> {
        Ok(self.record()?.info.state)
    }

    /// Waits until it is deleted or has moved, or its host has closed. That keeps it on no host.
    pub fn gone(&self) -> impl Future<Output = ()> + use<> {
        let live = self.live().ok().cloned();
        async move {
            if let Some(live) = live {
                live.gone().await;
            }
        }
    }

    /// Changes its name, labels or lifetime.
    pub async fn update(&self, update: SandboxUpdate) -> Result<SandboxInfo> {
        let SandboxUpdate { name, labels, ttl_seconds, idle_seconds, checkpoint_seconds } = update;
        name.iter().flatten().try_for_each(|name| check_name("a sandbox", name))?;
        labels.iter().flatten().try_for_each(check_labels)?;
        check_seconds("ttl_seconds", ttl_seconds.flatten())?;
        check_seconds("idle_seconds", idle_seconds.flatten())?;
        check_seconds("checkpoint_seconds", checkpoint_seconds.flatten())?;
        let change = move |record: &mut SandboxRecord| {
            let info = &mut record.info;
            info.name = name.unwrap_or(info.name.take());
            if let Some(labels) = labels {
                info.labels = labels.unwrap_or_default();
            }
            if let Some(seconds) = ttl_seconds {
                (record.ttl_seconds, info.expires_at) = (seconds, seconds.map(Time::after_seconds));
            }
            info.idle_seconds = idle_seconds.unwrap_or(info.idle_seconds);
            info.checkpoint_seconds = checkpoint_seconds.unwrap_or(info.checkpoint_seconds);
            Ok(())
        };
        self.describe(self.live()?.update(change).await).await
    }

    /// The program and arguments that its image runs by default.
    pub fn entrypoint(&self) -> Result<Vec<String>> {
        Ok(self.record()?.settings.entrypoint.clone())
    }

    /// The user that its image names, if it names one.
    pub fn image_user(&self) -> Result<Option<String>> {
        Ok(self.record()?.settings.user.clone())
    }

    /// Stops its processors.
    pub async fn pause(&self) -> Result<SandboxInfo> {
        self.describe(self.live()?.pause().await).await
    }

    /// Saves it to disk and ends its process.
    pub async fn suspend(&self) -> Result<SandboxInfo> {
        self.describe(self.live()?.suspend().await).await
    }

    pub async fn resume(&self) -> Result<SandboxInfo> {
        self.describe(self.live()?.resume().await).await
    }

    /// Boots the disk of a suspended or failed sandbox. The commands that were running are lost.
    pub async fn resume_disk_only(&self) -> Result<SandboxInfo> {
        self.describe(self.live()?.boot().await).await
    }

    /// Saves what has changed since its last saved state.
    pub async fn snapshot(&self, mut new: NewSnapshot) -> Result<SnapshotInfo> {
        if let Some(id) = self.caisson.made_before().first() {
            return Ok(self.caisson.snapshot(id).await?.info());
        }
        let live = self.live()?;
        check_labels(&new.labels)?;
        check_seconds("ttl_seconds", new.ttl_seconds)?;
        new.labels = self.record()?.info.labels.clone().into_iter().chain(new.labels).collect();
        check_labels(&new.labels).map_err(|error| error.during("with the sandbox's labels"))?;
        if let Some(name) = &new.name {
            check_name("a snapshot", name)?;
            if self.caisson.find_snapshot(&live.owner, name).await?.is_some() {
                return Err(name_taken(name));
            }
        }
        live.snapshot(new, self.caisson.receipt()).await
    }

    /// Takes it back to a snapshot. Its policy, taint and spent budget stay, and the commands that
    /// were running are lost.
    pub async fn rollback(&self, key: &str) -> Result<SandboxInfo> {
        let live = self.live()?;
        // Even for the operator, whose slip would show one owner's files to another.
        let found = self.caisson.find_snapshot(&live.owner, key).await?;
        let snapshot = found.filter(|found| found.owner == live.owner);
        let snapshot = snapshot.ok_or_else(|| Error::not_found("snapshot", key))?;
        self.describe(live.rollback(snapshot).await).await
    }

    /// Takes it back to its last suspend or checkpoint, in the same way.
    pub async fn rollback_to_last(&self) -> Result<SandboxInfo> {
        self.describe(self.live()?.rollback_to_last().await).await
    }

    /// Commits its volumes, ends it, and returns its memory and disk. Its snapshots stay.
    pub async fn delete(&self) -> Result<()> {
        self.live()?.delete().await
    }

    /// Deletes it, and leaves its volumes at their last commit.
    pub async fn discard(&self) -> Result<()> {
        self.live()?.discard().await
    }

    /// Removes the trace, the output and the record of a deleted sandbox.
    pub async fn purge(&self) -> Result<()> {
        let id = self.id.clone();
        self.caisson.detach(async |caisson| caisson.host().purge(id).await).await
    }

    /// Its policy, as it was given.
    pub fn policy(&self) -> Result<PolicySpec> {
        Ok(self.record()?.policy.clone())
    }

    /// Replaces its policy, for open connections too.
    pub async fn set_policy(&self, policy: PolicySpec) -> Result<()> {
        self.set_policy_with(policy, |_| Ok(())).await
    }

    pub(crate) async fn set_policy_with(
        &self,
        policy: PolicySpec,
        also: impl FnOnce(&mut SandboxRecord) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let live = self.live()?.clone();
        let set = async move |caisson: Caisson| {
            let expanded = caisson.admit(&live.owner, &policy).await?;
            live.set_policy(policy, expanded, also).await
        };
        self.caisson.detach(set).await
    }

    /// Marks it, for good, as exposed to hostile text. From now on only the rules with
    /// `when_tainted = "keep"` apply.
    pub async fn taint(&self, reason: String) -> Result<SandboxInfo> {
        self.describe(self.live()?.taint(reason).await).await
    }

    /// A page of its trace.
    pub async fn trace(&self, filter: &TraceFilter) -> Result<Page<Event>> {
        if let Ok(live) = self.live() {
            live.settle_unless_busy().await;
        }
        self.journal()?.trace.list(filter).await
    }

    /// Every page of its trace.
    pub async fn whole_trace(&self, mut filter: TraceFilter) -> Result<Vec<Event>> {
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
        let next = async |(sandbox, mut filter): (Self, TraceFilter)| {
            let (journal, mut is_last) = (sandbox.journal()?, false);
            let mut grown = journal.trace.subscribe();
            loop {
                let page = journal.trace.list(&filter).await?;
                if let Some(last) = page.items.last() {
                    filter.after = Some(last.seq);
                    return Ok(Some((stream::iter(page.items).map(Ok), (sandbox, filter))));
                }
                if is_last {
                    let has_moved = sandbox.live().is_ok_and(|live| live.has_moved());
                    return if has_moved { Err(Error::moved()) } else { Ok(None) };
                }
                tokio::select! {
                    _ = grown.changed() => {}
                    () = sandbox.gone() => is_last = true,
                }
            }
        };
        stream::try_unfold((self.clone(), filter), next).try_flatten().boxed()
    }

    /// The end of what its guest wrote to the serial port.
    pub async fn console(&self) -> Result<String> {
        self.live()?.console().await
    }

    /// Each frame of its virtual link, as pcapng, until the stream is dropped or its machine ends.
    pub async fn capture(&self) -> Result<ByteStream> {
        Ok(tokio_util::io::ReaderStream::new(self.live()?.capture().await?).err_into().boxed())
    }

    /// The files that changed since a snapshot, or else since the sandbox was created. A suspended
    /// sandbox stays so.
    pub async fn changes(&self, since: Option<&str>) -> Result<Vec<Change>> {
        let record = self.record()?;
        let state = match since {
            Some(since) => self.caisson.snapshot(since).await?.state(),
            None if record.origin.disk.is_empty() => {
                let message =
                    "the state in which it was created was lost with its host; give `since`";
                return Err(Error::conflict(message));
            }
            None => (record.origin.clone(), record.origin_size),
        };
        let after = self.live()?.manifest().await?;
        Ok(compare(manifest(&self.caisson.host().resources, state).await?, after))
    }

    /// Connects to a TCP port on the guest's loopback. The trace records it.
    pub async fn connect(
        &self,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        self.live()?.note("port_opened", Some(format!("a caller connected to port {port}")));
        self.open_port(port).await
    }

    pub(crate) async fn open_port(
        &self,
        port: u16,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + use<>> {
        let (mut session, access) = self.live()?.session(false).await?;
        session.call(&Request::Connect { port }).await.map_err(|error| match error.code() {
            Code::Conflict => Error::new(Code::UpstreamFailed, error)
                .reworded(format!("nothing in the guest listens on port {port}")),
            _ => access.explain(error),
        })?;
        let (reader, writer) = tokio::io::split(session.into_stream());
        // The closure owns `access`, so an open connection keeps the sandbox from idling.
        let reader = tokio_util::io::InspectReader::new(reader, move |_| _ = &access);
        Ok(tokio::io::join(reader, writer))
    }

    /// What it has used, by the host's measure. This outlives it for as long as its trace does.
    pub async fn usage(&self) -> Result<Usage> {
        if let Ok(live) = self.live() {
            live.settle_unless_busy().await;
            return Ok(live.usage().await.describe());
        }
        let id = self.id.clone();
        let stored = self.caisson.records().read(move |db| sandboxes::get(db, &id)).await?;
        Ok(stored.ok_or_else(|| Error::not_found("sandbox", &self.id))?.usage.describe())
    }

    pub async fn guest_usage(&self) -> Result<GuestUsage> {
        let (mut session, access) = self.live()?.session(false).await?;
        let reply = session.call(&Request::Usage).await.map_err(|error| access.explain(error))?;
        let Reply::Usage(usage) = reply else { return Err(Session::unexpected()) };
        Ok(GuestUsage {
            cpus: usage.cpus,
            cpu_busy_ms: usage.cpu_busy_ms,
            cpu_total_ms: usage.cpu_total_ms,
            memory_total_bytes: usage.memory_total_bytes,
            memory_used_bytes: usage.memory_used_bytes,
            memory_cache_bytes: usage.memory_cache_bytes,
            disk_total_bytes: usage.disk_total_bytes,
            disk_used_bytes: usage.disk_used_bytes,
        })
    }

    pub(crate) fn live(&self) -> Result<&Arc<LiveSandbox>> {
        match &self.place {
            Place::Here(live, _) => Ok(live),
            Place::Elsewhere(_) => Err(Error::moved()),
            Place::Gone => Err(Error::not_found("sandbox", &self.id)),
        }
    }

    pub(crate) fn record(&self) -> Result<Arc<SandboxRecord>> {
        match &self.place {
            Place::Elsewhere(record) => Ok(record.clone()),
            _ => self.live()?.record(),
        }
    }

    pub(crate) fn journal(&self) -> Result<Arc<Journal>> {
        match self.place {
            Place::Gone => Ok(self.caisson.host().resources.journal(&self.id)),
            _ => Ok(self.live()?.journal.clone()),
        }
    }

    async fn describe(&self, record: Result<Arc<SandboxRecord>>) -> Result<SandboxInfo> {
        describe(&self.caisson.host().resources, &*record?).await
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Sandbox").field(&self.id).finish()
    }
}
