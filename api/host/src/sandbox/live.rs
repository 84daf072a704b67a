//! The handle to a sandbox's task, and the requests that it sends.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use caisson_catalog::records::{SandboxRecord, UsageRecord};
use caisson_catalog::sandboxes::Holder;
use caisson_egress::Relays;
use caisson_journal::{Ending, Journal, Run};
use caisson_model::{Code, Error, Event, EventKind, Owner, Result, SandboxId, Time};
use caisson_sql::Sql;
use caisson_telemetry::{RequestRate, Subject};
use tokio::sync::{Mutex, Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use super::counter::{Counted, Counter};
use super::phase::{Phase, View};
use super::table::{Op, Refusal, Verdict};
use crate::resources::{Resources, detached, shutting_down};

pub struct LiveSandbox {
    pub id: SandboxId,
    pub owner: Owner,
    /// Its place in a list.
    pub seq: u64,
    pub journal: Arc<Journal>,
    pub(super) holder: Holder,
    pub(super) resources: Arc<Resources>,
    pub(super) requests: mpsc::UnboundedSender<Request>,
    pub(super) view: watch::Receiver<View>,
    /// Fires when it is deleted, moved or closed, and so ends any job.
    pub(super) ended: CancellationToken,
    /// The calls and commands that keep it from idling.
    pub(super) users: Counter,
    /// The calls that need its machine to stay as it is for a moment. A job waits for them.
    pub(super) holds: Counter,
    /// The calls that may change its files at any moment, even during a save.
    pub(super) writers: Counter,
    /// The connections to its agent that a save would break.
    pub(super) sessions: Counter,
    /// The callers that keep it on this host even while it has no machine.
    pub(super) callers: Counter,
    /// Held during a checkpoint. After one of a guest in which nothing ran, it has that moment and
    /// the count of jobs.
    pub(super) quiet_since: Mutex<Option<(Time, u64)>>,
    /// Held while budget is drawn, and while the limits change.
    pub(super) budget_lock: Mutex<()>,
    /// It has been given budget since another sandbox last asked for that back.
    pub(super) may_hold_budget: AtomicBool,
    /// It was suspended for want of memory, and nothing else has been asked of it since.
    pub(super) is_evicted: AtomicBool,
    pub(super) relays: Relays,
    pub(super) request_spans: RequestRate,
    /// It may be ahead of the record's.
    pub(super) usage: parking_lot::Mutex<UsageRecord>,
    /// A place for each connection that its URLs have open.
    pub url_connections: Arc<Semaphore>,
    pub(super) inspector: caisson_content::Inspector,
}

pub(super) struct Request {
    pub op: Op,
    pub edit: Option<Edit>,
    pub reply: oneshot::Sender<Result<Granted>>,
}

/// The task's answer to a request that it has not refused.
pub(super) struct Granted {
    pub verdict: Verdict,
    /// After any edit.
    pub view: View,
    /// For a job, and for a wake.
    pub turn: Option<Turn>,
    /// For a call into the guest.
    pub hold: Option<Counted>,
    /// Ends when the gateway enforces an edit.
    pub enforced: Option<JoinHandle<Result<()>>>,
}

type Change = Box<dyn FnOnce(&mut SandboxRecord) -> Result<()> + Send>;
type Also = Box<dyn FnOnce(&Sql, &SandboxRecord, &SandboxRecord) -> Result<()> + Send>;

/// A change of the record, which the task stores durably. If it cannot, nothing changes.
pub(super) struct Edit {
    pub change: Change,
    /// Only a job gives one.
    pub phase: Option<Phase>,
    /// Runs in the same transaction, and sees the record before and after.
    pub also: Option<Also>,
    /// Traced if the record has changed.
    pub event: Option<Event>,
    /// It takes something away, so it binds before it is stored, and even if it cannot be.
    pub restricts: bool,
    /// The gateway is told even if its policy is the same.
    pub resend: bool,
}

/// The right to do a job, which ends on drop.
pub struct Turn {
    pub sandbox: Arc<LiveSandbox>,
    pub(super) _done: oneshot::Sender<()>,
}

impl Edit {
    pub fn new(change: impl FnOnce(&mut SandboxRecord) + Send + 'static) -> Self {
        Self::fallible(|record| {
            change(record);
            Ok(())
        })
    }

    pub fn fallible(
        change: impl FnOnce(&mut SandboxRecord) -> Result<()> + Send + 'static,
    ) -> Self {
        let change = Box::new(change);
        Self { change, phase: None, also: None, event: None, restricts: false, resend: false }
    }

    pub fn none() -> Self {
        Self::new(|_| ())
    }

    pub fn also(
        self,
        also: impl FnOnce(&Sql, &SandboxRecord, &SandboxRecord) -> Result<()> + Send + 'static,
    ) -> Self {
        Self { also: Some(Box::new(also)), ..self }
    }

    pub fn traced(self, event: Event) -> Self {
        Self { event: Some(event), ..self }
    }

    pub fn restricting(self) -> Self {
        Self { restricts: true, ..self }
    }

    pub fn resending(self) -> Self {
        Self { resend: true, ..self }
    }
}

impl LiveSandbox {
    /// Its record, unless it is deleted.
    pub fn record(&self) -> Result<Arc<SandboxRecord>> {
        let view = self.view.borrow();
        match view.phase {
            Phase::Deleted => Err(view.refuse(Refusal::Gone)),
            _ => Ok(view.record.clone()),
        }
    }

    /// Changes fields that bear on neither its machine nor its gateway.
    pub async fn update(
        &self,
        change: impl FnOnce(&mut SandboxRecord) -> Result<()> + Send + 'static,
    ) -> Result<Arc<SandboxRecord>> {
        self.edit(Op::Edit, Edit::fallible(change)).await
    }

    /// The same, for a change of E2B's time-out, which must not cross the pause that ends it.
    pub async fn update_timeout(
        &self,
        change: impl FnOnce(&mut SandboxRecord) -> Result<()> + Send + 'static,
    ) -> Result<Arc<SandboxRecord>> {
        self.edit(Op::SetTimeout, Edit::fallible(change)).await
    }

    pub(crate) async fn close(&self) {
        let _ = self.request(Op::Close, None).await;
    }

    /// Waits until it is deleted or has moved, or its host has closed.
    pub async fn gone(&self) {
        self.requests.closed().await;
    }

    /// Waits until its record is as `wanted`, or it is gone.
    pub async fn wait_until(&self, wanted: impl Fn(&SandboxRecord) -> bool) {
        let mut views = self.view.clone();
        self.ended.run_until_cancelled(views.wait_for(|view| wanted(&view.record))).await;
    }

    pub fn has_moved(&self) -> bool {
        self.view.borrow().has_moved
    }

    /// Keeps it on this host for as long as the guard lives, unless the host drains.
    pub fn keep_here(&self) -> Counted {
        self.callers.count()
    }

    /// Waits until no job is under way.
    pub async fn await_job(&self) {
        let _ = self.view.clone().wait_for(|view| view.job.is_none()).await;
    }

    /// In a fleet, returns once the bucket has its commands, output and trace so far.
    pub(crate) async fn upload_journal(&self) -> Result<()> {
        let Some(fleet) = &self.resources.fleet else { return Ok(()) };
        fleet.archive.upload(&self.journal, &self.holder).await
    }

    /// Traces something that happened to the sandbox.
    pub fn note(&self, reason: &str, detail: Option<String>) {
        tracing::info!(sandbox = %self.id, "{reason}");
        self.journal.trace.add(Event::note(EventKind::Lifecycle, reason, detail));
    }

    pub(super) fn view(&self) -> View {
        self.view.borrow().clone()
    }

    /// Queues the request now, so it is carried out even if the future is dropped.
    pub(super) fn request(
        &self,
        op: Op,
        edit: Option<Edit>,
    ) -> impl Future<Output = Result<Granted>> + use<> {
        let (reply, mut answer) = oneshot::channel();
        let _ = self.requests.send(Request { op, edit, reply });
        let (view, requests) = (self.view.clone(), self.requests.clone());
        async move {
            // What is sent just as the task ends can stay in the queue, neither served nor dropped.
            let answer = tokio::select! {
                answer = &mut answer => answer.ok(),
                () = requests.closed() => answer.try_recv().ok(),
            };
            answer.ok_or_else(|| why_ended(&view.borrow()))?
        }
    }

    /// Gives the changed record, once the gateway enforces it.
    pub(super) async fn edit(&self, op: Op, edit: Edit) -> Result<Arc<SandboxRecord>> {
        let Granted { view, enforced, .. } = self.request(op, Some(edit)).await?;
        if let Some(enforced) = enforced {
            enforced.await?.map_err(|error| self.or_gone(error))?;
        }
        Ok(view.record)
    }

    /// Runs `work` as a job, to its end even if the caller goes away. If there is nothing to do,
    /// `skipped` gives the outcome from the record as it was then.
    pub(super) async fn job<T, F>(
        self: &Arc<Self>,
        op: Op,
        skipped: fn(Arc<SandboxRecord>) -> Result<T>,
        work: impl FnOnce(Turn) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let sandbox = self.clone();
        detached(async move {
            let _using = sandbox.users.count();
            let Granted { turn, view, .. } = sandbox.request(op, None).await?;
            match turn {
                Some(turn) => turn.run(work).await,
                None => skipped(view.record),
            }
        })
        .await
    }

    pub(super) fn subject(&self) -> Subject<'_> {
        Subject { id: &self.id, owner: &self.owner }
    }

    pub(super) async fn lose(&self, run: &Run, ending: Ending) {
        if let Some(event) = self.journal.lose(run, ending).await {
            self.resources.command_ended(self.subject(), run, &event);
        }
    }

    pub(super) async fn lose_commands(&self, why: &str) {
        for run in self.journal.running() {
            self.lose(&run, Ending::lost(why)).await;
        }
    }

    pub(super) fn why_ended(&self) -> Error {
        why_ended(&self.view.borrow())
    }

    /// A delete ends the machine, which is no failure of the sandbox.
    pub(super) fn or_gone(&self, error: Error) -> Error {
        let is_ended = error.code() == Code::SandboxFailed && self.ended.is_cancelled();
        if is_ended { self.why_ended() } else { error }
    }
}

fn why_ended(view: &View) -> Error {
    match view.phase {
        Phase::Deleted => view.refuse(Refusal::Gone),
        _ if view.has_moved => Error::moved(),
        _ => shutting_down(),
    }
}

impl Turn {
    /// Does the job once no call holds the machine. A delete ends it at once.
    pub(super) async fn run<T, F>(self, work: impl FnOnce(Self) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let sandbox = self.sandbox.clone();
        let job = async {
            sandbox.holds.zero().await;
            work(self).await
        };
        let outcome = sandbox.ended.run_until_cancelled(job).await;
        outcome.ok_or_else(|| sandbox.why_ended())?.map_err(|error| sandbox.or_gone(error))
    }

    /// Moves the sandbox to another phase. The task ends a machine that is not in the new one.
    pub(super) async fn enter(&self, phase: Phase, edit: Edit) -> Result<Arc<SandboxRecord>> {
        self.sandbox.edit(Op::Edit, Edit { phase: Some(phase), ..edit }).await
    }
}

impl std::fmt::Debug for LiveSandbox {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("LiveSandbox").field(&self.id).finish()
    }
}
