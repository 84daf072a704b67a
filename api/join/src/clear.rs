//! Makes a folder whose records the fleet has into a fleet host's. Each step can be done again.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use caisson_folder::Folder;
use caisson_journal::Archive;
use caisson_model::{Result, SandboxId};
use tokio::task::spawn_blocking;

use crate::report::{Progress, Report};

/// The layers stay, as the host's cache.
const STEPS: [fn(&Folder) -> Result<()>; 5] = [
    |folder| Archive::open_database(folder).map(drop),
    |folder| remove_each(folder, is_records, |path| fs::remove_file(path)),
    |folder| remove_each(folder, holds_secrets, wipe),
    remove_output,
    |folder| Ok(File::open(folder.root())?.sync_all()?),
];

pub(crate) async fn clear(folder: &Arc<Folder>, report: Report<'_>) -> Result<()> {
    for step in STEPS {
        report(Progress::Clearing);
        let folder = folder.clone();
        spawn_blocking(move || step(&folder)).await??;
    }
    Ok(())
}

fn is_records(name: &str) -> bool {
    ["caisson.db", "caisson.db-wal", "caisson.db-shm", "caisson.db-journal"].contains(&name)
}

/// The CA's temporary file stays behind if its writer dies.
fn holds_secrets(name: &str) -> bool {
    ["secrets.db", "secrets.db-journal", "authority.pem"].contains(&name)
        || name.strip_prefix(".tmp").is_some_and(|random| random.len() == 6)
}

fn remove_each(
    folder: &Folder,
    is_wanted: fn(&str) -> bool,
    remove: fn(&Path) -> io::Result<()>,
) -> Result<()> {
    for entry in fs::read_dir(folder.root())? {
        let entry = entry?;
        if is_wanted(&entry.file_name().to_string_lossy()) {
            match remove(&entry.path()) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
    }
    Ok(())
}

/// A file that has another name too, as in a backup made of links, keeps its content there.
fn wipe(path: &Path) -> io::Result<()> {
    let found = path.symlink_metadata()?;
    if found.is_file() && found.nlink() == 1 {
        let mut file = File::options().write(true).open(path)?;
        io::copy(&mut io::repeat(0).take(found.len()), &mut file)?;
        file.sync_all()?;
    }
    fs::remove_file(path)
}

fn remove_output(folder: &Folder) -> Result<()> {
    for entry in fs::read_dir(folder.root().join("output"))? {
        let entry = entry?;
        if entry.file_name().to_string_lossy().starts_with(SandboxId::PREFIX) {
            fs::remove_dir_all(entry.path())?;
        }
    }
    Ok(())
}
