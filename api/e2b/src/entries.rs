//! Describes files as E2B's `EntryInfo`.

use std::collections::HashMap;

use caisson_model::{FileInfo, FileKind, Result};
use caisson_service::Files;
use serde_json::{Value, json};

use crate::accounts::Accounts;
use crate::guest::join;

/// How long a chain of symbolic links is followed.
const MAX_LINKS: usize = 8;

/// Describes the files of one answer, asking the guest for each further fact only once.
pub(crate) struct Describer<'a> {
    files: &'a Files,
    users: HashMap<u32, String>,
    groups: HashMap<u32, String>,
    /// What the last link led to. Many links in a row often have one target.
    last_target: Option<(String, FileKind)>,
}

impl<'a> Describer<'a> {
    pub async fn new(files: &'a Files) -> Result<Self> {
        let sandbox = &files.sandbox;
        let (users, groups) =
            tokio::try_join!(Accounts::users(sandbox), Accounts::groups(sandbox))?;
        Ok(Self { files, users: users.names(), groups: groups.names(), last_target: None })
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
        // A link has its target's type, and its own only if it leads nowhere.
        let kind = match &file.target {
            Some(target) => self.kind_at(join(&join(path, ".."), target)).await,
            None => file.kind,
        };
        json!({
            "name": file.name,
            "path": path,
            "type": match kind {
                FileKind::Dir => "FILE_TYPE_DIRECTORY",
                FileKind::Symlink => "FILE_TYPE_SYMLINK",
                FileKind::File | FileKind::Other => "FILE_TYPE_FILE",
            },
            "size": file.size.min(i64::MAX.cast_unsigned()).to_string(),
            "mode": file.mode & 0o777,
            "permissions": permissions(file),
            "owner": name(&self.users, file.uid),
            "group": name(&self.groups, file.gid),
            "modifiedTime": file.modified_at,
            "isSymlink": file.kind == FileKind::Symlink,
            "symlinkTarget": file.target,
        })
    }

    async fn kind_at(&mut self, target: String) -> FileKind {
        if let Some((_, kind)) = self.last_target.as_ref().filter(|(last, _)| *last == target) {
            return *kind;
        }
        let (mut path, mut kind) = (target.clone(), FileKind::Symlink);
        for _ in 0..MAX_LINKS {
            let Ok(file) = self.files.stat(&path).await else { break };
            kind = file.kind;
            let Some(next) = file.target else { break };
            path = join(&join(&path, ".."), &next);
        }
        self.last_target = Some((target, kind));
        kind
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
