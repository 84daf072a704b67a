//! Tells apart the things that `from` may be: a registry's reference, or a path on the host.

use std::path::Path;

pub(super) use oci_spec::distribution::Reference;

use crate::error::{Error, Result};

/// The spellings of skopeo and podman. What lies at the path decides how it is read.
const LOCAL_PREFIXES: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];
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
        if let Some(path) = path_in(from) {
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

    /// Whether an image's name says where to get it. A bare word never does, so that a slip of the
    /// finger cannot run a stranger's image.
    pub fn is_named_by(image: &str) -> bool {
        image.contains(['/', ':', '@'])
    }

    pub fn is_local(from: &str) -> bool {
        path_in(from).is_some()
    }

    /// `from`, with any path in it made absolute: a daemon has its own working directory.
    pub fn anchor(from: &str) -> String {
        let Some(path) = path_in(from) else { return from.into() };
        let absolute = std::path::absolute(Path::new(path)).unwrap_or_else(|_| path.into());
        format!("{}{}", from.strip_suffix(path).unwrap_or_default(), absolute.display())
    }
}

fn path_in(from: &str) -> Option<&str> {
    let plain = from.starts_with(['/', '.']) || from.ends_with(".tar");
    LOCAL_PREFIXES.iter().find_map(|it| from.strip_prefix(it)).or(plain.then_some(from))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_prefix_and_tag_when_it_is_anchored() {
        let here = std::env::current_dir().unwrap();
        let here = here.display();
        assert_eq!(Source::anchor("oci:out:v1"), format!("oci:{here}/out:v1"));
        assert_eq!(Source::anchor("app.tar"), format!("{here}/app.tar"));
        assert_eq!(Source::anchor("images.test/app:1"), "images.test/app:1");
    }

    #[test]
    fn a_bare_word_names_no_source() {
        assert!(!["nope", "my.image", "app.tar"].into_iter().any(Source::is_named_by));
        assert!(["app:1", "team/app", "./app.tar"].into_iter().all(Source::is_named_by));
    }
}
