//! What the daemon does with layers, and a VMM does not: it verifies, merges and makes them.

#![forbid(unsafe_code)]

mod verify;
mod write;

pub use verify::{PageSum, verify};
pub use write::{from_raw, merge};

/// How much is read or written at a time.
const CHUNK: usize = 256 << 10;
