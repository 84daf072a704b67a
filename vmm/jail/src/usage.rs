//! What a process has used, by the account of this host's kernel.

use std::fs::read_to_string;

use serde::{Deserialize, Serialize};

/// The unit of times in `/proc`, which the kernel's interface fixes.
const TICK_MS: u64 = 10;

/// What a process has used since it started.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessUsage {
    /// Processor time, with its guest's.
    pub cpu_ms: u64,
    /// The most memory that it had mapped at once, with the pages that it shares.
    pub peak_memory_kib: u64,
}

impl ProcessUsage {
    pub(crate) fn of(pid: i32) -> Option<Self> {
        let stat = read_to_string(format!("/proc/{pid}/stat")).ok()?;
        // After the name, which may hold any byte, `utime` and `stime` are the 12th and 13th.
        let mut times = stat.rsplit(')').next()?.split_whitespace().skip(11);
        let mut ticks = || times.next()?.parse::<u64>().ok();
        let status = read_to_string(format!("/proc/{pid}/status")).ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(Self {
            cpu_ms: (ticks()? + ticks()?) * TICK_MS,
            peak_memory_kib: peak.split_whitespace().next()?.parse().ok()?,
        })
    }
}
