//! Runs the host's git.

use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use caisson_model::{Error, Result};

/// Git in `folder`. It runs no hook, and is deaf to the variables that a hook would have set.
pub(crate) fn git(folder: &Path, arguments: &[&str]) -> Command {
    let mut git = Command::new("git");
    git.args(["-c", "core.hooksPath=/dev/null", "-c", "core.fsmonitor=false", "-C"]).arg(folder);
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY"] {
        git.env_remove(name);
    }
    git.args(arguments).stdin(Stdio::null());
    git
}

pub(crate) trait Run {
    /// What it prints, or its complaint as an error.
    fn bytes(&mut self) -> Result<Vec<u8>>;

    /// The same, with this input.
    fn fed(&mut self, input: &[u8]) -> Result<Vec<u8>>;

    fn text(&mut self) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.bytes()?).trim_end().into())
    }

    /// The one path that it prints.
    fn path(&mut self) -> Result<PathBuf> {
        let said = self.bytes()?;
        Ok(OsStr::from_bytes(said.strip_suffix(b"\n").unwrap_or(&said)).into())
    }
}

impl Run for Command {
    fn bytes(&mut self) -> Result<Vec<u8>> {
        let ran = self.output();
        let ran = ran.map_err(|error| Error::invalid(error).during("a workspace needs git"))?;
        match ran.status.success() {
            true => Ok(ran.stdout),
            false => {
                Err(Error::invalid(format!("git: {}", String::from_utf8_lossy(&ran.stderr).trim())))
            }
        }
    }

    fn fed(&mut self, input: &[u8]) -> Result<Vec<u8>> {
        let mut file = tempfile::tempfile()?;
        file.write_all(input).and_then(|()| file.rewind())?;
        self.stdin(file).bytes()
    }
}

/// The fields of what `-z` prints.
pub(crate) fn fields(said: &[u8]) -> impl Iterator<Item = &[u8]> {
    said.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

/// The top of the working tree that `folder` is a part of. One that the repository ignores is none.
pub(crate) fn top_of(folder: &Path) -> Result<Option<PathBuf>> {
    match git(folder, &["rev-parse", "--show-toplevel"]).path() {
        Ok(top) if top == folder => Ok(Some(top)),
        Ok(top) => Ok(git(folder, &["check-ignore", "-q", "."]).bytes().is_err().then_some(top)),
        Err(error) if folder.join(".git").exists() => Err(error),
        Err(_) => Ok(None),
    }
}

/// The place of one of the repository's own files, such as `info/exclude`.
pub(crate) fn own_file(top: &Path, name: &str) -> Result<PathBuf> {
    Ok(top.join(git(top, &["rev-parse", "--git-path", name]).path()?))
}
