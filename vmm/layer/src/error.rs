//! What can be wrong with a layer.

use std::io;

use crate::VERSION;

/// Why a layer cannot be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LayerError {
    /// The file does not begin as a layer does.
    #[error("the file is not a caisson layer")]
    NotALayer,
    /// A later release wrote the layer, in this version of the format.
    #[error("the layer is in format {0}, and this release reads up to {VERSION}; upgrade caisson")]
    NewerVersion(u32),
    /// The file ends early.
    #[error("the layer is truncated: {found} of at least {expected} bytes; get a whole copy")]
    Truncated {
        /// The length that the part read so far calls for.
        expected: u64,
        /// The file's length.
        found: u64,
    },
    /// The file is not what was written.
    #[error("the layer was altered or damaged: {0}; get an intact copy")]
    Altered(&'static str),
    /// The layer, or the chain, breaks a rule or a limit of the format.
    #[error("the layer is not valid: {0}")]
    Invalid(String),
    /// The file or the stream failed.
    #[error("cannot read or write a layer: {0}")]
    Io(#[from] io::Error),
}

impl From<LayerError> for io::Error {
    fn from(error: LayerError) -> Self {
        match error {
            LayerError::Io(error) => error,
            other => Self::new(io::ErrorKind::InvalidData, other),
        }
    }
}
