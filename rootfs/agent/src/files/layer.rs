//! Applies an image's layer, and decompresses uploads.

use std::io::{BufReader, Cursor, Read};
use std::path::Path;

use caisson_agent_protocol::CHUNK;
use caisson_files::archive;
use flate2::bufread::MultiGzDecoder;

use super::extract::Extractor;
use crate::fault::{About, Result};

/// Applies an OCI layer to the tree at `root`. A zstd window may be up to 2^`window_log` bytes.
pub fn apply_layer(root: &Path, source: impl Read, window_log: u32) -> Result {
    let mut extractor = Extractor::new(root);
    // Some builders leave a tar's end out, and a layer's digest shows that it is whole.
    let _ = archive::read(decompress(source, window_log)?, |member, content| {
        extractor.add(member, content).about(member.path.display())
    })?;
    Ok(extractor.leave_folder()?)
}

pub fn decompress<'a>(mut source: impl Read + 'a, window_log: u32) -> Result<Box<dyn Read + 'a>> {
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
