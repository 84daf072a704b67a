//! Reads this process's input on a thread of its own.

use std::io::{self, Read};

use bytes::Bytes;
use tokio::sync::mpsc;

const INPUT_PIECE: usize = 256 << 10;

pub(crate) fn read_stdin() -> mpsc::Receiver<Bytes> {
    let (sender, pieces) = mpsc::channel(4);
    std::thread::spawn(move || {
        // A background job that reads its terminal is stopped.
        let foreground = rustix::termios::tcgetpgrp(io::stdin())
            .ok()
            .is_none_or(|group| group == rustix::process::getpgrp());
        let mut buffer = vec![0; INPUT_PIECE];
        while foreground && let Ok(count @ 1..) = io::stdin().read(&mut buffer) {
            if sender.blocking_send(Bytes::copy_from_slice(&buffer[..count])).is_err() {
                break;
            }
        }
    });
    pieces
}
