//! What this host remembers of a copy. It stays here, as a guest could forge it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, DirBuilder};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use caisson_model::{Error, Result};
use caisson_patch::{Mode, blob_id};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::host_folder::{Content, about};

/// Where the copy is in the guest.
pub const GUEST_FOLDER: &str = "/workspace";
/// The label that has the record's name. Forks and snapshots inherit it.
pub const LABEL: &str = "caisson.workspace";
const VERSION: u32 = 1;

/// Paths are written as the API writes them, and start at the workspace.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub folder: String,
    pub max_mib: u64,
    /// Each file as it was copied.
    pub files: BTreeMap<String, Fingerprint>,
    /// The text of each `.gitignore`, by its folder.
    pub rules: BTreeMap<String, String>,
    /// Each file's `version` in the guest, right after the copy.
    pub file_versions: BTreeMap<String, String>,
    /// Each folder's, likewise.
    pub folder_versions: BTreeMap<String, String>,
    /// The objects at which the references pointed, if the history was copied.
    pub tips: Option<BTreeSet<String>>,
}

/// What has been written back from one sandbox, or removed.
pub(crate) type Written = BTreeMap<String, Option<Fingerprint>>;

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fingerprint {
    /// Git's name for its content.
    pub id: String,
    pub is_link: bool,
    pub permissions: u32,
}

impl Fingerprint {
    pub fn of(content: &Content) -> Self {
        let Content { blob, permissions } = content;
        Self {
            id: blob_id(&blob.content),
            is_link: blob.mode == Mode::Link,
            permissions: *permissions,
        }
    }

    pub fn mode(&self) -> Mode {
        if self.is_link { Mode::Link } else { Mode::of_file(self.permissions) }
    }

    /// Whether git would see no difference.
    pub fn is_like(this: Option<&Self>, other: Option<&Self>) -> bool {
        this.map(|it| (&it.id, it.mode())) == other.map(|it| (&it.id, it.mode()))
    }
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    version: u32,
    data: T,
}

/// The folder of one copy's record, and of what each of its sandboxes has written back.
#[derive(Clone)]
pub(crate) struct Store(PathBuf);

impl Store {
    /// `name` may be anyone's label.
    pub fn at(state: &Path, name: &str) -> Result<Self> {
        match !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
            true => Ok(Self(state.join("workspaces").join(name))),
            false => Err(Error::invalid(format!("the label {LABEL} names no workspace"))),
        }
    }

    pub fn load<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let path = self.0.join(format!("{name}.json"));
        let text = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            read => read.map_err(about(&path))?,
        };
        let read = || {
            let Versioned::<serde_json::Value> { version, data } = serde_json::from_slice(&text)?;
            if version != VERSION {
                return Err(Error::invalid(format!("it has version {version}; upgrade caisson")));
            }
            Ok(Some(serde_json::from_value(data)?))
        };
        read().map_err(|error| error.during(path.display()))
    }

    pub fn save(&self, name: &str, data: &impl Serialize) -> Result<()> {
        let text = serde_json::to_vec(&Versioned { version: VERSION, data })?;
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let mut draft = tempfile::NamedTempFile::new_in(&self.0)?;
            draft.write_all(&text).and_then(|()| draft.as_file().sync_all())?;
            draft.persist(self.0.join(format!("{name}.json"))).map(drop).map_err(|it| it.error)
        };
        write().map_err(about(&self.0))
    }

    pub fn remove(&self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_opens_and_a_later_one_is_refused() {
        let first = r#"{"version":1,"data":{"folder":"/app","max_mib":1024,"tips":["ab"],"rules":{"":"*.o"},
            "files":{"a":{"id":"cd","is_link":false,"permissions":493}},
            "file_versions":{"a":"1"},"folder_versions":{"":"2"}}}"#;
        let state = tempfile::tempdir().unwrap();
        let store = Store::at(state.path(), "0f").unwrap();
        store.save("record", &()).unwrap();
        fs::write(store.0.join("record.json"), first).unwrap();
        let record: Record = store.load("record").unwrap().unwrap();
        assert_eq!((&*record.folder, record.files["a"].mode()), ("/app", Mode::Executable));
        fs::write(store.0.join("record.json"), r#"{"version":2,"data":0}"#).unwrap();
        assert!(store.load::<Record>("record").err().unwrap().to_string().contains("upgrade"));
        assert!(Store::at(state.path(), "../0f").is_err());
    }
}
