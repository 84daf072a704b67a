//! Makes a layer of other layers, or of a whole device.

use std::io::{self, Write};
use std::os::unix::fs::FileExt;

use caisson_layer::{
    Extent, Kind, Layer, LayerError, PAGE_SIZE, Run, Source, Writer, piece, resolve,
};

use crate::{CHUNK, verify};

const PAGE: usize = 4096;
const _: () = assert!(PAGE as u64 == PAGE_SIZE);

/// Writes one layer that can stand in for `layers` anywhere in a chain: it keeps their runs of
/// zeros, and the newest one's attachment. They are verified after they are copied and before the
/// checksum is written, or damage would come out under a good one.
pub fn merge(layers: &[Layer], out: impl Write) -> Result<(), LayerError> {
    let newest = layers.last().ok_or_else(|| LayerError::Invalid("nothing to merge".into()))?;
    let extents = resolve(layers)?;

    let mut runs = Vec::new();
    for &Extent { first_page, pages, source } in &extents {
        Run { first_page, pages, zero: source == Source::Zeros }.append_to(&mut runs);
    }
    let out = io::BufWriter::with_capacity(CHUNK, out);
    let mut writer = Writer::new(out, newest.kind(), newest.size(), &runs, newest.attachment())?;
    let mut buffer = vec![0; CHUNK];
    for extent in &extents {
        let Source::Layer { index, offset } = extent.source else { continue };
        let length = extent.pages * PAGE_SIZE;
        for done in (0..length).step_by(CHUNK) {
            let chunk = &mut buffer[..piece(length - done, CHUNK)];
            layers[index].file().read_exact_at(chunk, offset + done)?;
            writer.write_all(chunk)?;
        }
    }
    layers.iter().try_for_each(|layer| verify(layer).map(drop))?;
    writer.finish().map(drop)
}

/// Writes a layer that replaces a whole device with `raw`, a whole number of pages. Pages of
/// zeros take no room.
pub fn from_raw(kind: Kind, raw: &[u8], out: impl Write) -> Result<(), LayerError> {
    let mut runs = Vec::new();
    for (first_page, page) in (0..).zip(raw.chunks_exact(PAGE)) {
        Run { first_page, pages: 1, zero: page == [0; PAGE] }.append_to(&mut runs);
    }
    let mut writer = Writer::new(out, kind, raw.len() as u64, &runs, &[])?;
    let mut rest = raw;
    for run in &runs {
        let pages;
        (pages, rest) = rest.split_at(piece(run.pages * PAGE_SIZE, rest.len()));
        if !run.zero {
            writer.write_all(pages)?;
        }
    }
    writer.finish().map(drop)
}
