//! Describes files as E2B's `EntryInfo`.

use std::collections::HashMap;

use caisson_model::{FileInfo, FileKind, Result};
use caisson_service::Files;
use serde_json::{Value, json};

use crate::accounts::Accounts;
use crate::guest::join;

/// How many links one path is followed through, and how many names are looked up for it.
const MAX_LINKS: usize = 8;
const MAX_LOOKUPS: usize = 256;

/// Describes the files of one answer, asking the guest for each further fact only once.
pub(crate) struct Describer<'a> {
    files: &'a Files,
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
    /// The files on the way of the last few links. Many in a row often share most of it.
    seen: HashMap<String, FileInfo>,
}

impl<'a> Describer<'a> {
    pub async fn new(files: &'a Files) -> Result<Self> {
        let sandbox = &files.sandbox;
        let (users, groups) =
            tokio::try_join!(Accounts::users(sandbox), Accounts::groups(sandbox))?;
        Ok(Self { files, users: users.names(), groups: groups.names(), seen: HashMap::new() })
    }

    /// The entry of the file at `path`.
    pub async fn one(files: &'a Files, path: &str) -> Result<Value> {
        let file = files.stat(path).await?;
        Ok(Self::new(files).await?.describe(path, &file).await)
    }

    pub async fn describe(&mut self, path: &str, file: &FileInfo) -> Value {
        let name = |names: &HashMap<u32, String>, number: u32| {
            names.get(&number).cloned().unwrap_or_else(|| number.to_string())
        };
        // A link has its target's type and mode. One that leads nowhere is its own target.
        let behind = if file.target.is_some() { self.resolve(path).await } else { None };
        let (target, FileInfo { kind, mode, .. }) =
            behind.as_ref().map_or((path, file), |it| (&it.0, &it.1));
        json!({
            "name": file.name,
            "path": path,
            "type": match kind {
                FileKind::Dir => "FILE_TYPE_DIRECTORY",
                FileKind::Symlink => "FILE_TYPE_SYMLINK",
                FileKind::File | FileKind::Other => "FILE_TYPE_FILE",
            },
            "size": file.size.min(i64::MAX.cast_unsigned()).to_string(),
            "mode": mode & 0o777,
            "permissions": permissions(file),
            "owner": name(&self.users, file.uid),
            "group": name(&self.groups, file.gid),
            "modifiedTime": file.modified_at,
            "isSymlink": file.kind == FileKind::Symlink,
            "symlinkTarget": file.target.as_ref().map(|_| target),
            "metadata": behind.as_ref().map_or(&file.metadata, |it| &it.1.metadata),
        })
    }

    /// The path with no link in it, and the file that is there.
    async fn resolve(&mut self, path: &str) -> Option<(String, FileInfo)> {
        let names = |path: &str| path.rsplit('/').map(String::from).collect::<Vec<_>>();
        let (mut left, mut real, mut links) = (names(path), "/".to_owned(), 0);
        for _ in 0..MAX_LOOKUPS {
            let Some(name) = left.pop() else { return self.stat(&real).await.map(|it| (real, it)) };
            let next = join(&real, &name);
            match self.stat(&next).await?.target {
                None => real = next,
                Some(_) if links == MAX_LINKS => break,
                Some(target) => {
                    real = if target.starts_with('/') { "/".into() } else { real };
                    left.extend(names(&target));
                    links += 1;
                }
            }
        }
        None
    }

    async fn stat(&mut self, path: &str) -> Option<FileInfo> {
        if !self.seen.contains_key(path) {
            if self.seen.len() == MAX_LOOKUPS {
                self.seen.clear();
            }
            self.seen.insert(path.into(), self.files.stat(path).await.ok()?);
        }
        self.seen.get(path).cloned()
    }
}

/// As in `drwxr-xr-x`.
fn permissions(file: &FileInfo) -> String {
    let kind = match file.kind {
        FileKind::Dir => 'd',
        FileKind::Symlink => 'L',
        FileKind::File | FileKind::Other => '-',
    };
    let bit = |(index, letter): (usize, char)| {
        if file.mode & (0o400_u32 >> index) == 0 { '-' } else { letter }
    };
    [kind].into_iter().chain("rwxrwxrwx".chars().enumerate().map(bit)).collect()
}
