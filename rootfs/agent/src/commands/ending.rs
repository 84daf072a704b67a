//! The time between the death of a command's own process and the end of its output.
//!
//! A child may still hold the pipes: a `tee` that has the last lines, or a server that will never
//! close them. So the end waits while such children work, and only briefly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::WaitStatus;

use super::cgroup::Cgroup;
use super::command::{Command, State};

/// How often the children are polled. Polls are counted, as time also passes during a freeze.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);
const MAX_IDLE_POLLS: u32 = 10;
const MAX_POLLS: u32 = 200;

pub struct Ending {
    pub command: Arc<Command>,
    pub status: WaitStatus,
    last_poll: Instant,
    polls: u32,
    idle_polls: u32,
}

impl Ending {
    pub fn new(command: Arc<Command>, status: WaitStatus) -> Self {
        Self { command, status, last_poll: Instant::now(), polls: 0, idle_polls: 0 }
    }

    /// Whether children are still worth waiting for.
    pub fn awaits_output(&mut self, state: &State, cgroup: &Cgroup) -> bool {
        if !state.outputs.iter().any(|output| output.has_writer()) {
            return false;
        }
        let passed = self.last_poll.elapsed();
        if passed >= POLL_INTERVAL {
            self.last_poll = Instant::now();
            if !cgroup.is_frozen() {
                // Busy children can keep the agent from looking on time.
                let late = u32::try_from(passed.as_nanos() / POLL_INTERVAL.as_nanos());
                self.polls += late.unwrap_or(u32::MAX).min(MAX_IDLE_POLLS);
                let busy = state.outputs.iter().any(|it| it.has_unread()) || cgroup.is_busy();
                self.idle_polls = if busy { 0 } else { self.idle_polls + 1 };
            }
        }
        self.polls < MAX_POLLS && self.idle_polls < MAX_IDLE_POLLS
    }
}
