//! Writes screened changes as a patch that `git apply` takes.

use std::path::Path;

use caisson_model::Result;
use caisson_patch::{Blob, file_patch};

use crate::changes::Changes;
use crate::git::{Run, git};
use crate::host_folder::HostFolder;
use crate::record::Fingerprint;

/// Unless it `is_for_user`, it shows nothing that the sandbox was not given.
pub(crate) fn patch(host: &HostFolder, changes: &Changes, is_for_user: bool) -> Result<Vec<u8>> {
    let mut patch = Vec::new();
    for (path, change) in &changes.files {
        let old = change
            .base
            .as_ref()
            .map(|base| earlier(host, path, base, is_for_user))
            .transpose()?
            .flatten();
        patch.extend(file_patch(path, old.as_ref(), change.new.as_ref().map(|it| &it.blob)));
    }
    Ok(patch)
}

/// The file as it was copied. If the user has changed it since, and git never had it, then as it is.
fn earlier(
    host: &HostFolder,
    path: &Path,
    base: &Fingerprint,
    is_for_user: bool,
) -> Result<Option<Blob>> {
    let mut here = host.read(path)?;
    if here.as_ref().is_none_or(|here| Fingerprint::of(here) != *base) {
        if let Ok(content) = git(&host.path, &["cat-file", "blob", &base.id]).bytes() {
            return Ok(Some(Blob { mode: base.mode(), content }));
        }
        here.take_if(|_| !is_for_user);
    }
    Ok(here.map(|it| it.blob))
}
