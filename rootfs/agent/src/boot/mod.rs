//! From the kernel's hand-over to a machine that can run commands.

mod disk;
mod ext4;
mod memory;
mod mounts;
mod network;
mod run;
mod volumes;

use std::fs;

use rustix::process::{Resource, Rlimit, setrlimit};

pub use self::disk::Disk;
pub use self::memory::report_free_pages;
pub use self::mounts::disk_is_blank;
pub use self::network::CARD;
pub use self::run::{FOLDER, TRUST};
use crate::fault::{About, Result, log_failure};

/// The limit on open files, which commands inherit.
const OPEN_FILES: Rlimit = Rlimit { current: Some(65_536), maximum: Some(1 << 20) };
/// How many descriptors the agent has room for from the start.
const DESCRIPTOR_ROOM: i32 = 1023;

const SYSCTLS: [(&str, &str); 15] = [
    // Each of these would wake an idle guest, and dirty its pages.
    ("vm/compaction_proactiveness", "0"),
    ("vm/stat_interval", "300"),
    // A table of every process takes seconds to cross a serial port.
    ("vm/oom_dump_tasks", "0"),
    // As distributions set them. Else any user could give a file of root a second name, for a file
    // call to read.
    ("fs/protected_hardlinks", "1"),
    ("fs/protected_symlinks", "1"),
    ("fs/inotify/max_user_instances", "1024"),
    ("fs/inotify/max_user_watches", "131072"),
    ("net/ipv6/conf/eth0/disable_ipv6", "1"),
    ("net/ipv4/ping_group_range", "0 2147483647"),
    // The usual first sizes hold one or two segments of 64 KiB, and so make every transfer wait.
    ("net/ipv4/tcp_rmem", "4096 1048576 6291456"),
    ("net/ipv4/tcp_wmem", "4096 1048576 4194304"),
    ("net/core/rmem_max", "4194304"),
    ("net/core/wmem_max", "4194304"),
    // The link loses nothing, so what one connection learns of it only slows the next.
    ("net/ipv4/tcp_slow_start_after_idle", "0"),
    ("net/ipv4/tcp_no_metrics_save", "1"),
];

/// Makes the disk the root, and sets up the kernel's file systems and the network.
pub fn boot() -> Result<Disk> {
    prepare_process().about("cannot prepare the agent's process")?;
    let disk = Disk::become_root().about("cannot use the disk")?;
    mounts::mount_all()?;
    run::mount_run().about("/run")?;
    for (name, value) in SYSCTLS {
        log_failure(fs::write(format!("/proc/sys/{name}"), value).about(name));
    }
    network::bring_up_loopback().about("lo")?;
    log_failure(network::bring_up_card().about(CARD));
    Ok(disk)
}

fn prepare_process() -> Result {
    rustix::process::umask(0o022.into());
    setrlimit(Resource::Nofile, OPEN_FILES)?;
    // Once there are threads, growing the descriptor table stalls for an RCU grace period.
    rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), DESCRIPTOR_ROOM)?;
    // SAFETY: both calls take plain numbers, and no other thread exists yet.
    unsafe {
        // Commands would inherit Rust's choice to ignore it. PID 1 never gets it anyway.
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        // One heap for all threads means fewer pages in each snapshot.
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
    Ok(())
}
