//! What the guest uses of its processors, memory and disk.

use std::fs;

use caisson_agent_protocol::Usage;

use crate::fault::{About, Result};

/// The unit of `/proc/stat`.
const TICK_MS: u64 = 10;
/// With less than this free, the disk counts as full: ext4 refuses writes a little before zero.
const FULL_BELOW_BYTES: u64 = 1 << 20;

/// The guest's memory, in bytes.
pub struct Memory {
    total: u64,
    pub available: u64,
    cache: u64,
}

impl Memory {
    pub fn read() -> Result<Self> {
        let text = fs::read_to_string("/proc/meminfo").about("/proc/meminfo")?;
        let bytes = |name| figure(&text, name) << 10;
        let cache = bytes("Cached:") + bytes("Buffers:");
        Ok(Self { total: bytes("MemTotal:"), available: bytes("MemAvailable:"), cache })
    }
}

pub fn read() -> Result<Usage> {
    let (memory, disk) = (Memory::read()?, rustix::fs::statvfs("/")?);
    Ok(Usage {
        memory_total_bytes: memory.total,
        memory_used_bytes: memory.total.saturating_sub(memory.available),
        memory_cache_bytes: memory.cache,
        disk_total_bytes: disk.f_blocks * disk.f_frsize,
        disk_used_bytes: disk.f_blocks.saturating_sub(disk.f_bavail) * disk.f_frsize,
        ..processors(&fs::read_to_string("/proc/stat").about("/proc/stat")?)
    })
}

pub fn disk_is_full() -> bool {
    rustix::fs::statvfs("/")
        .is_ok_and(|disk| disk.f_bavail * disk.f_frsize < FULL_BELOW_BYTES || disk.f_ffree == 0)
}

/// The number after `name` in one of the kernel's tables, or else zero.
pub fn figure(table: &str, name: &str) -> u64 {
    let mut words = table.split_ascii_whitespace().skip_while(|word| *word != name);
    words.nth(1).and_then(|word| word.parse().ok()).unwrap_or(0)
}

fn processors(stat: &str) -> Usage {
    let mut ticks = stat.split_ascii_whitespace().skip(1).map(|word| word.parse().unwrap_or(0));
    let [user, nice, system, idle, iowait, irq, softirq, steal]: [u64; 8] =
        std::array::from_fn(|_| ticks.next().unwrap_or(0));
    let busy = user + nice + system + irq + softirq;
    let cpus = stat.lines().skip(1).take_while(|line| line.starts_with("cpu")).count();
    Usage {
        cpus: cpus.try_into().unwrap_or(u32::MAX),
        cpu_busy_ms: busy * TICK_MS,
        cpu_total_ms: (busy + idle + iowait + steal) * TICK_MS,
        ..Usage::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waiting_does_not_count_as_work() {
        let usage = processors("cpu  1 2 3 100 50 4 5 7 0 0\ncpu0 1\ncpu1 1\nintr 5\n");
        assert_eq!((usage.cpus, usage.cpu_busy_ms, usage.cpu_total_ms), (2, 150, 1720));
    }

    #[test]
    fn a_figure_is_found_by_its_whole_name() {
        assert_eq!(figure("oom 3\noom_kill 2\noom_group_kill 9\n", "oom_kill"), 2);
        assert_eq!(figure("SwapCached: 1 kB\n", "Cached:"), 0);
    }
}
