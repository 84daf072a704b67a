//! Volumes: disks that outlive sandboxes.

use std::collections::BTreeMap;
use std::path::Path;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::checks::check_name;
use crate::error::{Error, Result};
use crate::id::{KeyId, SandboxId};
use crate::time::Time;

/// How many volumes one sandbox can have.
pub const MAX_VOLUMES: usize = 8;
const MAX_PATH: usize = 1024;
/// The kernel's own file systems.
const RESERVED: [&str; 3] = ["/dev", "/proc", "/sys"];

/// A volume to create.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVolume {
    /// Its name, unique among the caller's volumes.
    pub name: String,
    /// Its capacity, 16 MiB to 1 TiB; 1 GiB by default. It takes only the room of what is written.
    pub size_mib: Option<u32>,
    /// Text by which to find the volume again.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

/// A volume, as of its last commit.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct VolumeInfo {
    /// Its name.
    pub name: String,
    /// The id of the key that owns it, if one does.
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// Its capacity.
    pub size_mib: u32,
    /// The room that its layers take.
    pub bytes: u64,
    /// The sandbox that may write to it.
    #[schema(value_type = Option<String>)]
    pub writer: Option<SandboxId>,
    /// The sandboxes that may only read it.
    #[schema(value_type = Vec<String>)]
    pub readers: Vec<SandboxId>,
    /// Whether a writer was tainted, as each sandbox that uses it will be. This never clears.
    pub tainted: bool,
    /// What tainted that writer.
    pub taint_reason: Option<String>,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// When it was created.
    pub created_at: Time,
    /// When a commit last changed it.
    pub committed_at: Option<Time>,
}

/// A volume in a sandbox.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct VolumeMount {
    /// The volume's name.
    pub name: String,
    /// The folder at which it appears, as an absolute path.
    pub path: String,
    /// Makes the sandbox one of many readers, and not the one writer.
    #[serde(default)]
    pub read_only: bool,
}

/// Reads `NAME:PATH`, `NAME:PATH:ro` or `NAME:PATH:rw`.
impl FromStr for VolumeMount {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (name, path, mode) = match text.split(':').map(str::trim).collect::<Vec<_>>()[..] {
            [name, path] => (name, path, "rw".into()),
            [name, path, mode] => (name, path, mode.to_ascii_lowercase()),
            _ => return Err(Error::invalid("give NAME:PATH, or NAME:PATH:ro")),
        };
        if name.starts_with(['/', '.', '~']) {
            let message = "NAME is a volume's, not a folder of this host; copy a folder in with \
                           `caisson cp`, or with --mount";
            return Err(Error::invalid(message));
        }
        if mode != "ro" && mode != "rw" {
            return Err(Error::invalid(format!("the mode is `ro` or `rw`, not {mode:?}")));
        }
        Ok(Self { name: name.into(), path: path.into(), read_only: mode == "ro" })
    }
}

/// Refuses a list of volumes that no sandbox could have.
pub fn check_volumes(volumes: &[VolumeMount]) -> Result<()> {
    if volumes.len() > MAX_VOLUMES {
        return Err(Error::invalid(format!("a sandbox can have at most {MAX_VOLUMES} volumes")));
    }
    for (place, VolumeMount { name, path, .. }) in volumes.iter().enumerate() {
        check_name("a volume", name)?;
        let refuse = |why: &str| {
            Err(Error::invalid(format!("volume {name:?} cannot be mounted at {path:.200?}: {why}")))
        };
        if !path.starts_with('/') || path.split('/').any(|part| part == "..") {
            return refuse("give an absolute path without `..`");
        }
        if path.len() > MAX_PATH || path.contains(char::is_control) {
            return refuse(&format!("use at most {MAX_PATH} bytes, and no control character"));
        }
        if volumes[..place].iter().any(|other| other.name == *name) {
            return refuse("it is given twice");
        }
        let mut taken = RESERVED.into_iter().chain(volumes[..place].iter().map(|it| &*it.path));
        let overlaps =
            |other: &&str| Path::new(other).starts_with(path) || Path::new(path).starts_with(other);
        if let Some(other) = taken.find(overlaps) {
            return refuse(&format!("that overlaps {other}"));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(flags: &str) -> Result<()> {
        check_volumes(&flags.split(',').map(str::parse).collect::<Result<Vec<_>>>()?)
    }

    #[test]
    fn a_flag_is_read_whatever_its_spaces_and_case() {
        let expected = VolumeMount { name: "a".into(), path: "/my data".into(), read_only: true };
        assert_eq!(" a : /my data :RO".parse::<VolumeMount>().unwrap(), expected);
        assert!(!"a:/data:rw".parse::<VolumeMount>().unwrap().read_only);
    }

    #[test]
    fn each_impossible_mount_is_refused_with_its_cause() {
        check("a:/data,b:/data2/:ro,c:/device").unwrap();
        for (flags, cause) in [
            ("a", "NAME:PATH"),
            ("./src:/src", "not a folder of this host"),
            ("a:/data:z", "`ro` or `rw`"),
            ("a b:/data", "cannot name a volume"),
            ("a:data", "absolute"),
            ("a:/data/../proc", "`..`"),
            ("a:/da\nta", "control character"),
            ("a:/", "overlaps /dev"),
            ("a://proc/./sys", "overlaps /proc"),
            ("a:/data,b:/data/", "overlaps /data"),
            ("a:/data/in,b:/data", "overlaps /data/in"),
            ("a:/one,a:/two", "twice"),
            ("a:/1,b:/2,c:/3,d:/4,e:/5,f:/6,g:/7,h:/8,i:/9", "at most 8"),
        ] {
            let error = check(flags).unwrap_err().to_string();
            assert!(error.contains(cause), "{flags}: {error}");
        }
    }
}
