//! The main thread: it reaps every process, ends commands, and enforces their time-outs.

use std::io;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use caisson_agent_protocol::Exit;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::WaitOptions;
use rustix::time::{ClockId, Itimerspec, TimerfdTimerFlags, Timespec, clock_gettime};

use super::Commands;
use super::ending::{Ending, POLL_INTERVAL};
use crate::fault::log_failure;
use crate::usage;

impl Commands {
    pub fn monitor(&self) -> ! {
        // Commands whose own process is reaped. Each waits here for the rest, or their output.
        let mut ending: Vec<Ending> = Vec::new();
        let interval = Timespec::try_from(POLL_INTERVAL).unwrap_or_default();
        loop {
            let sources = [
                self.hierarchy.event_fd(),
                self.drain.event_fd(),
                self.timer.as_fd(),
                self.child_exits.as_fd(),
            ];
            let mut waits = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN));
            let _ = poll(&mut waits, (!ending.is_empty()).then_some(&interval));
            let [cgroups, waste, timer, child_exits] = waits.map(|wait| !wait.revents().is_empty());
            if cgroups {
                self.hierarchy.handle_events();
            }
            if waste {
                self.drain.handle_events();
            }
            if child_exits {
                self.reap(&mut ending);
            }
            if timer {
                self.enforce_deadlines();
            }
            ending.retain_mut(|ending| !self.try_finish(ending));
        }
    }

    /// Kills the commands whose time has run out, and sets the timer for the next, or stops it.
    pub(super) fn enforce_deadlines(&self) {
        let (table, now) = (self.table.lock(), monotonic_now());
        let deadlines = table.values().filter_map(|command| {
            let mut state = command.state.lock();
            if state.deadline.take_if(|deadline| *deadline <= now).is_some() {
                state.timed_out = true;
                state.cgroup.as_ref().and_then(|cgroup| log_failure(command.kill(cgroup)));
            }
            state.deadline
        });
        let next = deadlines.min().and_then(|next| Timespec::try_from(next).ok());
        let setting =
            Itimerspec { it_interval: Timespec::default(), it_value: next.unwrap_or_default() };
        let _ = rustix::time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting);
    }

    fn reap(&self, ending: &mut Vec<Ending>) {
        let _ = rustix::io::read(&self.child_exits, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        while let Ok(Some((pid, status))) = rustix::process::wait(WaitOptions::NOHANG) {
            let pid = pid.as_raw_nonzero().get();
            // PID 1 also hears of a child that stops because it asked to be traced.
            if status.stopped() {
                continue;
            }
            let owner =
                self.table.lock().values().find(|it| it.live_pid.load(SeqCst) == pid).cloned();
            let Some(command) = owner else { continue };
            let mut state = command.state.lock();
            state.reaped_pid = command.live_pid.swap(0, SeqCst);
            let had_deadline = state.deadline.take().is_some();
            drop(state);
            if had_deadline {
                self.enforce_deadlines();
            }
            ending.push(Ending::new(command, status));
        }
    }

    /// Ends a command, unless some of its processes are still dying or writing.
    fn try_finish(&self, ending: &mut Ending) -> bool {
        let (command, status) = (&ending.command.clone(), ending.status);
        let mut state = command.state.lock();
        let Some(cgroup) = state.cgroup.clone() else { return true };
        let out_of_processes = cgroup.ran_out_of_processes();
        if out_of_processes && !cgroup.was_killed() {
            log_failure(cgroup.kill());
        }
        if cgroup.was_killed() {
            self.hierarchy.await_emptiness(&cgroup);
            if cgroup.is_populated() {
                return false;
            }
        } else if ending.awaits_output(&state, &cgroup) {
            return false;
        }
        let signal = status.terminating_signal();
        let code = signal.map(|signal| 128 + signal).or(status.exit_status()).unwrap_or(1);
        let exit = Exit {
            code,
            signal,
            timed_out: state.timed_out,
            oom_killed: cgroup.ran_out_of_memory(),
            out_of_processes,
            disk_full: code != 0 && usage::disk_is_full(),
            left_processes: cgroup.is_populated(),
            cpu_us: Some(cgroup.cpu_us()),
            peak_memory_bytes: Some(cgroup.peak_memory_bytes()),
        };
        if exit.left_processes {
            self.leftovers.add(command, &cgroup);
        }
        state.cgroup = None;
        drop(state);
        // Before the end is told, so that the next command finds this cgroup spare.
        self.hierarchy.release(&cgroup, !exit.oom_killed);
        command.end(exit, &self.drain);
        if command.state.lock().abandoned {
            self.remove(command);
        }
        true
    }
}

pub fn monotonic_now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

/// A descriptor that is readable when a child has ended. Call it before any thread is made.
pub fn child_exits() -> io::Result<OwnedFd> {
    // SAFETY: a `sigset_t` of zeros is empty, the calls touch only it, and the descriptor is new.
    unsafe {
        let mut signals = std::mem::zeroed();
        libc::sigaddset(&mut signals, libc::SIGCHLD);
        libc::sigprocmask(libc::SIG_BLOCK, &signals, std::ptr::null_mut());
        match libc::signalfd(-1, &signals, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}
