//! One stream of a command's output: its pipe, and what the daemon has not yet acknowledged.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::limits::MAX_UNACKNOWLEDGED;

/// The most that one read takes: all of an ordinary pipe.
const CHUNK_BYTES: usize = 64 << 10;
/// More than a terminal holds. Unlike a pipe, it does not tell exactly.
const TERMINAL_CAPACITY: u64 = 128 << 10;

/// The bytes held for all commands.
static HELD: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Output {
    /// Does not block. Gone once it has ended, or no longer counts as output.
    source: Option<Arc<OwnedFd>>,
    /// The stream's last bytes, which end at `end`.
    held: VecDeque<u8>,
    end: u64,
    /// Past `end` if the guest was rolled back, and now repeats what the daemon already has.
    acknowledged: u64,
}

impl Output {
    pub fn new(source: Option<Arc<OwnedFd>>) -> Self {
        Self { source, held: VecDeque::new(), end: 0, acknowledged: 0 }
    }

    /// What to wait on for more, unless this stream or all together hold enough.
    pub fn source_if_room(&self, limit_for_all: usize) -> Option<Arc<OwnedFd>> {
        let room = self.held.len() + CHUNK_BYTES <= MAX_UNACKNOWLEDGED
            && HELD.load(Relaxed) < limit_for_all;
        self.source.clone().filter(|_| room || self.held.is_empty())
    }

    /// Reads once, and returns how many bytes came.
    pub fn pull(&mut self) -> usize {
        let Some(source) = &self.source else { return 0 };
        let mut piece = Vec::with_capacity(CHUNK_BYTES);
        match rustix::io::read(source, spare_capacity(&mut piece)) {
            Err(Errno::AGAIN | Errno::INTR) => {}
            // A terminal ends with EIO.
            Ok(0) | Err(_) => self.source = None,
            Ok(_) => self.push(&piece),
        }
        piece.len()
    }

    /// Reads what was written until now, however much more a child goes on to write.
    pub fn pull_rest(&mut self) {
        let Some(source) = &self.source else { return };
        let waiting = rustix::io::ioctl_fionread(source).unwrap_or(0);
        let enough = self.end + waiting.max(TERMINAL_CAPACITY);
        while self.end < enough && self.pull() > 0 {}
    }

    /// Whether some process still holds the other end.
    pub fn has_writer(&self) -> bool {
        self.readiness().is_some_and(|ready| !ready.contains(PollFlags::HUP))
    }

    pub fn has_unread(&self) -> bool {
        self.readiness().is_some_and(|ready| ready.contains(PollFlags::IN))
    }

    fn readiness(&self) -> Option<PollFlags> {
        let mut waits = [PollFd::new(self.source.as_ref()?, PollFlags::IN)];
        poll(&mut waits, Some(&Timespec::default())).ok()?;
        Some(waits[0].revents())
    }

    /// Gives up the source, if anything may still write to it.
    pub fn take_source(&mut self) -> Option<Arc<OwnedFd>> {
        self.source.take()
    }

    /// Lets the pipe hold more, for a time in which nobody reads it.
    pub fn grow_pipe(&self) {
        if let Some(source) = &self.source {
            let _ = rustix::pipe::fcntl_setpipe_size(source, MAX_UNACKNOWLEDGED);
        }
    }

    pub fn acknowledge(&mut self, offset: u64) {
        self.acknowledged = self.acknowledged.max(offset);
        let stored = self.index_of(self.acknowledged);
        self.held.drain(..stored);
        HELD.fetch_sub(stored, Relaxed);
        if self.held.is_empty() {
            self.held.shrink_to(CHUNK_BYTES);
        }
    }

    /// Some of the held bytes from `offset` on, and where they start. Empty if there are none.
    pub fn piece_from(&self, offset: u64, most: usize) -> (u64, &[u8]) {
        let (index, (front, back)) = (self.index_of(offset), self.held.as_slices());
        let rest = if index < front.len() { &front[index..] } else { &back[index - front.len()..] };
        (self.start() + index as u64, &rest[..rest.len().min(most)])
    }

    fn push(&mut self, bytes: &[u8]) {
        self.held.extend(bytes);
        self.end += bytes.len() as u64;
        HELD.fetch_add(bytes.len(), Relaxed);
        self.acknowledge(self.acknowledged);
    }

    fn start(&self) -> u64 {
        self.end - self.held.len() as u64
    }

    fn index_of(&self, offset: u64) -> usize {
        let index = usize::try_from(offset.saturating_sub(self.start()));
        index.unwrap_or(usize::MAX).min(self.held.len())
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        HELD.fetch_sub(self.held.len(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use rustix::pipe::{PipeFlags, pipe_with};

    use super::*;

    fn piped() -> (Output, OwnedFd) {
        let (reader, writer) = pipe_with(PipeFlags::NONBLOCK | PipeFlags::CLOEXEC).unwrap();
        (Output::new(Some(Arc::new(reader))), writer)
    }

    #[test]
    fn unacknowledged_bytes_can_be_read_again() {
        let mut output = Output::default();
        output.push(b"abcdef");
        output.acknowledge(2);
        output.acknowledge(1);
        assert_eq!(output.piece_from(0, 9), (2, &b"cdef"[..]));
        assert_eq!(output.piece_from(3, 2), (3, &b"de"[..]));
        assert_eq!(output.piece_from(u64::MAX, 9), (6, &b""[..]));
    }

    #[test]
    fn bytes_stay_in_order_as_the_ring_wraps() {
        let (mut output, mut written, mut read) = (Output::default(), Vec::new(), Vec::<u8>::new());
        for round in 0..=255 {
            let bytes = vec![round; usize::from(round) % 37 + 1];
            output.push(&bytes);
            written.extend(bytes);
            while let (_, piece @ [_, ..]) = output.piece_from(read.len() as u64, 7) {
                read.extend(piece);
            }
            output.acknowledge(read.len().saturating_sub(20) as u64);
        }
        assert_eq!(read, written);
    }

    #[test]
    fn what_the_daemon_already_has_is_skipped() {
        let mut output = Output::default();
        output.acknowledge(4);
        output.push(b"abc");
        output.push(b"def");
        assert_eq!(output.piece_from(0, 9), (4, &b"ef"[..]));
    }

    #[test]
    fn a_full_buffer_stops_reading_until_it_is_acknowledged() {
        let (mut output, writer) = piped();
        while output.source_if_room(usize::MAX).is_some() {
            rustix::io::write(&writer, &[0; 4096]).unwrap();
            output.pull();
            assert!(output.held.len() <= MAX_UNACKNOWLEDGED);
        }
        output.acknowledge(output.end - 1);
        assert!(output.source_if_room(usize::MAX).is_some());
        assert!(output.source_if_room(0).is_none());
        output.acknowledge(output.end);
        assert!(output.source_if_room(0).is_some());
    }

    #[test]
    fn the_rest_is_read_without_waiting_for_a_child_that_keeps_the_pipe() {
        let (mut output, writer) = piped();
        rustix::io::write(&writer, b"last words").unwrap();
        output.pull_rest();
        assert_eq!(output.piece_from(0, 99).1, b"last words");
        assert!(output.take_source().is_some());
    }
}
