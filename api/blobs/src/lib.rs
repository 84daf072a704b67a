//! Layers: written once, checked before use, and removed when nothing pins them.
//!
//! It knows nothing of sandboxes. What it is given to store is hostile, and a file that it finds on
//! the disk may be damaged.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod layers;
mod merge;
mod pin;
#[cfg(test)]
mod tests;
mod verify;

pub use layers::{Layers, Urgency};
pub use pin::{PinGuard, Stored};
pub use verify::{OpenLayer, layer_error};
