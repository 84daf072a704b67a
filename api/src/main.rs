//! The `caisson` command.

fn main() -> std::process::ExitCode {
    // By default glibc makes eight heaps for each core, and each keeps the large buffers that some
    // passing thread has freed. Only as many threads as cores run at once.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    // SAFETY: no other thread exists yet, and any value is allowed.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, cores.try_into().unwrap_or(0)) };
    caisson_cli::main()
}
