//! Chooses what is copied in: all that git does not ignore, up to a size.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use caisson_model::{Error, Result};

use crate::git::{Run, fields, git};
use crate::host_folder::{HostFolder, folders_above, shown};

/// The most that a workspace holds, with its history, and the most that comes back at once.
pub const DEFAULT_MAX_MIB: u64 = 1024;
/// The most files and folders, likewise.
pub(crate) const MAX_FILES: usize = 200_000;
/// How many of the largest folders a refusal names.
const NAMED: usize = 5;

#[derive(Default)]
pub(crate) struct Selection {
    /// Each file and link, with its size.
    pub files: BTreeMap<PathBuf, u64>,
    pub folders: BTreeSet<PathBuf>,
}

impl Selection {
    pub fn of(host: &HostFolder, is_in_repository: bool) -> Result<Self> {
        // Git lists a plain folder as the working tree of an empty repository.
        let empty = tempfile::tempdir()?;
        let mut selection = Self::default();
        if !is_in_repository {
            git(empty.path(), &["init", "-q", "--bare", "--template="]).bytes()?;
        }
        selection.add(host, "".as_ref(), (!is_in_repository).then(|| empty.path()))?;
        Ok(selection)
    }

    fn add(&mut self, host: &HostFolder, below: &Path, repository: Option<&Path>) -> Result<()> {
        let start = host.path.join(below);
        // The second list has the empty folders.
        for which in ["--cached", "--directory"] {
            let mut list =
                git(&start, &["ls-files", "-z", "--others", "--exclude-standard", which]);
            list.envs(
                repository.into_iter().flat_map(|it| [("GIT_DIR", it), ("GIT_WORK_TREE", &start)]),
            );
            for name in fields(&list.bytes()?).filter(|name| *name != b"./") {
                let path: PathBuf = below.join(OsStr::from_bytes(name)).components().collect();
                let Some(found) = host.describe(&path)? else { continue };
                self.folders.extend(folders_above(&path).map(PathBuf::from));
                if found.is_file() || found.is_symlink() {
                    self.files.insert(path, found.len());
                } else if found.is_dir()
                    && self.folders.insert(path.clone())
                    && host.describe(&path.join(".git"))?.is_some()
                {
                    // A submodule, or another repository, has rules of its own.
                    self.add(host, &path, None)?;
                }
            }
        }
        Ok(())
    }

    /// Its size with `history`, unless that is past a limit.
    pub fn size_within(&self, history: u64, max_mib: u64) -> Result<u64> {
        let size = history + self.files.values().sum::<u64>();
        let count = self.files.len() + self.folders.len();
        let refusal = if count > MAX_FILES {
            let most =
                largest(self.files.keys().map(|path| (&**path, 1)), |n| format!("{n} files"));
            format!(
                "has {count} files and folders, and the limit is {MAX_FILES}. The fullest: {most}"
            )
        } else if size > max_mib.saturating_mul(1 << 20) {
            let sizes = self.files.iter().map(|(path, size)| (&**path, *size));
            let most = largest(sizes.chain([(".git".as_ref(), history)]), mib);
            format!("has {}, and --workspace-mib is {max_mib}. The largest: {most}", mib(size))
        } else {
            return Ok(size);
        };
        Err(Error::invalid(format!("the workspace {refusal}. What git ignores is not copied")))
    }
}

pub(crate) fn mib(bytes: u64) -> String {
    format!("{} MiB", bytes.div_ceil(1 << 20))
}

/// The names at the top that have the greatest sums.
pub(crate) fn largest<'a>(
    amounts: impl Iterator<Item = (&'a Path, u64)>,
    worded: impl Fn(u64) -> String,
) -> String {
    let mut sums = BTreeMap::<_, u64>::new();
    for (path, amount) in amounts.filter(|(_, amount)| *amount > 0) {
        let sum = sums.entry(path.iter().next().unwrap_or_default()).or_default();
        *sum = sum.saturating_add(amount);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, sum)| Reverse(*sum));
    let named = sums.iter().take(NAMED);
    Vec::from_iter(named.map(|(name, sum)| format!("{} ({})", shown(name.as_ref()), worded(*sum))))
        .join(", ")
}
