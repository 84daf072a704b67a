//! Keeps the data folder from other users, even if it was copied or restored without its modes.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

/// The bit of a folder that is meant for everyone, such as `/tmp`.
const STICKY: u32 = 0o1000;
/// Each has logs beside it, whose names begin with its own.
pub(super) const DATABASES: [&str; 3] = ["caisson.db", "journal.db", "secrets.db"];
const OTHERS: [&str; 8] =
    ["authority.pem", "blobs", "joining", "layers", "local", "output", "run", "token"];
/// What may be there besides, and is the user's or the file system's.
const TOLERATED: [&str; 2] = ["grants", "lost+found"];

/// Takes all rights from the group and from others. A folder that holds other things too, as a home
/// folder does, keeps its own mode.
pub(super) fn make_private(root: &Path) -> io::Result<()> {
    let mut is_shared = false;
    for entry in fs::read_dir(root)? {
        let name = entry?.file_name();
        let name = name.to_string_lossy();
        if OTHERS.contains(&&*name) || DATABASES.iter().any(|database| name.starts_with(database)) {
            restrict(&root.join(&*name))?;
        } else {
            is_shared |= !TOLERATED.contains(&&*name);
        }
    }
    // A volume's root may be another user's.
    let is_ours = fs::metadata(root)?.uid() == rustix::process::geteuid().as_raw();
    let is_public = fs::metadata(root)?.mode() & STICKY != 0;
    if is_ours && !is_shared && !is_public { restrict(root) } else { Ok(()) }
}

fn restrict(path: &Path) -> io::Result<()> {
    let restricted = fs::metadata(path).and_then(|found| match found.mode() & 0o7777 {
        mode if mode & 0o077 == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !0o077)),
    });
    match restricted {
        // A database's log comes and goes.
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(io::Error::new(
            error.kind(),
            format!(
                "{} is open to other users, and cannot be made private: {error}",
                path.display()
            ),
        )),
        _ => Ok(()),
    }
}
