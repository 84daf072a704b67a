//! What each sandbox on this host has done: its commands, their output, and its trace.
//!
//! It judges nothing. All that it is given comes from a guest or its VMM, so each part has a bound,
//! and when the disk is full or slow it keeps what it was given until there is room. In a fleet, an
//! [`Archive`] carries it all from host to host through the bucket.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod archive;
mod commands;
mod events;
mod journal;
mod log;
mod reader;
mod run;
mod spool;
mod totals;
mod trace;

pub use archive::Archive;
pub use commands::{CommandRecord, Ending, lose_all};
pub use journal::Journal;
pub use reader::{CommandReader, Texts};
pub use run::Run;
pub use totals::TOTAL;
pub use trace::{Entry, Trace};
