//! Journals that move among hosts, which share a catalog and a bucket.

#![allow(clippy::unwrap_used)]

mod fleet;
mod loads;
mod moves;
mod uploads;
