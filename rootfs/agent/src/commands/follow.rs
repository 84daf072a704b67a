//! Streams a command's output and its end to the daemon.
//!
//! The connection's own thread reads the pipes, so output crosses no other thread. While nobody
//! follows, the pipes are the buffer.

use std::io::{self, ErrorKind};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use caisson_agent_protocol::{CHUNK, Reply, Request, Stream};
use rustix::event::{PollFd, PollFlags, poll};

use super::command::{Command, State};
use super::output::Output;
use crate::link::Link;

const STREAMS: [Stream; 2] = [Stream::Stdout, Stream::Stderr];

impl Command {
    /// Returns once `Exited` is sent. After an error the connection is of no more use.
    pub fn follow(&self, link: &mut Link, offsets: [u64; 2]) -> io::Result<()> {
        self.state.lock().replace_follower(Some(link.socket().clone()));
        self.acknowledge(offsets);
        let result = self.stream(link, offsets);
        let mut state = self.state.lock();
        if state.follower.take_if(|follower| Arc::ptr_eq(follower, link.socket())).is_some() {
            state.outputs.iter().for_each(Output::grow_pipe);
        }
        result
    }

    fn stream(&self, link: &mut Link, mut sent: [u64; 2]) -> io::Result<()> {
        let mut readable = [false; 2];
        loop {
            let mut state = self.state.lock();
            for (output, _) in state.outputs.iter_mut().zip(readable).filter(|(_, ready)| *ready) {
                output.pull();
            }
            let (mut frames, more) = unsent(&state, &mut sent)?;
            let exit = state.exit.filter(|_| !more);
            let sources = state.outputs.each_ref().map(|it| it.source_if_room(self.output_limit));
            drop(state);

            if let Some(exit) = exit {
                frames.extend(caisson_wire::encode(&Reply::Exited(exit), &[], 0)?);
                return link.send_frames(&frames);
            }
            link.send_frames(&frames)?;
            drop(frames);
            readable = if more { [false; 2] } else { self.wait(link, &sources)? };
        }
    }

    /// Waits for output, an acknowledgement or the end, and says which sources can be read.
    fn wait(&self, link: &mut Link, sources: &[Option<Arc<OwnedFd>>; 2]) -> io::Result<[bool; 2]> {
        let mut ready = [true, false, false, false];
        if link.buffered().is_empty() {
            // The end is waited for anyway, so it can stand in for a missing source.
            let [stdout, stderr] =
                sources.each_ref().map(|it| it.as_deref().unwrap_or(&self.ended));
            let mut waits = [
                PollFd::new(link.socket(), PollFlags::IN),
                PollFd::new(stdout, PollFlags::IN),
                PollFd::new(stderr, PollFlags::IN),
                PollFd::new(&self.ended, PollFlags::IN),
            ];
            rustix::io::retry_on_intr(|| poll(&mut waits, None))?;
            ready = waits.map(|wait| !wait.revents().is_empty());
        }
        if ready[0] {
            let (Request::Ack { stdout, stderr }, _) = link.receive()? else {
                return Err(ErrorKind::InvalidData.into());
            };
            self.acknowledge([stdout, stderr]);
        }
        Ok([ready[1], ready[2]])
    }
}

/// Encodes the next piece of each stream, and says whether more is held.
fn unsent(state: &State, sent: &mut [u64; 2]) -> io::Result<(Vec<u8>, bool)> {
    let (mut frames, mut more) = (Vec::new(), false);
    for ((output, sent), stream) in state.outputs.iter().zip(sent).zip(STREAMS) {
        if let (offset, piece @ [_, ..]) = output.piece_from(*sent, CHUNK) {
            let frame = caisson_wire::encode(&Reply::Output { stream, offset }, piece, 0)?;
            if frames.is_empty() {
                frames = frame
            } else {
                frames.extend(frame)
            }
            *sent = offset + piece.len() as u64;
            more |= !output.piece_from(*sent, 1).1.is_empty();
        }
    }
    Ok((frames, more))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::thread;

    use caisson_agent_protocol::Exit;

    use super::super::drain::Drain;
    use super::super::stdio::AgentEnds;
    use super::*;
    use crate::link::Socket;

    #[test]
    fn a_later_follower_ends_the_first_and_gets_what_was_not_acknowledged() {
        let (reader, mut writer) = io::pipe().unwrap();
        rustix::io::ioctl_fionbio(&reader, true).unwrap();
        let outputs = [Some(Arc::new(reader.into())), None];
        let ends = AgentEnds { input: None, outputs, terminal: None };
        let command = &Command::new("a".into(), ends, usize::MAX).unwrap();
        let output = |offset| Reply::Output { stream: Stream::Stdout, offset };
        let drain = Drain::new().unwrap();

        thread::scope(|scope| {
            let follow = |from| {
                let (ours, daemon) = Socket::pair().unwrap();
                let mut link = Link::new(Arc::new(ours));
                (scope.spawn(move || command.follow(&mut link, [from, 0])), daemon)
            };
            let (first, mut daemon) = follow(0);
            writer.write_all(b"hello").unwrap();
            assert_eq!(caisson_wire::read(&mut daemon).unwrap(), (output(0), b"hello".to_vec()));

            let (second, mut next) = follow(2);
            assert!(first.join().unwrap().is_err());
            assert_eq!(caisson_wire::read(&mut next).unwrap(), (output(2), b"llo".to_vec()));

            writer.write_all(b"!").unwrap();
            let exit = Exit { code: 3, ..Exit::default() };
            command.end(exit, &drain);
            assert_eq!(caisson_wire::read(&mut next).unwrap(), (output(5), b"!".to_vec()));
            assert_eq!(caisson_wire::read(&mut next).unwrap(), (Reply::Exited(exit), vec![]));
            second.join().unwrap().unwrap();
        });
        writer.write_all(b"a child can still write").unwrap();
    }
}
