//! Reads a stream, and checks each block before it gives any of it.

use std::sync::Arc;

use caisson_model::Result;

use super::state::{BLOCK, Checked};
use super::writer::Spool;

/// How many blocks [`Spool::check`] looks at.
const CHECKED_AHEAD: usize = 16;

/// One reader of a stream.
pub struct Cursor {
    spool: Arc<Spool>,
    checked: Checked,
}

impl Cursor {
    pub fn new(spool: Arc<Spool>) -> Self {
        Self { spool, checked: Checked::default() }
    }

    /// Whether the stream has anything from `offset` on.
    pub fn has(&self, offset: u64) -> bool {
        offset < self.spool.extent().length
    }

    /// Up to `count` bytes from `offset`, or from the first kept byte after it, and their offset.
    pub fn read(&mut self, offset: u64, count: usize) -> Result<(u64, Vec<u8>)> {
        self.spool.state.lock().read(&mut self.checked, offset, count)
    }
}

impl Spool {
    /// Looks for damage from `offset` on, while an answer's status can still tell of it.
    pub fn check(&self, mut offset: u64) -> Result<()> {
        for _ in 0..CHECKED_AHEAD {
            let (start, bytes) = self.state.lock().read(&mut Checked::default(), offset, 1)?;
            if bytes.is_empty() {
                break;
            }
            offset = (start / BLOCK + 1) * BLOCK;
        }
        Ok(())
    }
}
