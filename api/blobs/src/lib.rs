//! Layers: written once, checked before use, and removed when nothing pins them. In a fleet
//! the bucket has them, and the folder is a cache.
//!
//! It knows nothing of sandboxes. What it is given to store is hostile, and a file that it finds on
//! the disk may be damaged.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod cache;
mod layers;
mod merge;
mod open;
mod pin;
mod remote;
#[cfg(test)]
mod tests;
mod verify;

pub use layers::{Layers, Urgency};
pub use pin::{PinGuard, Stored};
pub use remote::Remote;
pub use verify::{OpenLayer, layer_error};
