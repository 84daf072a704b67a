//! What changed in a folder between two saved states, as a patch. Guests serve the files, and the host
//! compares them, so an image needs no git.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStringExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use caisson_agent_protocol::{Entry, unescape_path};
use caisson_host::snapshots::{SavedFolder, file_kind};
use caisson_model::{ByteStream, Code, Error, FileKind, Result};
use caisson_patch::{Blob, IGNORE_FILE, Ignore, Mode, file_patch, is_dot_git};
use futures_util::{StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::paths::checked;
use crate::snapshot::Snapshot;

/// Both versions of a file are held while they are compared.
const MAX_FILE: usize = 32 << 20;
/// The ignore files of one state that are read, together.
const MAX_IGNORE_BYTES: usize = 256 << 10;
/// How many files the daemon compares at once.
static TURNS: Semaphore = Semaphore::const_new(2);

/// The folder in one of the two states.
struct Side {
    folder: SavedFolder,
    files: BTreeMap<PathBuf, Entry>,
}

impl Snapshot {
    /// Streams out what `git apply` takes, to make the folder at `path` as it is here out of how it was
    /// in the snapshot `since`, or else when its sandbox was created. Like git, it leaves out `.git`,
    /// and new files that a `.gitignore` of either state covers.
    pub async fn patch(&self, since: Option<&str>, path: &str) -> Result<ByteStream> {
        let (path, resources) = (checked(path)?, &self.caisson.host().resources);
        let open = async |state| {
            let folder = SavedFolder::open(resources, state, &path).await?;
            let tree = folder.tree().await?;
            let files = tree.iter().flatten().filter_map(tracked).collect();
            Ok::<_, Error>((tree.is_some(), Side { folder, files }))
        };
        let earlier = self.earlier_state(since).await?;
        let ((was_there, before), (is_there, after)) =
            tokio::try_join!(open(earlier), open(self.state()))?;
        if !was_there && !is_there {
            return Err(Error::not_found("folder", &path));
        }
        let changed = changed_paths(&before, &after).await?;
        let sides = Arc::new([before, after]);
        let compare = move |path: PathBuf| {
            let sides = sides.clone();
            async move {
                let (old, new) = tokio::try_join!(sides[0].read(&path), sides[1].read(&path))?;
                let _turn = TURNS.acquire().await;
                Ok(spawn_blocking(move || file_patch(&path, old.as_ref(), new.as_ref()))
                    .await?
                    .into())
            }
        };
        Ok(stream::iter(changed).then(compare).boxed())
    }
}

/// The file by its path, if git could hold it.
fn tracked(entry: &Entry) -> Option<(PathBuf, Entry)> {
    let path = unescape_path(&entry.path);
    let is_plain = |part| matches!(part, Component::Normal(name) if !is_dot_git(name));
    let is_file = matches!(file_kind(entry), FileKind::File | FileKind::Symlink);
    let is_named = path.file_name().is_some() && path.components().all(is_plain);
    (is_file && is_named).then(|| (path.components().collect(), entry.clone()))
}

async fn changed_paths(before: &Side, after: &Side) -> Result<Vec<PathBuf>> {
    let paths: BTreeSet<_> = before.files.keys().chain(after.files.keys()).collect();
    let differs = |path: &&PathBuf| before.files.get(*path) != after.files.get(*path);
    let (old, new): (Vec<_>, Vec<_>) = paths
        .into_iter()
        .filter(differs)
        .cloned()
        .partition(|path| before.files.contains_key(path));
    let rules = tokio::try_join!(before.rules_for(&new), after.rules_for(&new))?;
    let is_wanted =
        move |path: &PathBuf| !rules.0.covers(path, false) && !rules.1.covers(path, false);
    let new = spawn_blocking(|| Vec::from_iter(new.into_iter().filter(is_wanted))).await?;
    let mut changed = [old, new].concat();
    changed.sort_unstable();
    let is_large = |path: &&PathBuf| {
        [before, after]
            .iter()
            .filter_map(|side| side.files.get(*path))
            .any(|it| it.size > MAX_FILE as u64)
    };
    match changed.iter().find(is_large) {
        Some(path) => Err(too_large(path)),
        None => Ok(changed),
    }
}

impl Side {
    /// The rules of the folders that hold these paths.
    async fn rules_for(&self, paths: &[PathBuf]) -> Result<Ignore> {
        let folders: BTreeSet<_> = paths.iter().flat_map(|path| path.ancestors().skip(1)).collect();
        let (mut rules, mut room) = (Ignore::default(), MAX_IGNORE_BYTES);
        for folder in folders {
            let file = self.files.get(&folder.join(IGNORE_FILE));
            if let Some(file) =
                file.filter(|file| file.target.is_none() && !rules.covers(folder, true))
            {
                let text = self.folder.read(&file.path, room).await?.unwrap_or_default();
                room -= text.len();
                rules.add(folder, &text);
            }
        }
        Ok(rules)
    }

    async fn read(&self, path: &Path) -> Result<Option<Blob>> {
        let Some(entry) = self.files.get(path) else { return Ok(None) };
        Ok(Some(match &entry.target {
            Some(target) => Blob {
                mode: Mode::Link,
                content: unescape_path(target).into_os_string().into_vec(),
            },
            None => {
                let content = self.folder.read(&entry.path, MAX_FILE).await?;
                Blob {
                    mode: Mode::of_file(entry.mode),
                    content: content.ok_or_else(|| too_large(path))?,
                }
            }
        }))
    }
}

fn too_large(path: &Path) -> Error {
    let limit = MAX_FILE >> 20;
    let message =
        format!("{path:.200?} is over {limit} MiB, which no patch holds; take an `archive`");
    Error::new(Code::TooLarge, message)
}
