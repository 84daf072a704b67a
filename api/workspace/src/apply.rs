//! Writes screened changes into the user's folder: all of them, or none if one conflicts.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use caisson_files::{Draft, Walk, handle_path, look_up, replace};
use caisson_model::{Code, Error, Result};
use caisson_patch::Mode;

use crate::changes::{Change, Changes};
use crate::host_folder::{Content, HostFolder, about, folders_above, shown, split};
use crate::record::Fingerprint;

/// How many conflicts an error names.
const MAX_NAMED: usize = 100;

/// Fails if the user has changed what the guest has. A file that is already as the guest's is no
/// conflict, so an apply that broke off can be repeated.
pub(crate) fn check(host: &HostFolder, changes: &Changes) -> Result<()> {
    let mut conflicts = Vec::new();
    for (path, change) in &changes.files {
        if conflicts_here(host, changes, path, change)? {
            conflicts.push(shown(path));
        }
    }
    if conflicts.is_empty() {
        return Ok(());
    }
    let count = conflicts.len();
    if count > MAX_NAMED {
        conflicts.splice(MAX_NAMED.., [format!("and {} more", count - MAX_NAMED)]);
    }
    let list = conflicts.join("\n  ");
    Err(Error::new(
        Code::Conflict,
        format!("nothing was written, as these have changed here too:\n  {list}"),
    ))
}

fn conflicts_here(
    host: &HostFolder,
    changes: &Changes,
    path: &Path,
    change: &Change,
) -> Result<bool> {
    let here = host.read(path)?.as_ref().map(Fingerprint::of);
    let new = change.new.as_ref().map(Fingerprint::of);
    if ![&change.base, &new].iter().any(|it| Fingerprint::is_like(it.as_ref(), here.as_ref())) {
        return Ok(true);
    }
    if new.is_none() || here.is_some() {
        return Ok(false);
    }
    let is_removed = |path: &Path| changes.files.get(path).is_some_and(|it| it.new.is_none());
    for above in folders_above(path) {
        let is_file_here =
            host.describe(above)?.is_some_and(|it| !it.is_dir()) && !is_removed(above);
        if is_file_here || changes.files.get(above).is_some_and(|it| it.new.is_some()) {
            return Ok(true);
        }
    }
    // A folder in its place must be gone after the removals.
    let Some(folder) = host.folder(path).map_err(about(path))? else {
        return Ok(host.describe(path)?.is_some());
    };
    let mut stays = !changes.gone_folders.contains(path);
    for found in Walk::below(folder, path).map_err(about(path))? {
        let found = found.map_err(about(path))?;
        stays |= !is_removed(&found.path) && !changes.gone_folders.contains(&found.path);
    }
    Ok(stays)
}

/// Each file is the old one or the new one, whenever this ends.
pub(crate) fn write(host: &HostFolder, changes: &Changes) -> Result<()> {
    let remove = |path: &PathBuf, how: fn(PathBuf) -> io::Result<()>| {
        let (parent, name) = split(path);
        host.folder(parent)?.map_or(Ok(()), |folder| how(handle_path(&folder).join(name)))
    };
    for (path, _) in changes.files.iter().filter(|(_, change)| change.new.is_none()) {
        if host.describe(path)?.is_some_and(|found| !found.is_dir()) {
            remove(path, fs::remove_file).map_err(about(path))?;
        }
    }
    // One that still holds something, such as what git ignores, stays.
    changes.gone_folders.iter().rev().for_each(|folder| drop(remove(folder, fs::remove_dir)));
    for (path, change) in &changes.files {
        if let Some(new) = &change.new {
            let (parent, name) = split(path);
            let base = change.base.as_ref().map(|it| it.permissions);
            host.make_folder(parent)
                .and_then(|folder| put(&folder, name, new, base))
                .map_err(about(path))?;
        }
    }
    changes.new_empty_folders.iter().for_each(|folder| drop(host.make_folder(folder)));
    // The sandbox may be deleted next.
    Ok(rustix::fs::syncfs(File::open(&host.path)?).map_err(io::Error::from)?)
}

fn put(
    folder: &File,
    name: &OsStr,
    new: &Content,
    base_permissions: Option<u32>,
) -> io::Result<()> {
    if new.blob.mode == Mode::Link {
        let target = OsStr::from_bytes(&new.blob.content);
        return replace(folder, name, |at| rustix::fs::symlinkat(target, folder, at));
    }
    let draft = Draft::new(folder, new.permissions & 0o755 | 0o400)?;
    if let Some(old) = look_up(folder, name)?.filter(|(_, old)| old.is_file()) {
        let here = draft.inherit(&old)? & old.1.mode() & 0o777;
        // Whoever could read it may now run it, and nobody gains any other right.
        let changed = new.permissions & (here | (here & 0o444) >> 2 | 0o200) | 0o400;
        let mode = if base_permissions == Some(new.permissions) { here } else { changed };
        // File systems that keep no modes, such as FAT, refuse.
        let _ = draft.file().set_permissions(Permissions::from_mode(mode));
    }
    draft.file().write_all(&new.blob.content)?;
    draft.publish(name)
}
