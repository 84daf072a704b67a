//! Readies the guest's memory for a base snapshot or an export.

use std::io::{self, Write};
use std::{fs, thread};

use rustix::pipe::fcntl_setpipe_size;
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::fault::{Fault, Result};
use crate::usage::Memory;

const PAGE: u64 = 4096;
/// How much is taken from the kernel at a time.
const CHUNK_BYTES: usize = 256 << 10;
/// The most that is overwritten for one processor, of each of the two kinds of page.
const MAX_BYTES: u64 = 128 << 20;

/// See `guest-kernel/report-free-pages.patch`.
pub fn report_free_pages() -> Result {
    Ok(fs::write("/sys/module/page_reporting/parameters/flush", "1")?)
}

/// An export leaves out the pages that `/proc/kpageflags` calls free. This frees what the kernel only
/// caches, and overwrites the free pages which that file does not show.
pub fn scrub() -> Result {
    // SAFETY: it takes a number, and gives back only memory that is free.
    unsafe { libc::malloc_trim(0) };
    fs::write("/proc/sys/vm/drop_caches", "3")?;
    // A thread of its own, since it moves from one processor to the next.
    let overwriting = thread::Builder::new().spawn(|| {
        let allowed = sched_getaffinity(None)?;
        (0..CpuSet::MAX_CPU).filter(|cpu| allowed.is_set(*cpu)).try_for_each(overwrite_list)
    })?;
    overwriting.join().map_err(|_| Fault::invalid("its thread panicked"))?
}

/// Each processor keeps the pages that it freed last in lists of its own, and hands those out
/// first: from one list to processes and files, and from another to the kernel, as for pipes.
fn overwrite_list(cpu: usize) -> Result {
    let mut only = CpuSet::new();
    only.set(cpu);
    sched_setaffinity(None, &only)?;
    let listed = longest_list(&fs::read_to_string("/proc/zoneinfo")?).saturating_mul(PAGE);
    // Far from all that is free, so that the kernel kills no process to make room.
    let bytes = listed.min(Memory::read()?.available / 4).min(MAX_BYTES);
    let mut taken = Vec::new();
    for _ in (0..bytes).step_by(CHUNK_BYTES) {
        // Zeros that are never written would take no page.
        let mut zeros = vec![1_u8; CHUNK_BYTES];
        std::hint::black_box(&mut zeros).fill(0);
        let (reader, mut writer) = io::pipe()?;
        fcntl_setpipe_size(&writer, CHUNK_BYTES)?;
        writer.write_all(&zeros)?;
        taken.push((zeros, reader));
    }
    Ok(())
}

/// The most pages that any processor keeps for one zone.
fn longest_list(zoneinfo: &str) -> u64 {
    let count = |line: &str| line.trim().strip_prefix("count:")?.trim().parse().ok();
    zoneinfo.lines().filter_map(count).max().unwrap_or(0)
}
