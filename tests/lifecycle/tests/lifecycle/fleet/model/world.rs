//! The hosts, what is known of each sandbox, and what must hold at every moment.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::panic::resume_unwind;
use std::rc::Rc;

use caisson_lifecycle_tests::{Api, Fleet, Member};
use caisson_model::Time;
use fastrand::Rng;
use serde_json::{Value, json};
use tokio::task::{JoinHandle, spawn_local};

use crate::fleet::text;
use crate::seeds::History;

/// The most sandboxes, and the most snapshots, that the key may have.
pub const QUOTA: usize = 4;
/// The requests that a sandbox and all that descends from it may send.
pub const BUDGET: u64 = 6;

pub struct World {
    pub fleet: Rc<Fleet>,
    pub random: RefCell<Rng>,
    /// The hosts that clients call.
    pub hosts: RefCell<Vec<Rc<Member>>>,
    pub sandboxes: RefCell<Vec<Rc<Known>>>,
    /// Those that were acknowledged, and not deleted since.
    pub snapshots: RefCell<Vec<Saved>>,
    /// Something has happened that explains a 503.
    pub may_be_unavailable: Cell<bool>,
    /// Some host may have lost its lease.
    pub may_lose_host: Cell<bool>,
    /// A call may have been carried out with no answer.
    pub may_be_unanswered: Cell<bool>,
    pub tasks: RefCell<Vec<JoinHandle<()>>>,
    /// The objects of the default image.
    pub objects: Vec<String>,
    pub catalog: rusqlite::Connection,
    token: String,
    history: History,
}

/// What a copy takes from its sandbox.
#[derive(Debug, Clone, Default)]
pub struct State {
    /// Its one file holds one of these. 0 stands for none.
    pub file: BTreeSet<usize>,
    pub is_tainted: bool,
    /// The requests sent under its budget.
    pub sent: Rc<Cell<u64>>,
}

#[derive(Debug, Clone)]
pub struct Saved {
    pub id: String,
    pub state: State,
}

/// A sandbox whose create was acknowledged.
#[derive(Default)]
pub struct Known {
    pub id: String,
    pub state: RefCell<State>,
    /// All that its file may have held since its last acknowledged suspend or rollback.
    pub since_saved: RefCell<BTreeSet<usize>>,
    /// What calls that failed may yet write.
    pub unsure: RefCell<BTreeSet<usize>>,
    /// Its `rolled_back_to`, when that was last read.
    pub rolled_back_to: RefCell<Value>,
    /// Its suspend was acknowledged, and nothing has been asked of it since.
    pub is_asleep: Cell<bool>,
    /// It is a fork, which waits for no upload, and has not been suspended.
    pub may_be_unsaved: Cell<bool>,
    pub expires_at: Option<Time>,
    pub may_be_deleted: Cell<bool>,
    pub may_lose_commands: Cell<bool>,
    pub is_busy: Cell<bool>,
}

impl World {
    pub async fn start(fleet: Rc<Fleet>, random: Rng, history: History) -> Rc<Self> {
        fleet.config.borrow_mut().limits.retention_seconds = 1;
        let (objects, hosts) = (fleet.objects().await, crate::fleet::three(&fleet).await);
        let key = json!({ "quota": { "sandboxes": QUOTA, "snapshots": QUOTA } });
        let token = text(&hosts[0].api().post("/v1/keys", key).await.json(201)["token"]);
        Rc::new(Self {
            catalog: rusqlite::Connection::open(fleet.catalog()).unwrap(),
            random: random.into(),
            hosts: Vec::from(hosts).into(),
            sandboxes: RefCell::default(),
            snapshots: RefCell::default(),
            may_be_unavailable: false.into(),
            may_lose_host: false.into(),
            may_be_unanswered: false.into(),
            tasks: RefCell::default(),
            fleet,
            objects,
            token,
            history,
        })
    }

    /// Starts each host's daemon again, after all were killed at once.
    pub async fn restart(self: &Rc<Self>) -> Rc<Self> {
        self.note("every daemon was killed, and starts again");
        self.may_be_unavailable.set(true);
        self.may_be_unanswered.set(true);
        self.tasks.borrow_mut().clear();
        self.sandboxes.borrow().iter().for_each(|known| known.is_busy.set(false));
        let mut hosts = self.hosts.take();
        // One that was being stopped or replaced stays away.
        self.may_lose_host.set(self.may_lose_host.get() || hosts.len() < 3);
        hosts.extend((hosts.len()..3).map(|_| self.fleet.add(&format!("n{}", self.note("new")))));
        for host in &hosts {
            host.mend();
            self.fleet.open(host).await.unwrap();
        }
        for host in &hosts {
            host.caisson().prepare().await.unwrap();
        }
        self.hosts.replace(hosts);
        self.clone()
    }

    /// Adds to the history, and gives a number that no other line has.
    pub fn note(&self, what: impl std::fmt::Display) -> usize {
        let mut history = self.history.borrow_mut();
        let line = history.len() + 1;
        history.push(format!("{line:4} {} {what}", &Time::now().to_string()[11..23]));
        line
    }

    pub fn spawn(&self, work: impl Future<Output = ()> + 'static) {
        self.tasks.borrow_mut().push(spawn_local(work));
    }

    /// Waits for the tasks that have ended, or for `all`, and passes a failure on.
    pub async fn join(&self, all: bool) {
        loop {
            let next = self.tasks.borrow_mut().extract_if(.., |it| all || it.is_finished()).next();
            let Some(task) = next else { return };
            task.await.unwrap_or_else(|error| resume_unwind(error.into_panic()));
        }
    }

    pub fn choose<T: Clone>(&self, among: &[T]) -> Option<T> {
        self.random.borrow_mut().choice(among).cloned()
    }

    /// The key's client of any host, and that host's name.
    pub fn api(&self) -> (Api, String) {
        let host = self.choose(&self.hosts.borrow()).unwrap();
        (host.api().with("authorization", format!("Bearer {}", self.token)), host.name.clone())
    }

    pub fn count(&self, rows: &str) -> usize {
        let mut query =
            self.catalog.prepare_cached(&format!("SELECT count(*) FROM {rows}")).unwrap();
        query.query_row([], |row| row.get::<_, u32>(0)).unwrap() as usize
    }

    pub fn check_always(&self) {
        for known in self.sandboxes.borrow().iter() {
            let hosts: Vec<_> =
                self.fleet.running(&known.id).iter().map(|it| it.name.clone()).collect();
            assert!(hosts.len() <= 1, "{} runs twice, on {hosts:?}", known.id);
        }
    }

    pub fn check_quota(&self) {
        let held = ["sandboxes WHERE deleted_ms IS NULL", "snapshots"].map(|rows| self.count(rows));
        assert!(held.iter().all(|&count| count <= QUOTA), "the quota is overrun: {held:?}");
    }
}

impl Known {
    pub fn new(id: String, state: State, expires_at: Option<Time>) -> Rc<Self> {
        let since_saved = state.file.clone().into();
        Rc::new(Self { id, state: state.into(), since_saved, expires_at, ..Self::default() })
    }

    pub fn may_be_gone(&self) -> bool {
        self.may_be_deleted.get() || self.expires_at.is_some_and(|end| end <= Time::now())
    }

    /// A call that may make its file hold one of these has begun.
    pub fn may_write(&self, values: &BTreeSet<usize>) {
        self.unsure.borrow_mut().extend(values);
        self.since_saved.borrow_mut().extend(values);
    }

    /// What it may hold now, with what a lost host may have turned it back to, if that `may_rewind`.
    pub fn possible(&self, may_rewind: bool) -> State {
        let mut state = self.state.borrow().clone();
        state.file.extend(&*self.unsure.borrow());
        state.file.extend(self.since_saved.borrow().iter().filter(|_| may_rewind));
        state
    }
}
