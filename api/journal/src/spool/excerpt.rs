//! The part of a stream that a command's result shows as text: all of it, or its start and its end.

use std::ops::Range;
use std::sync::Arc;

use caisson_model::Result;
use caisson_model::text::unfinished;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use tokio::task::spawn_blocking;

use super::cursor::Cursor;
use super::extent::HEAD;
use super::state::{Checked, State};
use super::writer::Spool;

/// The most that a command's result holds of each stream.
pub(super) const TEXT: usize = 1 << 20;
/// How much of it is in memory at once, when it is given in pieces.
const PIECE: usize = 8 << 10;

pub struct Excerpt {
    /// The whole stream's.
    pub length: u64,
    /// Whether the middle is left out.
    pub cut: bool,
    /// Whether the bytes stay in the file however long the reader takes.
    pub lasts: bool,
    head: Vec<u8>,
    tail: Vec<u8>,
    spool: Arc<Spool>,
}

impl Excerpt {
    pub fn of(spool: Arc<Spool>) -> Result<Self> {
        let state = spool.state.lock();
        let length = state.extent.length;
        let (mut head, mut tail) = (state.gather(0..length.min(TEXT as u64))?, Vec::new());
        let cut = length > TEXT as u64 || fitting(&head, TEXT) < head.len();
        if cut {
            head.truncate(fitting(&head, TEXT / 2));
            tail = state.gather(length.saturating_sub(TEXT as u64 / 2)..length)?;
            let continued = tail.iter().take(3).take_while(|&byte| byte & 0xc0 == 0x80).count();
            tail.drain(..continued);
            // The character that reaches the excess may end three bytes past it.
            if let excess @ 1.. = String::from_utf8_lossy(&tail).len().saturating_sub(TEXT / 2) {
                tail.drain(..fitting(&tail, excess + 3));
            }
        }
        let lasts = state.sealed || length <= HEAD;
        drop(state);
        Ok(Self { length, cut, lasts, head, tail, spool })
    }

    /// At most `TEXT` bytes. What is not UTF-8 is replaced.
    pub fn text(&self) -> String {
        [&self.head, &self.tail].map(|bytes| String::from_utf8_lossy(bytes)).concat()
    }

    /// Whether it is no larger than one of its pieces.
    pub fn is_small(&self) -> bool {
        self.length <= PIECE as u64
    }

    /// The same text, read from the file again as it is asked for. The excerpt must last.
    pub fn into_pieces(self) -> BoxStream<'static, Result<String>> {
        let Self { length, head, tail, spool, .. } = self;
        let ranges = [0..head.len() as u64, length - tail.len() as u64..length];
        let next = |(mut cursor, mut range): (Cursor, Range<u64>)| {
            let wanted = PIECE.min((range.end - range.start).try_into().unwrap_or(PIECE));
            let mut bytes = Vec::new();
            while bytes.len() < wanted {
                let offset = range.start + bytes.len() as u64;
                bytes.extend(cursor.read(offset, wanted - bytes.len())?.1);
            }
            if range.start + (wanted as u64) < range.end {
                bytes.truncate(wanted - unfinished(&bytes));
            }
            range.start += bytes.len() as u64;
            Ok((wanted > 0).then(|| (String::from_utf8_lossy(&bytes).into(), (cursor, range))))
        };
        let next = move |state| async move { spawn_blocking(move || next(state)).await? };
        let pieces = move |range| stream::try_unfold((Cursor::new(spool.clone()), range), next);
        stream::iter(ranges).flat_map(pieces).into_stream().boxed()
    }
}

impl State {
    /// A range that is kept.
    fn gather(&self, Range { mut start, end }: Range<u64>) -> Result<Vec<u8>> {
        let (mut all, mut checked) = (Vec::new(), Checked::default());
        while start < end {
            let (_, bytes) =
                self.read(&mut checked, start, (end - start).try_into().unwrap_or(TEXT))?;
            start += bytes.len() as u64;
            all.extend(bytes);
        }
        Ok(all)
    }
}

/// How many of these bytes make at most `room` bytes of text.
fn fitting(bytes: &[u8], mut room: usize) -> usize {
    let mut count = 0;
    for chunk in bytes.utf8_chunks() {
        let (valid, invalid) = (chunk.valid(), chunk.invalid());
        let replacement =
            if invalid.is_empty() { 0 } else { char::REPLACEMENT_CHARACTER.len_utf8() };
        if valid.len() + replacement > room {
            return count + valid.floor_char_boundary(room);
        }
        room -= valid.len() + replacement;
        count += valid.len() + invalid.len();
    }
    count
}
