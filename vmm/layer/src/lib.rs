//! Immutable layers of changed memory pages or disk blocks. `docs/layers.md` gives the format.
//!
//! A [`Writer`] streams a layer, a [`Layer`] reads one, and a [`Chain`] shows several as the device
//! that they add up to. A layer may come from a taken-over VMM or a stranger's archive, so nothing
//! in one is believed before it is checked against the limits below and the file's real length.

#![forbid(unsafe_code)]

mod chain;
mod error;
mod format;
mod reader;
mod writer;

pub use chain::{Chain, Extent, Source, resolve};
pub use error::LayerError;
pub use format::max_file_size;
pub use reader::Layer;
pub use writer::Writer;

/// The version of the format that this release writes, and the newest that it reads.
pub const VERSION: u32 = 1;
/// The bytes in a page, of memory or of disk.
pub const PAGE_SIZE: u64 = 4096;
/// The largest device, in bytes.
pub const MAX_DEVICE_SIZE: u64 = 4 << 40;
/// The most runs in a layer: every other page of 64 GiB.
pub const MAX_RUNS: usize = 1 << 23;
/// The largest attachment, in bytes.
pub const MAX_ATTACHMENT: usize = 32 << 20;

/// What a layer's pages belong to.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A guest's memory.
    Memory,
    /// A guest's disk.
    Disk,
}

/// Consecutive pages that a layer replaces.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Run {
    /// The first of them, counted from the start of the device.
    pub first_page: u64,
    /// How many there are; at least one.
    pub pages: u64,
    /// They read as zeros, and take no room in the file.
    pub zero: bool,
}

impl Run {
    /// Appends this run to a table, joined to the last one where it continues it.
    pub fn append_to(self, runs: &mut Vec<Run>) {
        match runs.last_mut() {
            Some(last) if last.zero == self.zero && last.end() == self.first_page => {
                last.pages = last.pages.saturating_add(self.pages);
            }
            _ => runs.push(self),
        }
    }

    fn end(&self) -> u64 {
        self.first_page.saturating_add(self.pages)
    }
}

/// The length of the next piece of a job that has `left` bytes to go, and room for `room`.
pub fn piece(left: u64, room: usize) -> usize {
    usize::try_from(left).map_or(room, |left| left.min(room))
}
