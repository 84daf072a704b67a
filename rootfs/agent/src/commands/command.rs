//! The record of one command, and what can be done to it while it runs.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};
use std::time::Duration;

use caisson_agent_protocol::{Exit, Failure, TerminalSize};
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::process::Pid;

use super::cgroup::Cgroup;
use super::drain::Drain;
use super::mark::Mark;
use super::output::Output;
use super::stdio::{self, AgentEnds};
use crate::fault::{Fault, Result};
use crate::link::Socket;
use crate::lock::Lock;

/// Ctrl-D, which is how a terminal's input ends.
const END_OF_TRANSMISSION: u8 = 4;
const HIGHEST_SIGNAL: i32 = 64;

pub struct Command {
    pub(super) id: String,
    /// Zero before its process exists, and after it is reaped.
    pub(super) live_pid: AtomicI32,
    pub(super) mark: Mark,
    /// Readable once `State::exit` is set.
    pub(super) ended: OwnedFd,
    /// See `Limits::output`.
    pub(super) output_limit: usize,
    pub(super) state: Lock<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// The id that its process had, once that is reaped.
    pub reaped_pid: i32,
    pub outputs: [Output; 2],
    pub input: Option<Arc<OwnedFd>>,
    pub input_taken: u64,
    pub terminal: Option<Arc<OwnedFd>>,
    /// Its own until it has ended.
    pub cgroup: Option<Arc<Cgroup>>,
    /// When its time runs out, on the monotonic clock.
    pub deadline: Option<Duration>,
    pub timed_out: bool,
    pub exit: Option<Exit>,
    pub follower: Option<Arc<Socket>>,
    /// The daemon wants neither its output nor its end.
    pub abandoned: bool,
}

impl Command {
    pub(super) fn new(id: String, ends: AgentEnds, output_limit: usize) -> Result<Self> {
        let AgentEnds { input, outputs, terminal } = ends;
        let state =
            State { outputs: outputs.map(Output::new), input, terminal, ..State::default() };
        let ended = eventfd(0, EventfdFlags::CLOEXEC)?;
        let (live_pid, mark) = (AtomicI32::new(0), Mark::unique());
        Ok(Self { id, live_pid, mark, ended, output_limit, state: Lock::new(state) })
    }

    pub(super) fn pid(&self) -> u32 {
        let state = self.state.lock();
        self.live_pid.load(SeqCst).max(state.reaped_pid).cast_unsigned()
    }

    /// Signals its process group. A command that has just ended needs no signal.
    pub fn signal(&self, signal: i32) -> Result {
        if !(1..=HIGHEST_SIGNAL).contains(&signal) {
            return Err(Fault::invalid(format!("there is no signal {signal}")));
        }
        let state = self.state.lock();
        match (&state.cgroup, self.live_pid.load(SeqCst)) {
            (Some(cgroup), _) if signal == libc::SIGKILL => return self.kill(cgroup),
            // SAFETY: `kill` takes plain numbers. rustix has no safe form for real-time signals.
            (_, pid @ 2..) => drop(unsafe { libc::kill(-pid, signal) }),
            _ => {}
        }
        Ok(())
    }

    /// Kills its processes, those that left its cgroup too. The caller holds `state`.
    pub(super) fn kill(&self, cgroup: &Cgroup) -> Result {
        let killed = cgroup.kill();
        self.mark.kill(Pid::from_raw(self.live_pid.load(SeqCst)));
        // A cgroup that was left empty may have been removed.
        killed.or_else(|fault| if cgroup.is_populated() { Err(fault) } else { Ok(()) })
    }

    pub fn resize(&self, size: TerminalSize) -> Result {
        match &*self.state.lock() {
            State { terminal: Some(terminal), .. } => stdio::resize(terminal, size),
            State { exit: Some(_), .. } => Ok(()),
            _ => Err(Fault::invalid("the command has no terminal")),
        }
    }

    /// Gives it the input that starts at `offset`. Waits for it to read, unless `asker` hangs up.
    pub fn feed(&self, offset: u64, bytes: &[u8], close: bool, asker: &Socket) -> Result {
        while let Some(full) = self.offer(offset, bytes, close)? {
            let mut waits = [
                PollFd::new(&full, PollFlags::OUT),
                PollFd::new(&self.ended, PollFlags::IN),
                PollFd::new(asker, PollFlags::RDHUP),
            ];
            let _ = poll(&mut waits, None);
            // A terminal that nobody holds open stays full.
            if !waits[2].revents().is_empty() || waits[0].revents().contains(PollFlags::HUP) {
                return Err(input_closed());
            }
        }
        Ok(())
    }

    /// Writes what fits, and returns the input if it must be waited for.
    fn offer(&self, offset: u64, bytes: &[u8], close: bool) -> Result<Option<Arc<OwnedFd>>> {
        if offset.checked_add(bytes.len() as u64).is_none() {
            return Err(Fault::invalid("the input's offset is too large"));
        }
        let mut state = self.state.lock();
        // A restarted daemon does not know how much was taken, and goes on from far beyond it.
        state.input_taken = state.input_taken.max(offset);
        loop {
            let skip = state.input_taken - offset;
            let rest = usize::try_from(skip).ok().and_then(|skip| bytes.get(skip..));
            let (rest, ending) = match rest.unwrap_or_default() {
                [] if close && state.terminal.is_some() && state.input.is_some() => {
                    (&[END_OF_TRANSMISSION][..], true)
                }
                [] => break,
                rest => (rest, false),
            };
            let input = state.input.clone().ok_or_else(input_closed)?;
            match rustix::io::write(&input, rest) {
                Ok(_) if ending => break,
                Ok(count) => state.input_taken += count as u64,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(Some(input)),
                Err(_) => return Err(input_closed()),
            }
        }
        if close {
            state.input = None;
        }
        Ok(None)
    }

    pub fn acknowledge(&self, offsets: [u64; 2]) {
        for (output, offset) in self.state.lock().outputs.iter_mut().zip(offsets) {
            output.acknowledge(offset);
        }
    }

    /// Records its end, after the last of its output. What its children write later is discarded.
    pub(super) fn end(&self, exit: Exit, drain: &Drain) {
        let mut state = self.state.lock();
        for output in &mut state.outputs {
            output.pull_rest();
            output.take_source().into_iter().for_each(|source| drain.add(source));
        }
        (state.input, state.terminal, state.exit) = (None, None, Some(exit));
        drop(state);
        let _ = rustix::io::write(&self.ended, &1u64.to_ne_bytes());
    }

    /// Discards its output from now on, and says whether it has ended.
    pub(super) fn abandon(&self, drain: &Drain) -> bool {
        let mut state = self.state.lock();
        state.abandoned = true;
        state.replace_follower(None);
        for mut output in std::mem::take(&mut state.outputs) {
            output.take_source().into_iter().for_each(|source| drain.add(source));
        }
        state.exit.is_some()
    }
}

impl State {
    /// Closes the present follower's connection, which wakes its thread wherever it waits.
    pub fn replace_follower(&mut self, new: Option<Arc<Socket>>) {
        if let Some(old) = std::mem::replace(&mut self.follower, new) {
            let _ = old.shutdown(Shutdown::Both);
        }
    }
}

fn input_closed() -> Fault {
    Fault::new(Failure::Refused, "the command's input is closed")
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    fn fed() -> (Command, std::io::PipeReader, (Socket, Socket)) {
        let (reader, writer) = std::io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&writer, true).unwrap();
        let input = Some(Arc::new(writer.into()));
        let ends = AgentEnds { input, outputs: [None, None], terminal: None };
        (Command::new("a".into(), ends, 0).unwrap(), reader, Socket::pair().unwrap())
    }

    #[test]
    fn input_that_is_sent_again_arrives_once_and_a_gap_is_skipped() {
        let (command, mut reader, (asker, _daemon)) = fed();
        command.feed(0, b"abc", false, &asker).unwrap();
        command.feed(1, b"bcd", false, &asker).unwrap();
        command.feed(90, b"e", true, &asker).unwrap();
        command.feed(90, b"e", true, &asker).unwrap();
        assert_eq!(command.feed(91, b"f", false, &asker).unwrap_err().kind, Failure::Refused);
        let mut received = String::new();
        reader.read_to_string(&mut received).unwrap();
        assert_eq!(received, "abcde");
    }

    #[test]
    fn input_that_is_never_read_stops_waiting_when_the_daemon_hangs_up() {
        let (command, _reader, (asker, daemon)) = fed();
        drop(daemon);
        let refused = command.feed(0, &vec![0; 4 << 20], false, &asker).unwrap_err();
        assert_eq!(refused.kind, Failure::Refused);
    }
}
