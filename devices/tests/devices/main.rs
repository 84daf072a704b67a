//! The devices, driven by a fake guest driver with no virtual machine.

#![allow(clippy::unwrap_used, clippy::panic, clippy::cast_possible_truncation)]

mod block;
mod driver;
mod hostile;
mod lease;
mod net;
mod transport;
mod vsock;
