//! Lists what is in the data folder, with the room that each thing takes.

use std::collections::{BTreeMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use caisson_model::{Error, LayerId, Result, SandboxId};
use walkdir::WalkDir;

use crate::layout::{DOWNLOADS, Folder};
use crate::modes::DATABASES;

/// The unit of `st_blocks`.
const BLOCK: u64 = 512;

/// What a file is, going by its path.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Content {
    Layer(LayerId),
    Output(SandboxId),
    Downloads,
    Database,
    System,
    /// The outermost file or folder that is none of those.
    Unknown(PathBuf),
}

#[derive(Debug, Clone, Copy, Default)]
pub struct Measured {
    pub files: u64,
    pub bytes: u64,
}

pub type Inventory = BTreeMap<Content, Measured>;

impl Measured {
    pub fn add(&mut self, file: &Metadata) {
        self.files += u64::from(!file.is_dir());
        self.bytes += file.blocks() * BLOCK;
    }
}

impl Folder {
    /// Counts as `du` does: the blocks in use, a file with several names once, and a symbolic link
    /// without its target. This blocks.
    pub fn inventory(&self) -> Result<Inventory> {
        let (mut inventory, mut seen) = (Inventory::new(), HashSet::new());
        for entry in WalkDir::new(self.root().canonicalize()?).sort_by_file_name() {
            let (entry, file) = match entry.and_then(|it| it.metadata().map(|file| (it, file))) {
                Ok(found) => found,
                // It has gone meanwhile, or is another user's, as `lost+found` is.
                Err(error) if is_out_of_reach(&error) => continue,
                Err(error) => return Err(Error::internal(error)),
            };
            if file.nlink() > 1 && !seen.insert((file.dev(), file.ino())) {
                continue;
            }
            let above = entry.path().components().count() - entry.depth();
            let path: PathBuf = entry.path().components().skip(above).collect();
            inventory.entry(content_of(&path)).or_default().add(&file);
        }
        Ok(inventory)
    }
}

fn is_out_of_reach(error: &walkdir::Error) -> bool {
    use io::ErrorKind::{NotFound, PermissionDenied};
    error.io_error().is_some_and(|error| matches!(error.kind(), NotFound | PermissionDenied))
}

fn content_of(path: &Path) -> Content {
    let text = path.to_string_lossy();
    let is_database = |name: &str| {
        let log = DATABASES.iter().find_map(|database| name.strip_prefix(database));
        matches!(log, Some("" | "-wal" | "-shm" | "-journal"))
    };
    match text.split('/').collect::<Vec<_>>()[..] {
        ["layers", name] if name.starts_with(LayerId::PREFIX) => {
            Content::Layer(name.trim_end_matches(".part").to_owned().into())
        }
        ["output", id, ..] if id.starts_with(SandboxId::PREFIX) => {
            Content::Output(id.to_owned().into())
        }
        [DOWNLOADS, name] if is_download(name) => Content::Downloads,
        [name] if is_database(name) => Content::Database,
        ["" | "layers" | "output" | "run" | DOWNLOADS | "token" | "authority.pem" | "joining"]
        | ["run", "ballast"]
        | ["grants", ..] => Content::System,
        ["run", name] if name.ends_with(".lock") || name.ends_with(".sock") => Content::System,
        ["layers" | "output" | "run" | DOWNLOADS, ..] => {
            Content::Unknown(path.components().take(2).collect())
        }
        _ => Content::Unknown(path.components().take(1).collect()),
    }
}

/// Whether a file in the folder of downloads has a name that a pull gives: a SHA-256.
pub fn is_download(name: &str) -> bool {
    name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}
