//! PID 1 of the emulated host.

fn main() {}
