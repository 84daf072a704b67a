//! Text that callers attach to a file, which is kept in its extended attributes.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use caisson_agent_protocol::METADATA_PREFIX;
use caisson_files::handle_path;
use rustix::fs::{XattrFlags, getxattr, listxattr, removexattr, setxattr};

use super::Rights;
use super::place::{Place, Traversal};
use crate::fault::{About, Result};

/// ext4 keeps all of a file's attributes in one block.
const MAX_BYTES: usize = 4096;

/// What cannot be read is left out.
pub fn metadata_of(handle: &File) -> BTreeMap<String, String> {
    let (path, mut buffer) = (handle_path(handle), [0; MAX_BYTES]);
    let length = listxattr(&path, &mut buffer).unwrap_or(0);
    let names = String::from_utf8_lossy(&buffer[..length]).into_owned();
    let read = |name: &str| {
        let key = name.strip_prefix(METADATA_PREFIX)?;
        let length = getxattr(&path, name, &mut buffer).ok()?;
        Some((key.to_owned(), String::from_utf8_lossy(&buffer[..length]).into_owned()))
    };
    names.split('\0').filter_map(read).collect()
}

pub fn set_metadata(path: &Path, metadata: &BTreeMap<String, String>, rights: &Rights) -> Result {
    let set = |place: Place| {
        let (handle, _) = place.open()?;
        let (file, name) = (handle_path(&handle), |key| format!("{METADATA_PREFIX}{key}"));
        place.rights.change(|| {
            for key in metadata_of(&handle).into_keys() {
                removexattr(&file, name(key))?;
            }
            for (key, value) in metadata {
                setxattr(&file, name(key.clone()), value.as_bytes(), XattrFlags::empty())?;
            }
            Ok(())
        })
    };
    Place::find(path, rights, Traversal::ThroughLink).and_then(set).about(path.display())
}
