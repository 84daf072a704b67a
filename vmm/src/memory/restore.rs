//! Fills new memory from a chain of layers.
//!
//! Long stretches are mapped privately, so that sandboxes share the pages which they do not write.
//! Short ones of the later layers are read: the guest wrote them lately and is likely to again, and
//! a process may have only so many mappings.

use std::cmp::Reverse;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use caisson_devices::pages::{PAGE, index};
use caisson_layer::{Chain, Source};
use rustix::mm::{MapFlags, mmap};

use super::prefault::{WorkingSet, small_newest_layer};
use super::{PRIVATE, READ_WRITE, Ram};
use crate::error::{Context, Error, Result};

/// A stretch of fewer pages is read, unless it is of the oldest layer.
const MIN_MAPPED: usize = 8;
/// The most stretches that are mapped. Each may split another, and Linux allows a process 65,530.
const MAX_MAPPINGS: usize = 8192;

/// Consecutive pages from one place. Newer stretches may cover parts of it.
#[derive(Debug, Clone)]
struct Span {
    pages: Range<usize>,
    source: Source,
}

impl Ram {
    /// Makes memory that nothing has used yet hold `chain`. None of it counts as changed. Says of
    /// each layer whether it is mapped. With `learn`, a new working set takes this one's place.
    pub fn restore(&mut self, chain: Chain, set: WorkingSet, learn: bool) -> Result<Vec<bool>> {
        if chain.size() != self.size as u64 {
            return Err(Error::Failed("the snapshot's memory is not of the machine's size".into()));
        }
        let (spans, newest) = (spans(&chain), small_newest_layer(&chain));
        let small = (!newest.is_empty()).then(|| chain.layers().len() - 1);
        let mut lengths: Vec<_> = spans.iter().map(|span| Reverse(span.pages.len())).collect();
        let shortest = match lengths.len() {
            ..=MAX_MAPPINGS => 1,
            _ => lengths.select_nth_unstable(MAX_MAPPINGS).1.0 + 1,
        };
        let mut mapped = vec![false; chain.layers().len()];
        for Span { pages, source } in spans {
            let (start, length) = (self.pointer(&pages), pages.len() * PAGE);
            let is_oldest = matches!(source, Source::Layer { index: 0, .. });
            let is_small = matches!(source, Source::Layer { index, .. } if Some(index) == small);
            if is_small || pages.len() < shortest || pages.len() < MIN_MAPPED && !is_oldest {
                // SAFETY: the range is within the mapping, and nothing else uses the memory yet.
                let bytes = unsafe { std::slice::from_raw_parts_mut(start.cast::<u8>(), length) };
                match source {
                    Source::Zeros => bytes.fill(0),
                    Source::Layer { index, offset } => {
                        chain.layers()[index]
                            .file()
                            .read_exact_at(bytes, offset)
                            .to("read a memory layer")?;
                    }
                }
            } else if let Source::Layer { index, offset } = source {
                let file = chain.layers()[index].file();
                // SAFETY: the range is within the mapping and stays mapped, and no reference points
                // into it. Layers never change.
                unsafe { mmap(start, length, READ_WRITE, PRIVATE | MapFlags::FIXED, file, offset) }
                    .to("map a memory layer")?;
                mapped[index] = true;
            } else {
                self.map_zeros(pages).to("map zeros")?;
            }
        }
        self.predict(chain, newest, set, learn);
        Ok(mapped)
    }
}

/// What to lay over zeros, in order. A run that newer layers cut into pieces is joined again, so
/// that it takes one mapping however many they are.
fn spans(chain: &Chain) -> Vec<Span> {
    let mut by_layer = vec![Vec::<Span>::new(); chain.layers().len()];
    let mut zeros = Vec::new();
    for extent in chain.extents() {
        let pages = index(extent.first_page)..index(extent.first_page + extent.pages);
        let Source::Layer { index: layer, offset } = extent.source else {
            zeros.push(pages);
            continue;
        };
        match by_layer[layer].last_mut() {
            Some(last) if last.offset_of(pages.start) == Some(offset) => last.pages.end = pages.end,
            _ => by_layer[layer].push(Span { pages, source: extent.source }),
        }
    }
    // Zeros matter only inside a joined run. Such a run begins and ends with pages of its own.
    zeros.retain(|zeros| {
        by_layer.iter().any(|layer| {
            let next = layer.partition_point(|span| span.pages.end <= zeros.start);
            layer.get(next).is_some_and(|span| span.pages.start < zeros.start)
        })
    });
    let zeros = zeros.into_iter().map(|pages| Span { pages, source: Source::Zeros });
    by_layer.into_iter().flatten().chain(zeros).collect()
}

impl Span {
    /// Where in its file a later page would be, if the stretch went on that far.
    fn offset_of(&self, page: usize) -> Option<u64> {
        let Source::Layer { offset, .. } = self.source else { return None };
        Some(offset + ((page - self.pages.start) * PAGE) as u64)
    }
}
