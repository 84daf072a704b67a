//! Files, folders and archives. A call has root's rights or a user's, and behind a link no more
//! than those of the link's owner.

mod change;
mod extract;
mod layer;
mod metadata;
mod overwrite;
mod place;
mod read;
mod rights;
mod tree;
mod unpack;
mod watch;

use std::path::{Path, PathBuf};

use caisson_agent_protocol::unescape_path;
use caisson_files::MAX_PATH;
pub use caisson_files::Walk;

pub use self::change::{
    keeping_mtime, make_dir, remove, remove_tree, rename, write, write_if_different,
};
pub use self::extract::{Extractor, resolve};
pub use self::layer::{apply_layer, decompress};
pub use self::metadata::set_metadata;
pub use self::read::{download, list, manifest, pack, read, read_small, stat};
pub use self::rights::Rights;
pub use self::tree::tree;
pub use self::unpack::unpack;
pub use self::watch::watch;
use crate::fault::{Fault, Result};

/// The most symbolic links that one path may pass through, as in the kernel.
const MAX_LINKS: usize = 40;

/// A path from a request. A relative one starts at the root.
pub fn absolute(text: &str) -> Result<PathBuf> {
    let path = unescape_path(text);
    if text.is_empty() || path.as_os_str().len() > MAX_PATH || text.contains('\0') {
        return Err(Fault::invalid(format!("a path is 1 to {MAX_PATH} bytes, none of them NUL")));
    }
    Ok(Path::new("/").join(path))
}
