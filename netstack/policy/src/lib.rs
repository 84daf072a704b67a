//! What a sandbox may reach, and the verdicts that follow from it.

#![forbid(unsafe_code)]

mod record;

pub use record::{Attempt, Facts, Record, Verdict};
