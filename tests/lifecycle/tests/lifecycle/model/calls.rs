//! Makes each kind of call, and checks its answer against the model.

use std::cell::{RefCell, RefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use caisson_lifecycle_tests::StandIn;
use caisson_model::{
    Code, Fork, NewCommand, NewSandbox, NewSnapshot, Result, SandboxState, SandboxUpdate,
    SnapshotKind, Time,
};
use caisson_policy::PolicySpec;
use caisson_service::{Attempt, Caisson, Sandbox};
use serde_json::json;
use tokio::time::{Instant, timeout};

use super::register::Tick;
use super::state::{BUDGET, Creation, Inherited, Known, Model, Saved};

const FILE: &str = "/file";
/// What a call may take that waits for no job. A slow snapshot takes far longer.
const PROMPT: Duration = Duration::from_secs(3);
/// What any other may take, behind all the slow jobs and time-outs of a run.
const EVENTUAL: Duration = Duration::from_secs(3600);

/// A call on one sandbox. Snapshots are named by their index in the model.
#[derive(Debug, Clone, Copy)]
pub enum Call {
    Info,
    Read,
    Write,
    Run,
    Start { seconds: u64 },
    Request,
    Update { ttl_seconds: u64 },
    SetPolicy { host: usize },
    Taint,
    Pause,
    Resume,
    Suspend,
    Boot,
    Snapshot { kind: SnapshotKind, whole: bool },
    Rollback { snapshot: usize },
    Fork { count: u32, ttl_seconds: u64 },
    Delete,
}

#[derive(Clone)]
pub struct Client {
    pub caisson: Caisson,
    pub machines: Arc<StandIn>,
    pub model: Rc<RefCell<Model>>,
}

impl Client {
    /// Says whether it succeeded.
    pub async fn call(&self, index: usize, call: Call) -> bool {
        let (began, id) = (self.note(format!("#{index} {call:?}")), self.known(index).id.clone());
        let is_prompt = matches!(
            call,
            Call::Info | Call::Update { .. } | Call::SetPolicy { .. } | Call::Taint | Call::Delete
        );
        let attempt = async {
            let sandbox = self.caisson.sandbox(&id).await?;
            self.attempt(&sandbox, index, call, began).await
        };
        let start = Instant::now();
        let outcome = timeout(if is_prompt { PROMPT } else { EVENTUAL }, attempt).await;
        let outcome = outcome.unwrap_or_else(|_| panic!("call {began} took too long"));
        let Err(error) = outcome else {
            self.note(format!("  {began} succeeds"));
            let was_deleted = self.known(index).deleted_at.is_some_and(|tick| tick < began);
            assert!(!was_deleted, "call {began} succeeded on a sandbox that was deleted");
            return true;
        };
        self.note(format!("  {began} fails: {error:?}"));
        match (call, error.code()) {
            // The sandbox has its memory, a save broke the connection, or its policy changed.
            (Call::Boot | Call::Read | Call::Write | Call::Fork { .. }, Code::Conflict) => {}
            // A broken guest does not flush, and a failed one cannot be saved whole.
            (Call::Snapshot { .. }, Code::Conflict) if self.may_fail(index) => {}
            // The forks' own time has run out.
            (Call::Fork { ttl_seconds, .. }, Code::NotFound)
                if start.elapsed().as_secs() >= ttl_seconds => {}
            // The snapshot was deleted before the call, or while it waited.
            (Call::Rollback { snapshot }, Code::NotFound | Code::Conflict)
                if self.model.borrow().snapshots[snapshot].may_be_deleted => {}
            (Call::Delete | Call::Taint | Call::SetPolicy { .. }, Code::DiskFull) => {
                panic!("call {began} must work on a full disk");
            }
            _ => self.model.borrow().explain(index, began, &error),
        }
        false
    }

    async fn attempt(
        &self,
        sandbox: &Sandbox,
        index: usize,
        call: Call,
        began: Tick,
    ) -> Result<()> {
        let known = || self.known(index);
        match call {
            Call::Info => self.check_info(sandbox, index, began).await?,
            Call::Read => {
                let content = match sandbox.files(None).read(FILE).await {
                    Err(error) if error.to_string().contains("the guest has no") => 0,
                    read => String::from_utf8(read?).unwrap().parse().unwrap(),
                };
                let possible = known().file.since(began);
                assert!(possible.contains(&content), "call {began} read {content}: {possible:?}");
            }
            Call::Write => {
                known().file.begin(began, vec![began]);
                sandbox.files(None).write(FILE, began.to_string()).await?;
                let now = self.note("  it is written");
                known().file.acknowledge(began, now);
            }
            Call::Run | Call::Start { .. } => {
                let seconds = if let Call::Start { seconds } = call { seconds } else { 0 };
                let line = format!("echo {began}; sleep {seconds}; exit 7");
                let background = matches!(call, Call::Start { .. });
                let new = NewCommand { background, ..NewCommand::shell(line) };
                let id = sandbox.start(new).await?.id().clone();
                known().commands.push((id, began));
            }
            Call::Request => {
                sandbox.state()?;
                let hosts = known().host.since(0);
                for host in hosts.into_iter().rev().take(2) {
                    self.request(index, host).await;
                }
            }
            Call::Update { ttl_seconds } => {
                known().label.begin(began, vec![began]);
                known().expiry.begin(began, vec![Time::after_seconds(ttl_seconds)]);
                let (labels, ttl_seconds) = (Some(Some(labels(began))), Some(Some(ttl_seconds)));
                let update = SandboxUpdate { labels, ttl_seconds, ..SandboxUpdate::default() };
                sandbox.update(update).await?;
                let now = self.note("  it is updated");
                known().label.acknowledge(began, now);
                known().expiry.acknowledge(began, now);
            }
            Call::SetPolicy { host } => {
                known().host.begin(began, vec![host]);
                sandbox.set_policy(policy(host)).await?;
                let now = self.note("  its policy is set");
                known().host.acknowledge(began, now);
            }
            Call::Taint => {
                known().may_be_tainted = true;
                assert!(sandbox.taint("a test".into()).await?.tainted);
                let now = self.note("  it is tainted");
                known().tainted_at.get_or_insert(now);
            }
            Call::Pause => assert_ne!(sandbox.pause().await?.state, SandboxState::Running),
            Call::Resume => assert_eq!(sandbox.resume().await?.state, SandboxState::Running),
            Call::Suspend => assert_eq!(sandbox.suspend().await?.state, SandboxState::Suspended),
            Call::Boot => {
                known().may_lose_commands = true;
                assert_eq!(sandbox.resume_disk_only().await?.state, SandboxState::Running);
            }
            Call::Snapshot { kind, whole } => {
                let id =
                    sandbox.snapshot(NewSnapshot { kind, whole, ..Default::default() }).await?.id;
                let saved =
                    Saved { id, inherited: known().inherited(began), may_be_deleted: false };
                self.model.borrow_mut().snapshots.push(saved);
            }
            Call::Rollback { snapshot } => {
                let Saved { id, inherited, .. } = self.model.borrow().snapshots[snapshot].clone();
                known().file.begin(began, inherited.file);
                known().may_lose_commands = true;
                known().may_be_tainted |= inherited.may_be_tainted;
                sandbox.rollback(&id).await?;
                let now = self.note("  it is rolled back");
                known().file.acknowledge(began, now);
                if inherited.is_tainted {
                    known().tainted_at.get_or_insert(now);
                }
            }
            Call::Fork { count, ttl_seconds } => {
                let (count, expiry) = (Some(count), Time::after_seconds(ttl_seconds));
                let (ttl_seconds, labels) = (Some(ttl_seconds), labels(began));
                let fork = Fork { count, ttl_seconds, labels, ..Fork::default() };
                for fork in sandbox.fork(fork).await? {
                    let from = known().inherited(began);
                    let host = known().host.since(began);
                    self.add(Known::new(fork.id().clone(), from, began, host, expiry));
                }
            }
            Call::Delete => {
                known().may_be_deleted = true;
                sandbox.delete().await?;
                let now = self.note("  it is deleted");
                known().deleted_at = Some(now);
            }
        }
        Ok(())
    }

    async fn check_info(&self, sandbox: &Sandbox, index: usize, began: Tick) -> Result<()> {
        let budget = self.known(index).budget;
        let sent = self.model.borrow().sent[budget];
        let info = sandbox.info().await?;
        let may_fail = self.known(index).may_fail || self.model.borrow().may_any_fail;
        assert!(may_fail || info.state != SandboxState::Failed, "it failed for no cause: {info:?}");
        let known = self.known(index);
        assert!(known.label.since(began).contains(&info.labels["call"].parse().unwrap()));
        assert!(info.tainted || !known.is_tainted(began), "its taint has gone");
        assert!(known.may_be_tainted || !info.tainted, "it is tainted for no cause");
        assert!(info.spent.requests >= sent, "{sent} requests were sent: {:?}", info.spent);
        Ok(())
    }

    /// Has the guest make a request, and says whether it was sent.
    pub async fn request(&self, index: usize, host: usize) -> bool {
        let (began, id) =
            (self.note(format!("#{index} asks for {host}")), self.known(index).id.clone());
        if !self.machines.request(&id, &format!("{host}.example.test")).await {
            return false;
        }
        self.note(format!("  {began} is sent"));
        let model = &mut *self.model.borrow_mut();
        let known = &mut model.sandboxes[index];
        assert!(known.host.since(began).contains(&host), "request {began} passed an old policy");
        assert!(!known.is_tainted(began), "request {began} passed a taint");
        known.traced += 1;
        model.sent[known.budget] += 1;
        assert!(model.sent[known.budget] <= BUDGET, "request {began} is over the budget");
        true
    }

    /// Creates a sandbox under an idempotency key. The daemon stores no answer for it, as if it had
    /// died just before, so only what the create's own transaction stores can keep it from repeating.
    pub async fn create(&self, creation: Creation) {
        let Creation { began, snapshot, disk_only, ttl_seconds, expiry } = creation;
        let saved = snapshot.map(|index| self.model.borrow().snapshots[index].clone());
        let new = NewSandbox {
            snapshot: saved.as_ref().map(|saved| saved.id.to_string()),
            disk_only: disk_only && saved.is_some(),
            labels: labels(began),
            policy: Some(policy(0)),
            ttl_seconds: Some(ttl_seconds),
            idle_seconds: (began % 3 == 0).then_some(5),
            ..NewSandbox::default()
        };
        let attempt = self.caisson.attempt(began.to_string(), String::new()).await;
        let Attempt::First(attempt) = attempt.unwrap() else { panic!("no answer was stored") };
        let made = attempt.caisson.create(new).await;
        self.note(format!("  {began} gives {:?}", made.as_ref().map(Sandbox::id)));
        let mut model = self.model.borrow_mut();
        model.unanswered.retain(|other| other.began != began);
        let id = match made {
            Ok(made) => made.id().clone(),
            Err(error) => {
                let is_deleted = snapshot.is_some_and(|it| model.snapshots[it].may_be_deleted);
                let is_explained = match error.code() {
                    Code::NotFound => is_deleted || expiry <= Time::now(),
                    Code::Conflict => is_deleted,
                    code => model.excused.contains(&code),
                };
                return assert!(is_explained, "nothing explains {error:?}");
            }
        };
        let from = saved.map(|saved| saved.inherited).unwrap_or_else(|| {
            model.sent.push(0);
            let budget = model.sent.len() - 1;
            Inherited { file: vec![0], is_tainted: false, may_be_tainted: false, budget }
        });
        drop(model);
        self.add(Known::new(id, from, began, vec![0], expiry));
        let is_its = |sandbox: &&Sandbox| {
            sandbox.e2b_status().is_ok_and(|status| status.info.labels == labels(began))
        };
        let count = self.caisson.all_sandboxes().iter().filter(is_its).count();
        assert!(count <= 1, "create {began} made {count} sandboxes");
    }

    pub async fn delete_snapshot(&self, index: usize) {
        self.note(format!("snapshot {index} is deleted"));
        let Saved { id, may_be_deleted, .. } = self.model.borrow().snapshots[index].clone();
        self.model.borrow_mut().snapshots[index].may_be_deleted = true;
        if let Err(error) = async { self.caisson.snapshot(&id).await?.delete().await }.await {
            assert!(may_be_deleted && error.code() == Code::NotFound, "{error:?}");
        }
    }

    pub fn note(&self, what: impl std::fmt::Display) -> Tick {
        self.model.borrow_mut().note(what)
    }

    pub fn known(&self, index: usize) -> RefMut<'_, Known> {
        RefMut::map(self.model.borrow_mut(), |model| &mut model.sandboxes[index])
    }

    fn add(&self, known: Known) {
        let index = self.model.borrow().sandboxes.len();
        self.note(format!("  #{index} is {}", known.id));
        self.model.borrow_mut().sandboxes.push(known);
    }

    fn may_fail(&self, index: usize) -> bool {
        self.known(index).may_fail || self.model.borrow().may_any_fail
    }
}

fn labels(call: Tick) -> std::collections::BTreeMap<String, String> {
    [("call".into(), call.to_string())].into()
}

fn policy(host: usize) -> PolicySpec {
    let allow = [format!("{host}.example.test")];
    serde_json::from_value(json!({ "allow": allow, "budget": { "requests": BUDGET } })).unwrap()
}
