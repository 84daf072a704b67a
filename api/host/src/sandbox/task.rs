//! The task that owns a sandbox.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_catalog::keys::{self, QuotaDelta};
use caisson_catalog::records::SandboxRecord;
use caisson_catalog::sandboxes::{self, Holder};
use caisson_journal::{Journal, lose_all};
use caisson_model::{Code, EndReason, Error, Result, SandboxId, Time};
use caisson_policy::Policy;
use caisson_sql::Sql;
use futures_util::future::OptionFuture;
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::counter::Counter;
use super::live::{Edit, Granted, LiveSandbox, Request, Turn};
use super::phase::{Phase, View};
use super::registry::Sandboxes;
use super::table::{Op, Stage, Verdict, decide};
use super::timers::{Timer, Timers};
use super::vmm_requests::VmmRequests;
use super::{gateway, policy, release};
use crate::admission::Reservation;
use crate::resources::Resources;
use crate::vm::Vm;

const DELETED: &str = "the sandbox was deleted";
/// Deadlines are on the wall clock, which may be set while a timer sleeps.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// Each takes two threads in the guest.
const MAX_URL_CONNECTIONS: usize = 256;

/// What a task starts from. The sandbox has a row.
pub struct Seed {
    pub seq: u64,
    pub view: View,
    pub journal: Arc<Journal>,
    /// Its place among the host's sandboxes.
    pub reservation: Reservation,
    pub holder: Holder,
    /// Fires if this host loses the sandbox.
    pub term: CancellationToken,
    /// Its record differs from the stored one.
    pub is_changed: bool,
}

struct Task {
    sandbox: Arc<LiveSandbox>,
    sandboxes: Arc<Sandboxes>,
    view: View,
    published: watch::Sender<View>,
    /// Ends with the job that is under way.
    job: Option<oneshot::Receiver<()>>,
    waiting: VecDeque<Request>,
    timers: Timers,
    /// False while the database may have another record than this task.
    is_stored: bool,
    /// Fires once the sandbox is known to be another host's.
    fenced: CancellationToken,
    reservation: Option<Reservation>,
}

/// Starts a sandbox's task. The caller has the first turn, in which to set its guest up.
pub fn spawn(resources: &Arc<Resources>, sandboxes: &Arc<Sandboxes>, seed: Seed) -> Turn {
    let Seed { seq, mut view, journal, reservation, holder, term, is_changed } = seed;
    let stored = view.record.clone();
    view.phase.write_into(Arc::make_mut(&mut view.record));
    let ((requests, queue), published) =
        (mpsc::unbounded_channel(), watch::Sender::new(view.clone()));
    let sandbox = Arc::new(LiveSandbox {
        id: stored.info.id.clone(),
        owner: stored.owner.clone(),
        seq,
        journal,
        holder,
        resources: resources.clone(),
        requests,
        view: published.subscribe(),
        ended: Default::default(),
        users: Counter::new(),
        holds: Counter::new(),
        writers: Counter::new(),
        sessions: Counter::new(),
        callers: Counter::new(),
        quiet_since: Default::default(),
        budget_lock: Default::default(),
        may_hold_budget: false.into(),
        is_evicted: false.into(),
        relays: Default::default(),
        request_spans: Default::default(),
        usage: stored.usage.clone().into(),
        url_connections: Semaphore::new(MAX_URL_CONNECTIONS).into(),
        inspector: Default::default(),
    });
    let mut task = Task {
        is_stored: !is_changed && *stored == *view.record,
        fenced: term.child_token(),
        sandbox: sandbox.clone(),
        sandboxes: sandboxes.clone(),
        view,
        published,
        job: None,
        waiting: VecDeque::new(),
        timers: Timers::default(),
        reservation: Some(reservation),
    };
    task.view.phase.vm().into_iter().for_each(|vm| task.attach(vm));
    let turn = task.begin_job(Op::Resume);
    sandboxes.by_id.lock().insert(sandbox.id.clone(), sandbox);
    tokio::spawn(task.run(queue));
    turn
}

/// Its commands end in the same transaction, since no later daemon looks at a deleted sandbox.
pub fn store_deletion(db: &Sql, id: &SandboxId) -> Result<()> {
    lose_all(db, id, DELETED).and_then(|()| sandboxes::mark_deleted(db, id))
}

impl Task {
    async fn run(mut self, mut queue: mpsc::UnboundedReceiver<Request>) {
        let mut users = self.sandbox.users.subscribe();
        while !self.sandbox.ended.is_cancelled() {
            if self.fenced.is_cancelled() {
                tracing::warn!(sandbox = %self.sandbox.id, "it is no longer this host's");
                return self.leave().await;
            }
            let guest = self.view.phase.guest().filter(|_| self.job.is_none()).cloned();
            if let Some(vm) = guest.clone().filter(|vm| vm.is_stopped()) {
                self.spawn_job(Op::SaveDisk, |turn| turn.fail(vm));
                continue;
            }
            if self.job.is_none()
                && let Some(request) = self.waiting.pop_front()
            {
                self.serve(request).await;
                continue;
            }
            users.mark_unchanged();
            let timer =
                self.timers.next(&self.view, self.sandbox.users.zero_since(), self.is_stored);
            let left = timer.map(|(.., due)| due.since(Time::now()).min(MAX_SLEEP));
            if let Some((timer, deadline, _)) = timer.filter(|_| left == Some(Duration::ZERO)) {
                self.timers.fired(&self.view, timer, deadline);
                self.fire(timer).await;
                continue;
            }
            tokio::select! {
                biased;
                () = self.fenced.cancelled() => {}
                Some(_) = OptionFuture::from(self.job.as_mut()) => {
                    (self.job, self.view.job) = (None, None);
                    self.publish();
                }
                Some(()) = OptionFuture::from(guest.as_ref().map(|vm| vm.stopped())) => {}
                Some(request) = queue.recv() => self.serve(request).await,
                Some(()) = OptionFuture::from(left.map(sleep)) => {}
                _ = users.changed() => {}
            }
        }
    }

    async fn serve(&mut self, Request { op, edit, reply }: Request) {
        let verdict = decide(op, self.view.stage());
        let (mut turn, mut hold, mut enforced) = (None, None, None);
        let outcome = match (verdict, edit) {
            (Verdict::Wait, edit) => return self.waiting.push_back(Request { op, edit, reply }),
            (Verdict::Refuse(refusal), _) => Err(self.view.refuse(refusal)),
            (Verdict::Skip | Verdict::FromDisk, _) => Ok(()),
            // The edit of a delete is its condition, which only an expiry has.
            (Verdict::Go, Some(edit)) if op == Op::Delete => {
                match (edit.change)(&mut SandboxRecord::clone(&self.view.record)) {
                    Ok(()) => self.delete(EndReason::Expired).await,
                    refused => refused,
                }
            }
            (Verdict::Go, Some(edit)) => self.apply(edit).await.map(|sent| enforced = sent),
            (Verdict::Go, _) if op == Op::Delete => self.delete(EndReason::Deleted).await,
            (Verdict::Go, _) if op == Op::Close => self.close().await,
            (Verdict::Go, _) if op == Op::Release => self.release().await,
            (Verdict::Go, _) if !op.is_job() => {
                hold = Some(self.sandbox.holds.count());
                Ok(())
            }
            (Verdict::Go | Verdict::Wake, _) => {
                turn = Some(self.begin_job(op));
                Ok(())
            }
        };
        if op.is_job() && !matches!(op, Op::Evict | Op::Checkpoint) {
            self.sandbox.is_evicted.store(false, Relaxed);
        }
        let view = self.view.clone();
        let _ = reply.send(outcome.map(|()| Granted { verdict, view, turn, hold, enforced }));
    }

    async fn fire(&mut self, timer: Timer) {
        let outcome = match (timer, self.view.stage()) {
            (Timer::Expire, _) if self.view.record.is_writer() => {
                let (turn, id) = (self.begin_job(Op::Finish), self.sandbox.id.clone());
                return drop(tokio::spawn(async move {
                    if let Err(error) = turn.finish(true).await {
                        tracing::warn!(sandbox = %id, %error, "a sandbox outlives its time");
                    }
                }));
            }
            (Timer::Expire, _) | (Timer::Pause, Stage::Failed | Stage::FailedWithDisk) => {
                self.delete(EndReason::Expired).await
            }
            (Timer::CloseGrant, _) => {
                let first = self.view.record.command_grants.iter().min_by_key(|grant| grant.until);
                let Some(command) = first.map(|grant| grant.command.clone()) else { return };
                self.apply(policy::close_grant(&self.sandbox, command)).await.map(drop)
            }
            (Timer::Store, _) => self.apply(Edit::none()).await.map(drop),
            (Timer::Pause, _) => {
                let keeps_memory = !self.view.record.e2b.auto_pause_drops_memory;
                let pause = async move |turn: Turn| turn.suspend_with_clock(keeps_memory).await;
                return self.spawn_job(Op::Suspend, pause);
            }
            (Timer::Usage, _) => return drop(tokio::spawn(self.sandbox.clone().store_usage())),
            (Timer::Idle, _) => {
                return self.spawn_job(Op::Suspend, async |turn| turn.suspend(|_| ()).await);
            }
            (Timer::SaveDisk, _) => {
                return self.spawn_job(Op::SaveDisk, async |turn| turn.save_failed_disk().await);
            }
            (Timer::Checkpoint, _) => {
                let sandbox = self.sandbox.clone();
                return drop(tokio::spawn(async move {
                    match sandbox.clone().checkpoint().await {
                        Err(error) if !sandbox.ended.is_cancelled() => {
                            tracing::warn!(sandbox = %sandbox.id, %error, "a checkpoint failed");
                        }
                        _ => {}
                    }
                }));
            }
        };
        if let Err(error) = outcome {
            tracing::warn!(sandbox = %self.sandbox.id, ?timer, %error, "a timer's work failed");
        }
    }

    fn begin_job(&mut self, op: Op) -> Turn {
        let (_done, job) = oneshot::channel();
        (self.job, self.view.job) = (Some(job), Some(op));
        self.view.jobs_begun += 1;
        self.publish();
        Turn { sandbox: self.sandbox.clone(), _done }
    }

    /// Starts a job that no caller has asked for.
    fn spawn_job<T, F>(&mut self, op: Op, work: impl FnOnce(Turn) -> F + Send + 'static)
    where
        F: Future<Output = Result<T>> + Send,
    {
        let (turn, id) = (self.begin_job(op), self.sandbox.id.clone());
        tokio::spawn(async move {
            match turn.run(work).await {
                Err(error) if error.code() != Code::NotFound => {
                    tracing::warn!(sandbox = %id, ?op, %error, "cannot save a sandbox");
                }
                _ => {}
            }
        });
    }

    /// Gives what waits for the gateway, if that had to be told.
    async fn apply(&mut self, edit: Edit) -> Result<Option<JoinHandle<Result<()>>>> {
        let Edit { change, phase, also, event, restricts, resend } = edit;
        let (before, mut after) = (self.view.clone(), self.view.clone());
        let mut record = SandboxRecord::clone(&before.record);
        change(&mut record)?;
        after.phase = phase.unwrap_or(after.phase);
        after.phase.write_into(&mut record);
        let (is_changed, policy) = (record != *before.record, record.effective_policy());
        let is_new_policy = is_changed && policy != before.record.effective_policy();
        if is_new_policy {
            // Whatever else is wrong with it, a restriction must bind.
            let compiled = Policy::compile(&policy).map_err(Error::policy);
            after.policy = if restricts { compiled.unwrap_or_default() } else { compiled? }.into();
        }
        let must_tell =
            resend || is_new_policy || record.info.tainted != before.record.info.tainted;
        let is_behind = !self.is_stored && (restricts || !resend);
        let must_store = is_changed || also.is_some() || is_behind;
        if must_store {
            record.usage = self.sandbox.usage.lock().clone();
        }
        after.record = record.into();
        let (old, new) = (before.record.clone(), after.record.clone());
        let holder = self.sandbox.holder.clone();
        let store = move |db: &Sql| {
            // A rollback takes on its snapshot's size.
            let grown = new.info.size.memory_mib.saturating_sub(old.info.size.memory_mib);
            keys::check_quota(db, &new.owner, QuotaDelta::memory(grown))?;
            sandboxes::update(db, &new, &holder)?;
            also.map_or(Ok(()), |also| also(db, &old, &new))
        };
        let mut stored = must_store.then(|| self.sandbox.resources.records().write(store));
        if !restricts && let Some(stored) = stored.take() {
            self.after_write(stored.await)?;
            self.is_stored = true;
        }
        let enforced = self.switch_to(after, must_tell).await;
        event.into_iter().filter(|_| is_changed).for_each(|it| self.sandbox.journal.trace.add(it));
        if let Some(stored) = stored {
            let stored = stored.await;
            self.is_stored = stored.is_ok();
            self.after_write(stored)?;
        }
        Ok(enforced)
    }

    /// A write that a database did not answer may have been made, so the record is written again.
    fn after_write(&mut self, outcome: Result<()>) -> Result<()> {
        match &outcome {
            Err(error) if error.is_moved() => self.fenced.cancel(),
            Err(error) if error.code() == Code::Unavailable => self.is_stored = false,
            _ => {}
        }
        outcome
    }

    /// Publishes a view, ends a machine that is not in it, and tells its gateway.
    async fn switch_to(
        &mut self,
        view: View,
        mut must_tell: bool,
    ) -> Option<JoinHandle<Result<()>>> {
        let old = std::mem::replace(&mut self.view, view);
        self.publish();
        let (old, new) = (old.phase.vm(), self.view.phase.vm());
        if old.map(|vm| &vm.id) != new.map(|vm| &vm.id) {
            OptionFuture::from(old.map(|vm| gateway::retire(&self.sandbox, vm))).await;
            self.sandbox.resources.layers.note_garbage();
            new.into_iter().for_each(|vm| self.attach(vm));
            // A new gateway denies everything already.
            must_tell = !policy::denies_all(&self.view.record);
        }
        let vm = new.filter(|_| must_tell)?;
        Some(gateway::enforce(&self.sandbox, &self.view, vm).await)
    }

    fn attach(&self, vm: &Arc<Vm>) {
        let (sandbox, sandboxes) = (self.sandbox.clone(), self.sandboxes.clone());
        tokio::spawn(gateway::follow_trace(sandbox.clone(), vm.clone()));
        vm.set_handler(Arc::new(VmmRequests { sandbox, sandboxes, approved: Default::default() }));
    }

    async fn delete(&mut self, reason: EndReason) -> Result<()> {
        let (sandbox, record) = (self.sandbox.clone(), self.view.record.clone());
        let (resources, id) = (&sandbox.resources, sandbox.id.clone());
        let holder = resources.fleet.as_ref().map(|_| sandbox.holder.clone());
        let is_readable = !matches!(self.view.phase, Phase::Unreadable(_));
        let last_record = || {
            let (usage, end_reason) = (sandbox.usage.lock().clone(), Some(reason));
            let last = SandboxRecord { usage, end_reason, urls: Vec::new(), ..(*record).clone() };
            is_readable.then_some(last)
        };
        let (last, stored_usage) = (last_record(), sandbox.usage.lock().clone());
        let store = move |db: &Sql| {
            match holder {
                Some(holder) => {
                    sandboxes::fence(db, &id, &holder)?;
                    sandboxes::mark_deleted(db, &id)?;
                }
                None => store_deletion(db, &id)?,
            }
            last.map_or(Ok(()), |last| sandboxes::update_deleted(db, &last))
        };
        self.after_write(resources.records().write(store).await)?;
        self.reservation = None;
        let phase = std::mem::replace(&mut self.view.phase, Phase::Deleted);
        self.publish();
        sandbox.ended.cancel();
        OptionFuture::from(phase.vm().map(|vm| gateway::retire(&sandbox, vm))).await;
        OptionFuture::from(self.job.take()).await;
        if let Some(last) = last_record().filter(|last| last.usage != stored_usage) {
            // If this fails, the use is as it was a few seconds ago.
            let update = move |db: &Sql| sandboxes::update_deleted(db, &last);
            let _ = resources.records().write_lazily(update).await;
        }
        sandbox.lose_commands(DELETED).await;
        sandbox.note("deleted", None);
        resources.layers.collect().await;
        let _ = sandbox.journal.trace.flush().await;
        if let Some(fleet) = &resources.fleet
            && let Err(error) =
                release::let_go(fleet, (&sandbox.id, &sandbox.journal), &sandbox.holder, None).await
        {
            tracing::warn!(sandbox = %sandbox.id, %error, "cannot upload a journal yet");
        }
        self.sandboxes.by_id.lock().remove(&sandbox.id);
        // The next start wipes them, and the sandbox is gone whatever happens here.
        if let Err(error) = resources.catalog.wipe_after(Some(&sandbox.id), &record.variables).await
        {
            tracing::warn!(sandbox = %sandbox.id, %error, "cannot wipe a sandbox's variables yet");
        }
        Ok(())
    }

    async fn release(&mut self) -> Result<()> {
        let (sandbox, phase) = (self.sandbox.clone(), self.view.phase.clone());
        let (Some(fleet), None) = (&sandbox.resources.fleet, phase.vm()) else { return Ok(()) };
        if !matches!(phase, Phase::Unreadable(_)) {
            sandbox.upload_layers().await?;
            let (is_suspended, awaits_memory) =
                (matches!(phase, Phase::Suspended), sandbox.awaits_memory());
            let usage = sandbox.usage.lock().clone();
            self.apply(Edit::new(move |record| {
                record.usage = usage;
                record.must_wake |= awaits_memory;
                if is_suspended {
                    record.add_point(record.head_as_point());
                }
            }))
            .await?;
        }
        let (journal, due) = ((&sandbox.id, &sandbox.journal), release::due(&self.view.record));
        let released = release::let_go(fleet, journal, &sandbox.holder, due).await;
        // An unreadable record is never written again, so its task ends whatever has happened.
        if !matches!(phase, Phase::Unreadable(_)) {
            self.after_write(released.clone())?;
        }
        self.leave().await;
        released
    }

    /// Ends the task and any machine, as the sandbox is no longer this host's.
    async fn leave(&mut self) {
        self.view.has_moved = true;
        self.publish();
        self.sandbox.ended.cancel();
        self.sandbox.journal.abandon(Error::moved());
        OptionFuture::from(self.view.phase.vm().map(|vm| vm.kill())).await;
        OptionFuture::from(self.job.take()).await;
        self.sandboxes.by_id.lock().remove(&self.sandbox.id);
    }

    async fn close(&mut self) -> Result<()> {
        let usage = self.sandbox.usage().await;
        let stored = self.apply(Edit::new(|record| record.usage = usage)).await;
        let _ = timeout(gateway::LAST_SETTLE, self.sandbox.settle()).await;
        self.sandbox.ended.cancel();
        OptionFuture::from(self.job.take()).await;
        if let Some(vm) = self.view.phase.vm().filter(|_| self.sandbox.resources.config.is_daemon) {
            vm.leave_running();
        }
        self.sandboxes.by_id.lock().remove(&self.sandbox.id);
        stored.and(self.sandbox.journal.trace.flush().await)
    }

    fn publish(&self) {
        self.published.send_replace(self.view.clone());
    }
}
