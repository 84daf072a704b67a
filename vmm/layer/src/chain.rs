//! Works out which layer of a chain supplies each page.

use std::io;
use std::os::unix::fs::FileExt;

use crate::{Layer, LayerError, PAGE_SIZE, Run, piece};

/// Layers of one device, each laid over those before it.
#[derive(Debug)]
pub struct Chain {
    layers: Vec<Layer>,
    extents: Vec<Extent>,
}

/// Consecutive pages of a device that come from one place.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Extent {
    /// The first of them, counted from the start of the device.
    pub first_page: u64,
    /// How many there are.
    pub pages: u64,
    /// Where their bytes are.
    pub source: Source,
}

/// Where the bytes of an [`Extent`] are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Source {
    /// Nowhere: a layer says that they are zeros.
    Zeros,
    /// In a layer's file.
    Layer {
        /// The layer's place in [`Chain::layers`].
        index: usize,
        /// Bytes from the start of its file; a multiple of the page size.
        offset: u64,
    },
}

impl Chain {
    /// Joins `layers`, oldest first. They are of one kind, and the device may grow but not shrink.
    pub fn new(layers: Vec<Layer>) -> Result<Self, LayerError> {
        Ok(Self { extents: resolve(&layers)?, layers })
    }

    /// The layers, oldest first.
    pub fn layers(&self) -> &[Layer] {
        &self.layers
    }

    /// The bytes of the device, as the newest layer has it.
    pub fn size(&self) -> u64 {
        self.layers.last().map_or(0, Layer::size)
    }

    /// Every page that some layer replaces, ascending and without overlap. The rest are zeros.
    pub fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// For each layer, whether any of its stored pages shows through the newer ones.
    pub fn layers_in_use(&self) -> Vec<bool> {
        let mut supplies = vec![false; self.layers.len()];
        for extent in &self.extents {
            if let Source::Layer { index, .. } = extent.source {
                supplies[index] = true;
            }
        }
        supplies
    }

    /// Fills `buffer` from the device at the byte `offset`. What no layer covers reads as zeros,
    /// past the device's end too.
    pub fn read_at(&self, mut buffer: &mut [u8], mut offset: u64) -> io::Result<()> {
        let first = self.extents.partition_point(|extent| extent.end() * PAGE_SIZE <= offset);
        for extent in &self.extents[first..] {
            let start = extent.first_page * PAGE_SIZE;
            let (gap, covered);
            (gap, buffer) = buffer.split_at_mut(piece(start.saturating_sub(offset), buffer.len()));
            gap.fill(0);
            if buffer.is_empty() {
                break;
            }
            offset = offset.max(start);
            let length = piece(extent.end() * PAGE_SIZE - offset, buffer.len());
            (covered, buffer) = buffer.split_at_mut(length);
            match extent.source {
                Source::Zeros => covered.fill(0),
                Source::Layer { index, offset: base } => {
                    self.layers[index].file().read_exact_at(covered, base + (offset - start))?;
                }
            }
            offset += length as u64;
        }
        buffer.fill(0);
        Ok(())
    }
}

impl Extent {
    fn end(&self) -> u64 {
        self.first_page + self.pages
    }

    /// The part from `page` on, if there is any.
    fn from(self, page: u64) -> Option<Self> {
        let skipped = page.saturating_sub(self.first_page);
        (skipped < self.pages).then(|| Self {
            first_page: self.first_page + skipped,
            pages: self.pages - skipped,
            source: match self.source {
                Source::Zeros => Source::Zeros,
                Source::Layer { index, offset } => {
                    Source::Layer { index, offset: offset + skipped * PAGE_SIZE }
                }
            },
        })
    }
}

/// What [`Chain::extents`] gives, for layers that are only borrowed.
pub fn resolve(layers: &[Layer]) -> Result<Vec<Extent>, LayerError> {
    for pair in layers.windows(2) {
        if pair[0].kind() != pair[1].kind() {
            return Err(LayerError::Invalid("its chain mixes memory and disk".into()));
        }
        if pair[0].size() > pair[1].size() {
            return Err(LayerError::Invalid("its device is smaller than its parent's".into()));
        }
    }
    // Newest first, so that the base, which has by far the most runs, is walked only once.
    let each = layers.iter().enumerate().rev().map(|(index, layer)| extents_of(index, layer));
    Ok(each.reduce(overlay).unwrap_or_default())
}

fn extents_of(index: usize, layer: &Layer) -> Vec<Extent> {
    let mut offset = layer.data_offset();
    let place = |&Run { first_page, pages, zero }| {
        let source = if zero { Source::Zeros } else { Source::Layer { index, offset } };
        offset += if zero { 0 } else { pages * PAGE_SIZE };
        Extent { first_page, pages, source }
    };
    layer.runs().iter().map(place).collect()
}

/// All of `upper`, and what shows through it of `lower`.
fn overlay(upper: Vec<Extent>, lower: Vec<Extent>) -> Vec<Extent> {
    let mut joined = Vec::with_capacity(upper.len() + lower.len());
    let mut lower = lower.into_iter();
    let mut next = lower.next();
    for top in upper {
        while let Some(below) = next.filter(|below| below.first_page < top.end()) {
            if below.first_page < top.first_page {
                let pages = below.end().min(top.first_page) - below.first_page;
                joined.push(Extent { pages, ..below });
            }
            next = below.from(top.end()).or_else(|| lower.next());
        }
        joined.push(top);
    }
    joined.extend(next);
    joined.extend(lower);
    joined
}
