//! The time between the death of a command's own process and the end of its output.
//!
//! A child may still hold the pipes: a `tee` that has the last lines, or a server that will never
//! close them. So the end waits while such children work, and only briefly.

use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::WaitStatus;

use super::cgroup::Cgroup;
use super::command::{Command, State};

/// How often the children are looked at. Looks are counted, as time also passes during a freeze.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(10);
const MAX_IDLE_LOOKS: u32 = 10;
const MAX_LOOKS: u32 = 200;

pub struct Ending {
    pub command: Arc<Command>,
    pub status: WaitStatus,
    last_look: Instant,
    looks: u32,
    idle_looks: u32,
}

impl Ending {
    pub fn new(command: Arc<Command>, status: WaitStatus) -> Self {
        Self { command, status, last_look: Instant::now(), looks: 0, idle_looks: 0 }
    }

    /// Whether children are still worth waiting for.
    pub fn awaits_output(&mut self, state: &State, cgroup: &Cgroup) -> bool {
        if !state.outputs.iter().any(|output| output.has_writer()) {
            return false;
        }
        let passed = self.last_look.elapsed();
        if passed >= LOOK_INTERVAL {
            self.last_look = Instant::now();
            if !cgroup.is_frozen() {
                // Busy children can keep the agent from looking on time.
                let late = u32::try_from(passed.as_nanos() / LOOK_INTERVAL.as_nanos());
                self.looks += late.unwrap_or(u32::MAX).min(MAX_IDLE_LOOKS);
                let busy = state.outputs.iter().any(|it| it.has_unread()) || cgroup.is_busy();
                self.idle_looks = if busy { 0 } else { self.idle_looks + 1 };
            }
        }
        self.looks < MAX_LOOKS && self.idle_looks < MAX_IDLE_LOOKS
    }
}
