//! What takes up the disk, and removing what nothing uses.
//!
//! `plan` finds what may go, `prune` removes that, and `report` accounts for each byte.

mod plan;
mod prune;
mod report;
