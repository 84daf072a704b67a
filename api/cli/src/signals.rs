//! The signals that would end this process, and are passed on instead.

use std::io;

use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub(crate) struct Signals([unix::Signal; 2], Option<unix::Signal>);

impl Signals {
    pub fn listen() -> io::Result<Self> {
        let [a, b] = [SignalKind::interrupt(), SignalKind::terminate()].map(unix::signal);
        // A handler would undo `nohup`.
        let hangup = (!is_ignored(Signal::HUP)?).then(|| unix::signal(SignalKind::hangup()));
        Ok(Self([a?, b?], hangup.transpose()?))
    }

    pub async fn next(&mut self) -> Signal {
        let Self([interrupt, terminate], hangup) = self;
        tokio::select! {
            _ = interrupt.recv() => Signal::INT,
            _ = terminate.recv() => Signal::TERM,
            Some(()) = async { hangup.as_mut()?.recv().await } => Signal::HUP,
        }
    }
}

fn is_ignored(signal: Signal) -> io::Result<bool> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u64::from_str_radix(mask.trim(), 16).ok());
    Ok(mask.is_some_and(|mask| mask >> (signal.as_raw() - 1) & 1 == 1))
}

/// The status that a shell gives for a process that this signal ended.
pub(crate) fn killed_by(signal: Signal) -> u8 {
    u8::try_from(128 + signal.as_raw()).unwrap_or(u8::MAX)
}
