//! What must be true of the daemon, given the calls and their answers so far.

use caisson_model::{Code, CommandId, Error, SandboxId, SnapshotId, Time};

use super::register::{Register, Tick};
use crate::seeds::History;

/// The requests that a sandbox and all that descends from it may send.
pub const BUDGET: u64 = 20;

#[derive(Debug, Default)]
pub struct Model {
    /// What has happened. A line's position is its tick.
    pub history: History,
    pub sandboxes: Vec<Known>,
    pub snapshots: Vec<Saved>,
    /// For each budget, the requests that were sent.
    pub sent: Vec<u64>,
    /// The creates that have had no answer, which a client would repeat.
    pub unanswered: Vec<Creation>,
    /// Errors that something which the test did to the whole host can explain.
    pub excused: Vec<Code>,
    /// A daemon died while it waited for a guest that hangs, whose sandbox the model cannot name.
    pub may_any_fail: bool,
}

/// A sandbox whose create was acknowledged.
#[derive(Debug)]
pub struct Known {
    pub id: SandboxId,
    /// The content of its one file. 0 stands for none.
    pub file: Register<Tick>,
    pub label: Register<Tick>,
    /// The number of the one host that its policy allows.
    pub host: Register<usize>,
    /// When its TTL ends, at the earliest.
    pub expiry: Register<Time>,
    /// When a call was acknowledged that tainted it.
    pub tainted_at: Option<Tick>,
    pub may_be_tainted: bool,
    pub may_be_deleted: bool,
    pub deleted_at: Option<Tick>,
    /// The index of its budget.
    pub budget: usize,
    /// The requests that its trace must show.
    pub traced: u64,
    /// Its background commands, each with the number that it prints.
    pub commands: Vec<(CommandId, Tick)>,
    pub may_lose_commands: bool,
    /// The test has broken its guest.
    pub may_fail: bool,
    /// The test has killed its VMM.
    pub may_lose_disk: bool,
}

/// What a snapshot or a fork takes from its sandbox.
#[derive(Debug, Clone)]
pub struct Inherited {
    pub file: Vec<Tick>,
    pub is_tainted: bool,
    pub may_be_tainted: bool,
    pub budget: usize,
}

#[derive(Debug, Clone)]
pub struct Saved {
    pub id: SnapshotId,
    pub inherited: Inherited,
    pub may_be_deleted: bool,
}

/// A create, with all that is needed to repeat it.
#[derive(Debug, Clone)]
pub struct Creation {
    pub began: Tick,
    pub snapshot: Option<usize>,
    pub disk_only: bool,
    pub ttl_seconds: u64,
    pub expiry: Time,
}

impl Model {
    /// Adds to the history, and gives the tick.
    pub fn note(&mut self, what: impl std::fmt::Display) -> Tick {
        // The first two ticks stand for what a sandbox is made with.
        let tick = self.history.borrow().len() + 2;
        self.history
            .borrow_mut()
            .push(format!("{tick:4} {} {what}", &Time::now().to_string()[11..23]));
        tick
    }

    pub fn excuse(&mut self, code: Code) {
        self.excused.push(code);
    }

    /// Checks that something which the test did explains the error of a call on a sandbox.
    pub fn explain(&self, sandbox: usize, began: Tick, error: &Error) {
        let known = &self.sandboxes[sandbox];
        let is_explained = match error.code() {
            Code::NotFound => known.may_be_gone(began),
            Code::SandboxFailed if known.may_fail => true,
            code => self.excused.contains(&code),
        };
        assert!(is_explained, "nothing explains the error of call {began}: {error:?}");
    }

    pub fn after_restart(&mut self) {
        let now = self.note("a daemon starts");
        for known in &mut self.sandboxes {
            known.file.end_all(now);
            known.label.end_all(now);
            known.host.end_all(now);
            known.expiry.end_all(now);
        }
    }
}

impl Known {
    pub fn new(id: SandboxId, from: Inherited, label: Tick, host: Vec<usize>, end: Time) -> Self {
        Self {
            id,
            file: Register::new(from.file),
            label: Register::new(vec![label]),
            host: Register::new(host),
            expiry: Register::new(vec![end]),
            tainted_at: from.is_tainted.then_some(0),
            may_be_tainted: from.may_be_tainted,
            may_be_deleted: false,
            deleted_at: None,
            budget: from.budget,
            traced: 0,
            commands: Vec::new(),
            may_lose_commands: false,
            may_fail: false,
            may_lose_disk: false,
        }
    }

    /// What a copy has that was made between `began` and now.
    pub fn inherited(&self, began: Tick) -> Inherited {
        Inherited {
            file: self.file.since(began),
            is_tainted: self.is_tainted(began),
            may_be_tainted: self.may_be_tainted,
            budget: self.budget,
        }
    }

    pub fn is_tainted(&self, at: Tick) -> bool {
        self.tainted_at.is_some_and(|tick| tick < at)
    }

    pub fn may_be_gone(&self, began: Tick) -> bool {
        self.may_be_deleted || self.expiry.since(began).iter().any(|&end| end <= Time::now())
    }
}
