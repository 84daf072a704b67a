//! Copies a folder into a new sandbox.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use axum::body::Body;
use caisson_client::{Client, escape, sandbox};
use caisson_files::Walk;
use caisson_model::text::escape_path;
use caisson_model::{Error, FileInfo, FileKind, NewSandbox, Page, Result, random_hex};
use caisson_patch::{IGNORE_FILE, Mode};
use http::Method;
use tar::{EntryType, Header};
use tempfile::TempDir;
use tokio::task::spawn_blocking;

use crate::git::top_of;
use crate::history;
use crate::host_folder::{HostFolder, about, split};
use crate::pipe::written_by;
use crate::record::{Fingerprint, GUEST_FOLDER, LABEL, Record, Store};
use crate::selection::Selection;

/// A larger copy gets a disk of four times its size, and this much more, unless one is asked for.
const LARGE_MIB: u64 = 256;
const SPARE_MIB: u64 = 4096;

/// A folder that is ready to be copied in.
pub struct Upload {
    name: String,
    host: HostFolder,
    selection: Selection,
    /// A folder that holds the guest's `.git`, and the objects at which its references point.
    history: Option<(TempDir, BTreeSet<String>)>,
    size: u64,
    max_mib: u64,
    /// The repository of which the folder is only a part. Its history is not copied.
    pub part_of: Option<PathBuf>,
}

impl Upload {
    /// Fails for a folder that is missing or too large, which should not cost the start of a sandbox.
    pub async fn prepare(folder: PathBuf, max_mib: u64) -> Result<Self> {
        let prepare = move || {
            let host = HostFolder::open(&folder)?;
            let top = top_of(&host.path)?;
            let selection = Selection::of(&host, top.is_some())?;
            let mut size = selection.size_within(0, max_mib)?;
            let (mut history, part_of) = (None, top.clone().filter(|top| *top != host.path));
            if top.is_some() && part_of.is_none() {
                let made = tempfile::tempdir()?;
                let tips = history::copy(&host.path, made.path())?;
                let sizes = Walk::new(made.path())?.flatten().map(|found| found.metadata.len());
                size = selection.size_within(sizes.sum(), max_mib)?;
                history = Some((made, tips));
            }
            Ok(Self { name: random_hex::<8>()?, host, selection, history, size, max_mib, part_of })
        };
        spawn_blocking(prepare).await?
    }

    /// Makes a sandbox work in the copy, and have room for it.
    pub fn shape(&self, new: &mut NewSandbox) {
        new.labels.insert(LABEL.into(), self.name.clone());
        new.cwd.get_or_insert(GUEST_FOLDER.into());
        let mib = self.size >> 20;
        if mib > LARGE_MIB && new.snapshot.is_none() {
            new.disk_mib.get_or_insert(u32::try_from(4 * mib + SPARE_MIB).unwrap_or(u32::MAX));
        }
    }

    /// Copies it in as `owner`'s, and keeps its record under `state`.
    pub async fn send(self, client: &Client, id: &str, owner: &str, state: &Path) -> Result<()> {
        let (upload, route) = (Arc::new(self), sandbox(id));
        let is_taken =
            client.get::<Page<FileInfo>>(&format!("{route}/dir?path={GUEST_FOLDER}")).await;
        if is_taken.is_ok_and(|listed| !listed.items.is_empty()) {
            // What is there would come back as the sandbox's work.
            let message = format!("the image or snapshot has files in {GUEST_FOLDER} already");
            return Err(Error::invalid(message));
        }
        let ((done, files), packed) = (tokio::sync::oneshot::channel(), upload.clone());
        let tar = written_by(move |out| packed.pack(out).map(|files| drop(done.send(files))));
        let put = format!("{route}/archive?path={GUEST_FOLDER}&owner={}", escape(owner));
        client.send(Method::PUT, &put, Body::from_stream(tar)).await?;

        let tree: Page<FileInfo> = client.get(&format!("{route}/tree?path={GUEST_FOLDER}")).await?;
        let versions = |are_folders: bool| {
            let of_kind = tree.items.iter().filter(|it| (it.kind == FileKind::Dir) == are_folders);
            of_kind.map(|it| (it.name.clone(), it.version.clone())).collect()
        };
        let mut rules = BTreeMap::new();
        for path in upload.selection.files.keys().filter(|path| path.ends_with(IGNORE_FILE)) {
            let text = upload.host.read(path)?.map(|it| it.blob.content).unwrap_or_default();
            rules.insert(escape_path(split(path).0), String::from_utf8_lossy(&text).into());
        }
        let record = Record {
            rules,
            folder: escape_path(&upload.host.path),
            max_mib: upload.max_mib,
            files: files.await.map_err(Error::internal)?,
            file_versions: versions(false),
            folder_versions: versions(true),
            tips: upload.history.as_ref().map(|(_, tips)| tips.clone()),
        };
        Store::at(state, &upload.name)?.save("record", &record)
    }

    /// Writes the tar, and gives the fingerprint of exactly what is in it.
    fn pack(&self, out: impl Write) -> Result<BTreeMap<String, Fingerprint>> {
        let (mut tar, mut files) = (tar::Builder::new(out), BTreeMap::new());
        let Selection { files: chosen, folders } = &self.selection;
        // Each folder comes right before what it holds.
        for path in BTreeSet::from_iter(chosen.keys().chain(folders)) {
            let Some(found) = self.host.describe(path)? else { continue };
            let mut header = Header::new_gnu();
            header.set_mode(found.mode() & 0o777);
            header.set_mtime(found.mtime().try_into().unwrap_or_default());
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(0);
            if found.is_dir() {
                header.set_entry_type(EntryType::Directory);
                tar.append_data(&mut header, path, &[][..]).map_err(about(path))?;
            } else if let Some(content) = self.host.read(path)? {
                let bytes = &content.blob.content[..];
                let appended = if content.blob.mode == Mode::Link {
                    header.set_entry_type(EntryType::Symlink);
                    tar.append_link(&mut header, path, OsStr::from_bytes(bytes))
                } else {
                    header.set_size(bytes.len() as u64);
                    tar.append_data(&mut header, path, bytes)
                };
                appended.map_err(about(path))?;
                files.insert(escape_path(path), Fingerprint::of(&content));
            }
        }
        if let Some((made, _)) = &self.history {
            tar.mode(tar::HeaderMode::Deterministic);
            tar.append_dir_all(".git", made.path().join(".git"))?;
        }
        tar.into_inner()?.flush()?;
        Ok(files)
    }
}
