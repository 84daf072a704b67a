//! The guest's commands. Each is a process in a session and a cgroup of its own, and a record that
//! outlives connections.
//!
//! Locks are taken in this order: the table, a command's state, the hierarchy's or the drain's.
//! None is held while anything waits for a command or for the daemon.

mod cgroup;
mod command;
mod drain;
mod ending;
mod follow;
mod freezer;
mod hierarchy;
mod leftovers;
mod limits;
mod login;
mod mark;
mod monitor;
mod output;
mod program;
mod spawn;
mod stdio;
mod tag;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use caisson_agent_protocol::{Exit, Failure, Start};
use rustix::time::{TimerfdClockId, TimerfdFlags, timerfd_create};

pub use self::command::Command;
use self::drain::Drain;
use self::freezer::Freezer;
use self::hierarchy::Hierarchy;
use self::leftovers::Leftovers;
pub use self::limits::Limits;
use self::limits::MAX_COMMANDS;
use self::program::Program;
use crate::fault::{About, Fault, Result};
use crate::lock::Lock;
use crate::users::User;
use crate::{browsers, files};

pub struct Commands {
    table: Lock<BTreeMap<String, Arc<Command>>>,
    limits: Limits,
    hierarchy: Hierarchy,
    freezer: Freezer,
    drain: Drain,
    leftovers: Leftovers,
    child_exits: OwnedFd,
    /// Set for the earliest deadline.
    timer: OwnedFd,
}

impl Commands {
    /// Call it before any thread is made.
    pub fn new(limits: Limits) -> Result<Self> {
        Ok(Self {
            table: Lock::default(),
            limits,
            hierarchy: Hierarchy::new(limits)?,
            freezer: Freezer::new()?,
            drain: Drain::new()?,
            leftovers: Leftovers::default(),
            child_exits: monitor::child_exits()?,
            timer: timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?,
        })
    }

    /// Starts a command, unless its id is known, and returns its pid. Waits while frozen.
    pub fn start(&self, start: Start) -> Result<u32> {
        if let Some(known) = self.table.lock().get(&start.id) {
            return Ok(known.pid());
        }
        let user = User::find(start.user.as_deref())?;
        for (path, content) in &start.files {
            files::write_if_different(&files::absolute(path)?, content.as_bytes())?;
        }
        browsers::set_up_home(&user);
        let program = Program::new(&start, &user)?;
        let (ours, theirs) = match start.terminal {
            Some(size) => stdio::terminal(size, &user).about("cannot open a terminal")?,
            None => stdio::pipes(start.stdin, &user).about("cannot make pipes")?,
        };
        let command = Arc::new(Command::new(start.id, ours, self.limits.output)?);

        let mut table = self.table.lock();
        if let Some(known) = table.get(&command.id) {
            return Ok(known.pid());
        }
        if table.len() >= MAX_COMMANDS {
            let message = format!("the guest already has {MAX_COMMANDS} commands; end some");
            return Err(Fault::new(Failure::Exhausted, message));
        }
        let cgroup = self.hierarchy.acquire(start.tag)?;
        command.state.lock().cgroup = Some(cgroup.clone());
        table.insert(command.id.clone(), command.clone());
        drop(table);

        let spawned = spawn::spawn(&program, &theirs, &user, cgroup.folder(), &command);
        drop(theirs);
        if spawned.is_err() {
            command.state.lock().cgroup = None;
            self.hierarchy.release(&cgroup, false);
            command.end(Exit { code: spawn::NOT_RUNNABLE, ..Exit::default() }, &self.drain);
            self.remove(&command);
        }
        spawned.about("the guest has no room for another process; end some")?;
        if let Some(timeout) = start.timeout_ms {
            self.set_deadline(&command, Duration::from_millis(timeout));
        }
        Ok(command.pid())
    }

    pub fn find(&self, id: &str) -> Result<Arc<Command>> {
        let command = self.table.lock().get(id).cloned();
        command
            .filter(|command| !command.state.lock().abandoned)
            .ok_or_else(|| Fault::new(Failure::NotFound, format!("the guest has no command {id}")))
    }

    /// SIGKILL also reaches what a command has left after its end.
    pub fn signal(&self, id: &str, signal: i32) -> Result {
        let sent = self.find(id).and_then(|command| command.signal(signal));
        if signal != libc::SIGKILL {
            return sent;
        }
        self.leftovers.kill(id);
        sent.or_else(|fault| if fault.kind == Failure::NotFound { Ok(()) } else { Err(fault) })
    }

    /// Lets a command run on with its output discarded, and drops its record when it has ended.
    pub fn abandon(&self, command: &Arc<Command>) {
        if command.abandon(&self.drain) {
            self.remove(command);
        }
    }

    /// Abandons every other command.
    pub fn keep_only(&self, ids: &[String]) {
        let table = self.table.lock();
        let others: Vec<_> = table.values().filter(|it| !ids.contains(&it.id)).cloned().collect();
        drop(table);
        others.iter().for_each(|command| self.abandon(command));
    }

    pub fn freeze(&self) -> Result {
        self.freezer.freeze().about("cannot freeze the commands")
    }

    pub fn thaw(&self) -> Result {
        self.freezer.thaw();
        Ok(())
    }

    fn set_deadline(&self, command: &Command, timeout: Duration) {
        let mut state = command.state.lock();
        if state.reaped_pid == 0 {
            state.deadline = monitor::monotonic_now().checked_add(timeout);
            drop(state);
            self.enforce_deadlines();
        }
    }

    fn remove(&self, command: &Arc<Command>) {
        let mut table = self.table.lock();
        if table.get(&command.id).is_some_and(|known| Arc::ptr_eq(known, command)) {
            table.remove(&command.id);
        }
    }
}
