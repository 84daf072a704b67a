//! Finds what a guest has changed. Only the folders whose digest differs are listed, and only the
//! files whose version differs are read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use caisson_client::{Client, escape};
use caisson_model::text::{escape_path, unescape_path};
use caisson_model::{Error, FileInfo, FileKind, Page, Result};
use caisson_patch::{IGNORE_FILE, is_dot_git};
use futures_util::{StreamExt, TryStreamExt, stream};

use crate::host_folder::{Content, folders_above, shown, split};
use crate::ignored::{By, Ignored};
use crate::left_out::LeftOut;
use crate::record::{Fingerprint, GUEST_FOLDER, Record, Written};
use crate::selection::{MAX_FILES, largest, mib};

/// How many files are read at once.
const AT_ONCE: usize = 8;
/// The most of a guest's rules on what to ignore, in all.
const MAX_RULES: u64 = 256 << 10;
/// As in the kernel.
const MAX_NAME: usize = 255;
/// The most folders within each other.
const MAX_DEPTH: usize = 128;

pub(crate) struct Change {
    /// What both sides had last.
    pub base: Option<Fingerprint>,
    /// What the guest has now.
    pub new: Option<Content>,
}

#[derive(Default)]
pub(crate) struct Changes {
    pub files: BTreeMap<PathBuf, Change>,
    pub new_empty_folders: Vec<PathBuf>,
    /// Those that the guest no longer has.
    pub gone_folders: BTreeSet<PathBuf>,
    /// The guest's repository has new objects.
    pub has_new_objects: bool,
    pub left_out: Vec<LeftOut>,
}

impl Changes {
    fn is_ignored(&mut self, ignored: &mut Ignored, path: &Path, is_folder: bool) -> Result<bool> {
        let by = ignored.covers(path, is_folder)?;
        if by == Some(By::HostAlone) && ignored.covers(split(path).0, true)?.is_none() {
            self.left_out.push(LeftOut::new(path, "this host's git ignores it"));
        }
        Ok(by.is_some())
    }
}

/// A sandbox's files.
#[derive(Clone, Copy)]
pub(crate) struct Guest<'a> {
    pub client: &'a Client,
    pub route: &'a str,
}

impl Guest<'_> {
    fn at(&self, call: &str, path: &Path) -> String {
        let whole = escape_path(&Path::new(GUEST_FOLDER).join(path));
        format!("{}/{call}?path={}", self.route, escape(&whole))
    }

    /// The file, which was listed with this size.
    pub async fn read(self, path: &Path, size: u64) -> Result<Vec<u8>> {
        let mut pieces = self.client.download(&self.at("files", path)).await?;
        let mut content = Vec::new();
        while content.len() as u64 <= size
            && let Some(piece) = pieces.try_next().await?
        {
            content.extend_from_slice(&piece);
        }
        match content.len() as u64 == size {
            true => Ok(content),
            false => {
                Err(Error::invalid("it changed while it was read; try again").during(shown(path)))
            }
        }
    }

    async fn folders(self) -> Result<BTreeMap<PathBuf, String>> {
        let route = self.at("tree", "".as_ref()) + "&only_folders=true";
        let listed = self.client.get::<Page<FileInfo>>(&route).await?.items;
        listed.into_iter().map(|it| Ok((plain(&it.name)?, it.version))).collect()
    }

    async fn list(self, folder: &Path) -> Result<BTreeMap<PathBuf, FileInfo>> {
        let listed = self.client.get::<Page<FileInfo>>(&self.at("dir", folder)).await?.items;
        let named = |info: FileInfo| match plain(&info.name)? {
            name if name.iter().count() == 1 => Ok((folder.join(name), info)),
            _ => Err(impossible(&info.name)),
        };
        listed.into_iter().map(named).collect()
    }
}

/// A guest's path, if it is only names.
fn plain(text: &str) -> Result<PathBuf> {
    let path = unescape_path(text);
    let is_name =
        |it: &[u8]| !matches!(it, b"" | b"." | b"..") && !it.contains(&0) && it.len() <= MAX_NAME;
    let mut names = path.as_os_str().as_encoded_bytes().split(|byte| *byte == b'/');
    if text.is_empty() || names.all(is_name) { Ok(path) } else { Err(impossible(text)) }
}

fn impossible(name: &str) -> Error {
    Error::invalid(format!("the guest lists a file that cannot exist: {name:.200?}"))
}

pub(crate) async fn find(
    guest: Guest<'_>,
    record: &Record,
    written: &Written,
    mut ignored: Ignored,
) -> Result<Changes> {
    let copied = record.files.iter().map(|(path, it)| (unescape_path(path), Some(it)));
    let since = written.iter().map(|(path, it)| (unescape_path(path), it.as_ref()));
    let mut base = BTreeMap::new();
    base.extend(copied.chain(since));
    let mut known_in = BTreeMap::<_, Vec<_>>::new();
    base.keys().for_each(|path| known_in.entry(split(path).0).or_default().push(path));
    // After a rollback, a file that was written back has its first version again.
    let revisited =
        BTreeSet::from_iter(written.keys().map(|it| split(&unescape_path(it)).0.to_owned()));

    if written.keys().any(|path| Path::new(path).ends_with(IGNORE_FILE)) {
        ignored.keep(&record.rules);
    }
    let folders = guest.folders().await?;
    if !folders.contains_key(Path::new("")) {
        return Err(impossible(GUEST_FOLDER));
    }
    let mut changes = Changes::default();
    let (mut suspects, mut rules_left, mut listed_count) = (BTreeMap::new(), MAX_RULES, 0);
    for (folder, version) in &folders {
        let first_version = record.folder_versions.get(&escape_path(folder));
        if first_version == Some(version) && !revisited.contains(folder) {
            continue;
        }
        if folder.starts_with(".git") && record.tips.is_some() {
            changes.has_new_objects |= folder.starts_with(".git/objects");
            continue;
        }
        let is_known = first_version.is_some() || known_in.contains_key(&**folder);
        if folders_above(folder).any(|above| is_dot_git(split(above).1))
            || folder.iter().count() > MAX_DEPTH + 1
            || (!is_known && changes.is_ignored(&mut ignored, folder, true)?)
        {
            continue;
        }
        if is_dot_git(split(folder).1) {
            changes.left_out.push(LeftOut::new(folder, "it is a repository's own folder"));
            continue;
        }
        if folder.iter().count() > MAX_DEPTH {
            changes.left_out.push(LeftOut::new(folder, "it is too deep"));
            continue;
        }
        let listed = guest.list(folder).await?;
        let has_changed = |path: &Path, info: &FileInfo| {
            let key = escape_path(path);
            record.file_versions.get(&key) != Some(&info.version) || written.contains_key(&key)
        };
        let rules = folder.join(IGNORE_FILE);
        if let Some(info) =
            listed.get(&rules).filter(|it| it.kind == FileKind::File && has_changed(&rules, it))
            && let Some(left) = rules_left.checked_sub(info.size)
        {
            rules_left = left;
            ignored.changed_by_guest(folder, &guest.read(&rules, info.size).await?)?;
        }
        if listed.is_empty() && !is_known {
            changes.new_empty_folders.push(folder.clone());
        }
        let is_gone =
            |path: &&&PathBuf| listed.get(**path).is_none_or(|it| it.kind == FileKind::Dir);
        let gone = known_in.get(&**folder).into_iter().flatten().filter(is_gone);
        suspects.extend(gone.map(|path| ((*path).clone(), None)));
        for (path, info) in listed {
            let is_copied = base.get(&path).is_some_and(Option::is_some);
            if info.kind != FileKind::Dir
                && has_changed(&path, &info)
                && (is_copied || !changes.is_ignored(&mut ignored, &path, false)?)
            {
                suspects.insert(path, Some(info));
            }
        }
        listed_count += 1;
        if suspects.len() + changes.left_out.len() + listed_count > MAX_FILES {
            let most = largest(suspects.keys().map(|path| (&**path, 1)), |n| format!("{n} files"));
            return Err(too_much(&format!("{MAX_FILES} files and folders"), &most));
        }
    }
    let copied_folders = record.folder_versions.keys().filter_map(|it| plain(it).ok());
    let known_folders =
        copied_folders.chain(base.keys().flat_map(|it| folders_above(it)).map(PathBuf::from));
    changes.gone_folders =
        known_folders.filter(|it| !folders.contains_key(it) && !it.starts_with(".git")).collect();
    let in_gone = changes.gone_folders.iter().filter_map(|folder| known_in.get(&**folder));
    suspects.extend(in_gone.flatten().map(|path| ((*path).clone(), None)));

    for (path, _) in
        suspects.extract_if(.., |_, it| it.as_ref().is_some_and(|it| it.kind == FileKind::Other))
    {
        changes.left_out.push(LeftOut::new(&path, "it is a device, a pipe or a socket"));
    }
    for (path, new) in read_all(guest, suspects, record.max_mib).await? {
        let base = base.get(&path).copied().flatten().cloned();
        if new.as_ref().map(Fingerprint::of) != base {
            changes.files.insert(path, Change { base, new });
        }
    }
    Ok(changes)
}

async fn read_all(
    guest: Guest<'_>,
    files: BTreeMap<PathBuf, Option<FileInfo>>,
    max_mib: u64,
) -> Result<Vec<(PathBuf, Option<Content>)>> {
    let sizes = || files.iter().filter_map(|(path, info)| Some((&**path, info.as_ref()?.size)));
    if sizes().map(|(_, size)| size).fold(0, u64::saturating_add) > max_mib.saturating_mul(1 << 20)
    {
        return Err(too_much(&format!("{max_mib} MiB"), &largest(sizes(), mib)));
    }
    let reads = Vec::from_iter(files.into_iter().map(|(path, info)| read_one(guest, path, info)));
    stream::iter(reads).buffer_unordered(AT_ONCE).try_collect().await
}

async fn read_one(
    guest: Guest<'_>,
    path: PathBuf,
    info: Option<FileInfo>,
) -> Result<(PathBuf, Option<Content>)> {
    let content = match info {
        None => None,
        Some(FileInfo { target: Some(target), .. }) => Some(Content::link(unescape_path(&target))),
        Some(info) => Some(Content::file(guest.read(&path, info.size).await?, info.mode)),
    };
    Ok((path, content))
}

fn too_much(limit: &str, most: &str) -> Error {
    Error::invalid(format!(
        "the changes pass {limit}, most of all in {most}; let git ignore what need not come back"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_guests_path_is_only_names() {
        for text in ["..", "a/../..", "/etc", "a//b", "a/", "./a", "a\0b", &"n".repeat(256)] {
            assert!(plain(text).is_err(), "{text}");
        }
        assert_eq!(plain("a/..b/é f").unwrap(), Path::new("a/..b/é f"));
    }
}
