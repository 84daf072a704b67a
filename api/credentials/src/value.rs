//! Secrets with a value of their own: one that was given, a file's or a variable's.

use std::collections::HashMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use caisson_catalog::secrets::Source;
use caisson_model::{Error, Result, text};
use caisson_policy::Secret;
use parking_lot::Mutex;

pub const MAX_VALUE: usize = 8192;
/// What is read of a file or a program, with room for UTF-16 and spaces.
pub(crate) const MAX_READ: u64 = 4 * MAX_VALUE as u64;

#[derive(Default)]
pub(crate) struct Values {
    /// The files that values were read from, and when each had last changed.
    watched: Mutex<HashMap<PathBuf, Option<SystemTime>>>,
}

impl Values {
    /// `None` for the kinds that make tokens or signatures. This blocks.
    pub fn read(&self, source: &Source) -> Result<Option<Secret>> {
        let value = match source {
            Source::Value(value) => value.clone(),
            Source::Env(name) => std::env::var_os(name)
                .and_then(|value| value.into_string().ok())
                .ok_or_else(|| Error::invalid(format!("caisson's environment has no {name:?}")))?,
            Source::File(path) => {
                self.watched.lock().entry(path.clone()).or_insert_with(|| modified(path));
                read(path).map_err(|error| Error::invalid(error).during(path.display()))?
            }
            Source::Oauth2(_) | Source::GithubApp(_) | Source::Aws(_) | Source::Command(_) => {
                return Ok(None);
            }
        };
        one_line(&value).map(|value| Some(Secret::new(value.into())))
    }

    /// Whether a file has changed since the last call.
    pub fn have_changed(&self) -> bool {
        let mut changed = false;
        for (path, seen) in self.watched.lock().iter_mut() {
            changed |= std::mem::replace(seen, modified(path)) != *seen;
        }
        changed
    }
}

pub(crate) fn one_line(value: &str) -> Result<&str> {
    let value = value.trim();
    if value.is_empty() || value.len() > MAX_VALUE || value.contains(char::is_control) {
        return Err(Error::invalid(format!("a secret is one line of 1 to {MAX_VALUE} bytes")));
    }
    Ok(value)
}

fn read(path: &Path) -> Result<String> {
    if !std::fs::metadata(path)?.is_file() {
        return Err(Error::invalid("it is not a regular file"));
    }
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_READ).read_to_end(&mut bytes)?;
    text::decode(&bytes)
}

fn modified(path: &Path) -> Option<SystemTime> {
    std::fs::metadata(path).and_then(|metadata| metadata.modified()).ok()
}
