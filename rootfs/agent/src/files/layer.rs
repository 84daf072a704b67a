//! Unpacks uploads: an image's layer, or a plain copy. Either may be compressed.

use std::fs;
use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use caisson_agent_protocol::CHUNK;
use flate2::bufread::MultiGzDecoder;

use super::archive;
use super::extract::{Extractor, Style};
use crate::fault::{About, Result};

/// The window of a copy: 8 MiB, which is all that `zstd -19` needs.
const COPY_WINDOW_LOG: u32 = 23;

/// Applies an OCI layer to the tree at `root`. A zstd window may be up to 2^`window_log` bytes.
pub fn apply_layer(root: &Path, source: impl Read, window_log: u32) -> Result {
    extract(Extractor::new(root, Style::Layer), decompress(source, window_log)?)
}

/// Unpacks a tar into a folder, which is made if it is missing.
pub fn unpack(folder: &Path, source: impl Read) -> Result {
    let made = fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder));
    let root = made.about(folder.display())?;
    extract(Extractor::new(&root, Style::Copy), decompress(source, COPY_WINDOW_LOG)?)
}

fn extract(mut extractor: Extractor<'_>, tar: impl Read) -> Result {
    archive::read(tar, |member, content| extractor.add(member, content))?;
    Ok(extractor.leave_folder()?)
}

fn decompress<'a>(mut source: impl Read + 'a, window_log: u32) -> Result<Box<dyn Read + 'a>> {
    let mut magic = Vec::new();
    source.by_ref().take(4).read_to_end(&mut magic)?;
    let whole = Cursor::new(magic.clone()).chain(source);
    Ok(match magic[..] {
        [0x1f, 0x8b, 8, _] => {
            let decoder = MultiGzDecoder::new(BufReader::with_capacity(CHUNK, whole));
            Box::new(BufReader::with_capacity(CHUNK, decoder))
        }
        // A frame, or one of the skippable frames that may come before it.
        [0x28, 0xb5, 0x2f, 0xfd] | [0x50..=0x5f, 0x2a, 0x4d, 0x18] => {
            let mut decoder = zstd::Decoder::new(whole)?;
            decoder.window_log_max(window_log)?;
            Box::new(decoder)
        }
        _ => Box::new(whole),
    })
}

#[cfg(test)]
mod tests;
