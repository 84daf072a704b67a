//! Files, folders and archives. The agent acts as root: a `user` only owns what is made.

mod archive;
mod change;
mod extract;
mod layer;
mod pack;
mod read;
mod walk;
mod watch;

use std::fmt::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub use self::change::{
    keeping_mtime, make_dir, remove, remove_tree, rename, write, write_if_different,
};
pub use self::layer::{apply_layer, unpack};
pub use self::pack::pack;
pub use self::read::{list, manifest, read, read_small, stat};
pub use self::walk::Walk;
pub use self::watch::watch;
use crate::fault::{Fault, Result};

/// The most symbolic links that one path may pass through, as in the kernel.
const MAX_LINKS: usize = 40;
const MAX_PATH: usize = 4095;

/// A path from a request. A relative one starts at the root.
pub fn absolute(path: &str) -> Result<PathBuf> {
    if path.is_empty() || path.len() > MAX_PATH || path.contains('\0') {
        return Err(Fault::invalid(format!("a path is 1 to {MAX_PATH} bytes, none of them NUL")));
    }
    Ok(Path::new("/").join(path))
}

/// A path for a reply, with bytes that are not UTF-8 as `\xNN`.
fn text(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn bytes_that_are_not_text_are_escaped() {
        assert_eq!(text(OsStr::from_bytes(b"caf\xc3\xa9\xff.txt").as_ref()), "café\\xff.txt");
    }
}
