//! Tells apart the things that an image's name or its `from` may be, without looking anything up.

use std::path::Path;

/// The spellings of skopeo and podman. What lies at the path decides how it is read.
const LOCAL_PREFIXES: [&str; 3] = ["oci:", "oci-archive:", "docker-archive:"];

/// Whether an image's name says where to get it. A bare word never does, so that a slip of the
/// finger cannot run a stranger's image.
pub fn is_named_by(image: &str) -> bool {
    image.contains(['/', ':', '@'])
}

/// The `PATH[:TAG]` on the host that `from` names, unless it is a registry's reference.
pub fn path(from: &str) -> Option<&str> {
    let plain = from.starts_with(['/', '.']) || from.ends_with(".tar");
    LOCAL_PREFIXES.iter().find_map(|it| from.strip_prefix(it)).or(plain.then_some(from))
}

/// `from`, with any path in it made absolute: a daemon has its own working directory.
pub fn anchor(from: &str) -> String {
    let Some(path) = path(from) else { return from.into() };
    let absolute = std::path::absolute(Path::new(path)).unwrap_or_else(|_| path.into());
    format!("{}{}", from.strip_suffix(path).unwrap_or_default(), absolute.display())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_keeps_its_prefix_and_tag_when_it_is_anchored() {
        let here = std::env::current_dir().unwrap();
        let here = here.display();
        assert_eq!(anchor("oci:out:v1"), format!("oci:{here}/out:v1"));
        assert_eq!(anchor("app.tar"), format!("{here}/app.tar"));
        assert_eq!(anchor("images.test/app:1"), "images.test/app:1");
    }

    #[test]
    fn a_bare_word_names_no_source() {
        assert!(!["nope", "my.image", "app.tar"].into_iter().any(is_named_by));
        assert!(["app:1", "team/app", "./app.tar"].into_iter().all(is_named_by));
    }
}
