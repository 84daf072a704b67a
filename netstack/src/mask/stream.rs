//! Masks secrets in a stream that arrives in pieces.

use std::ops::Range;

use bytes::Bytes;

use super::Masks;

/// Holds back only an end that could be the start of a secret, so other bytes never wait.
pub(crate) struct MaskedStream {
    masks: Masks,
    /// As they came, since a second secret may overlap one that was found.
    held: Vec<u8>,
    /// The parts of `held` that are already known to need masking.
    found: Vec<Range<usize>>,
}

impl MaskedStream {
    pub fn new(masks: Masks) -> Self {
        Self { masks, held: Vec::new(), found: Vec::new() }
    }

    pub fn holds_nothing(&self) -> bool {
        self.held.is_empty()
    }

    /// Takes the next piece, and gives what is safe to pass on. Most pieces pass uncopied.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let mut bytes =
            if self.held.is_empty() { piece } else { [&self.held[..], &piece].concat().into() };
        let mut found = std::mem::take(&mut self.found);
        self.masks.find(&bytes, &mut found);
        let safe = bytes.len() - self.masks.open_end(&bytes);
        self.held.clear();
        self.held.extend_from_slice(bytes.get(safe..).unwrap_or_default());
        bytes.truncate(safe);
        let still_held = found.iter().filter(|range| range.end > safe);
        self.found = still_held.map(|it| it.start.saturating_sub(safe)..it.end - safe).collect();
        self.found.sort_unstable_by_key(|range| (range.start, range.end));
        self.found.dedup();
        self.masks.overwrite(bytes, found)
    }

    /// Gives what was held back, at the end of the stream.
    pub fn finish(&mut self) -> Bytes {
        self.masks.overwrite(std::mem::take(&mut self.held).into(), std::mem::take(&mut self.found))
    }
}
