//! How much of the machine commands and requests may take, so that the agent always has the rest.

const MIB: u64 = 1 << 20;

/// The most commands that the agent keeps records of at once.
pub const MAX_COMMANDS: usize = 1024;
/// The most unacknowledged output that the agent holds for one stream.
pub const MAX_UNACKNOWLEDGED: usize = 1 << 20;

/// The memory kept from commands: this much, and a share of the whole.
const RESERVED_BYTES: u64 = 12 * MIB;
const RESERVED_SHARE: u64 = 32;
/// A small process, with its page tables and kernel stack, fits well within this.
const BYTES_PER_PROCESS: u64 = MIB / 4;
const MIN_PROCESSES: u64 = 128;
const MAX_PROCESSES: u64 = 24_000;
const MAX_CONNECTIONS: u64 = 2048;
/// The largest window that zstd's own tools accept unasked: 128 MiB.
const MAX_ZSTD_WINDOW_LOG: u32 = 27;

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    /// Bytes for all commands together.
    pub memory: u64,
    /// Processes and threads of all commands together.
    pub processes: u64,
    /// Fewer than that, so that a command at its limit does not starve the others.
    pub processes_per_command: u64,
    /// Unacknowledged bytes of all commands together, past which each stream holds one piece.
    pub output: usize,
    pub connections: u64,
    /// The largest window of a zstd layer, as a power of two.
    pub zstd_window_log: u32,
}

impl Limits {
    /// The limits of a guest that has `available` bytes free after boot.
    pub fn for_memory(available: u64) -> Self {
        let reserved = (RESERVED_BYTES + available / RESERVED_SHARE).min(available / 2);
        let processes = (available / BYTES_PER_PROCESS).clamp(MIN_PROCESSES, MAX_PROCESSES);
        Self {
            memory: available - reserved,
            processes,
            processes_per_command: processes / 4 * 3,
            output: usize::try_from(reserved / 2).unwrap_or(usize::MAX),
            connections: processes.min(MAX_CONNECTIONS),
            zstd_window_log: (available / 2).max(MIB).ilog2().min(MAX_ZSTD_WINDOW_LOG),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_of_guest_leaves_memory_for_both_commands_and_agent() {
        for available in [16 * MIB, 100 * MIB, 480 * MIB, 64 << 30] {
            let limits = Limits::for_memory(available);
            assert!(limits.memory >= available / 2);
            assert!(limits.memory + (limits.output as u64) < available);
            assert!(1 << limits.zstd_window_log <= available / 2);
        }
    }
}
