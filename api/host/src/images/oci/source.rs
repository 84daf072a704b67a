//! Tells apart the things that `from` may be: a registry's reference, or a path on the host.

use caisson_model::{Error, Result, image_source};
pub(super) use oci_spec::distribution::Reference;

const REGISTRY_PREFIX: &str = "docker://";
const MAX_LENGTH: usize = 4096;

#[derive(Debug, PartialEq)]
pub(crate) enum Source {
    Registry(Reference),
    /// `PATH[:TAG]`.
    Local(String),
}

impl Source {
    pub(super) fn parse(from: &str) -> Result<Self> {
        if from.len() > MAX_LENGTH {
            return Err(Error::invalid(format!("a reference is at most {MAX_LENGTH} bytes")));
        }
        if let Some(path) = image_source::path(from) {
            return Ok(Self::Local(path.into()));
        }
        let reference = from.strip_prefix(REGISTRY_PREFIX).unwrap_or(from).parse();
        reference.map(Self::Registry).map_err(|error| {
            Error::invalid(format!(
                "{error}; write [HOST[:PORT]/]name[:TAG][@sha256:DIGEST] with the name in lower \
                 case, or a path that starts with `/` or `./`"
            ))
        })
    }
}
