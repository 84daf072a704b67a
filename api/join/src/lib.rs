//! Moves a single host's data folder into a fleet.
//!
//! It uploads, bars the folder, adds every record in one transaction, and then clears the folder. So
//! the fleet has all or nothing, and a receipt in that transaction tells a later attempt which. It
//! trusts the folder and the fleet's database, as a daemon does.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod barrier;
mod clear;
mod fleet;
mod join;
mod report;
mod source;
mod upload;

pub use fleet::Fleet;
pub use join::join;
pub use report::{Joined, Progress};
pub use source::{Settings, Source};
