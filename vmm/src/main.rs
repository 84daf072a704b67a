//! The VMM: one process that runs one sandbox on KVM.

fn main() {}
