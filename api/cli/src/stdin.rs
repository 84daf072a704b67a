//! Reads this process's input on a thread of its own.

use std::io::{self, IsTerminal, Read};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tokio::sync::mpsc;

const INPUT_PIECE: usize = 256 << 10;

/// Held by whoever reads the terminal. While a prompt holds it, no key reaches the guest.
pub(crate) static KEYBOARD: Mutex<()> = Mutex::new(());

/// What a command gets of this process's stdin.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Input {
    /// All of it, and then its end.
    All,
    /// Only an end.
    Nothing,
    /// All of it but its end, as the command has other writers.
    Shared,
}

pub(crate) fn read_stdin() -> mpsc::Receiver<Bytes> {
    let (sender, pieces) = mpsc::channel(4);
    std::thread::spawn(move || {
        // A background job that reads its terminal is stopped.
        let foreground = rustix::termios::tcgetpgrp(io::stdin())
            .ok()
            .is_none_or(|group| group == rustix::process::getpgrp());
        let mut buffer = vec![0; INPUT_PIECE];
        while foreground && let Ok(count @ 1..) = read(&mut buffer) {
            if sender.blocking_send(Bytes::copy_from_slice(&buffer[..count])).is_err() {
                break;
            }
        }
    });
    pieces
}

/// Never waits in a `read` of a terminal, where it would take the keys that a prompt waits for.
fn read(buffer: &mut [u8]) -> io::Result<usize> {
    let mut stdin = io::stdin();
    if !stdin.is_terminal() {
        return stdin.read(buffer);
    }
    let is_ready = |wait: Option<&Timespec>| {
        rustix::io::retry_on_intr(|| poll(&mut [PollFd::new(&io::stdin(), PollFlags::IN)], wait))
    };
    loop {
        is_ready(None)?;
        let _keyboard = KEYBOARD.lock();
        if is_ready(Some(&Timespec::default()))? > 0 {
            return stdin.read(buffer);
        }
    }
}
