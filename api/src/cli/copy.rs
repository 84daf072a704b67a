//! Copies into and out of a sandbox: `caisson cp`, and `--mount`.

use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use axum::body::Body;
use futures_util::TryStreamExt;
use http::Method;
use tokio::task::spawn_blocking;
use tokio_util::io::{StreamReader, SyncIoBridge};

use super::client::{Client, escape, sandbox};
use super::local::{about, load, save_as};
use super::{Host, archive, progress};
use crate::error::{Code, Error, Result};
use crate::model::{FileInfo, FileKind};

/// Copy a file or folder into or out of a sandbox
#[derive(clap::Args)]
#[command(after_help = "\
As with `cp -r`, a source goes into a destination that is a folder, and else becomes it. A source
that ends in `/.` gives its contents.

Examples:
  caisson cp ./project job:/src
  caisson cp job:/src/report.pdf .")]
pub(super) struct Copy {
    /// A local path, or SANDBOX:/PATH
    source: String,
    /// SANDBOX:/PATH, or a local path
    destination: String,
}

impl Copy {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = host.daemon()?;
        let name = self.source.trim_end_matches('/').rsplit(['/', ':']).next();
        let name = name.filter(|name| !["", ".", ".."].contains(name));
        match (in_guest(&self.source), in_guest(&self.destination)) {
            (None, Some((key, path))) => {
                let is_folder = match stat(&client, key, &format!("{path}/.")).await {
                    Err(error) if matches!(error.code(), Code::NotFound | Code::InvalidRequest) => {
                        path.ends_with('/')
                    }
                    found => found?.kind == FileKind::Dir,
                };
                let path =
                    name.filter(|_| is_folder).map_or(path.into(), |name| format!("{path}/{name}"));
                into_guest(&client, key, Path::new(&self.source), &path).await
            }
            (Some((key, path)), None) => {
                let mut local = PathBuf::from(&self.destination);
                local.extend(name.filter(|_| local.is_dir() || self.destination.ends_with('/')));
                out_of_guest(&client, key, path, local).await
            }
            _ => Err(Error::invalid(
                "exactly one of the two must be SANDBOX:/PATH, with an absolute path",
            )),
        }
    }
}

/// What a new sandbox is given from this host's files.
#[derive(clap::Args)]
pub(super) struct Mounts {
    /// Copy a file or folder in first
    #[arg(long, value_name = "LOCAL:GUEST", value_parser = mount)]
    mount: Vec<(PathBuf, String)>,
}

impl Mounts {
    /// Fails for a missing file, which should not cost the start of a sandbox.
    pub fn check(&self) -> Result<()> {
        self.mount
            .iter()
            .try_for_each(|(local, _)| local.metadata().map(drop).map_err(about(local)))
    }

    pub async fn copy_into(&self, client: &Client, key: &str) -> Result<()> {
        for (local, guest) in &self.mount {
            into_guest(client, key, local, guest).await?;
        }
        Ok(())
    }
}

fn mount(text: &str) -> Result<(PathBuf, String), String> {
    match text.rsplit_once(":/") {
        Some((local, guest)) if !local.is_empty() => Ok((local.into(), format!("/{guest}"))),
        _ => Err("give LOCAL:GUEST, where GUEST is absolute, such as .:/src".into()),
    }
}

fn in_guest(place: &str) -> Option<(&str, &str)> {
    place
        .split_once(':')
        .filter(|(key, path)| !key.is_empty() && !key.contains('/') && path.starts_with('/'))
}

async fn stat(client: &Client, key: &str, path: &str) -> Result<FileInfo> {
    client.get(&format!("{}/stat?path={}", sandbox(key), escape(path))).await
}

/// Makes `guest` a copy of `local`.
async fn into_guest(client: &Client, key: &str, local: &Path, guest: &str) -> Result<()> {
    let metadata = local.metadata().map_err(about(local))?;
    let (route, content) = match metadata.is_dir() {
        true => ("archive?".into(), archive::pack(local.into())),
        false => {
            (format!("files?mode={:o}&", metadata.permissions().mode() & 0o777), load(local).await?)
        }
    };
    let route = format!("{}/{route}path={}", sandbox(key), escape(guest));
    client
        .send(Method::PUT, &route, Body::from_stream(progress::counted("copying", content)))
        .await
        .map(drop)
}

async fn out_of_guest(client: &Client, key: &str, guest: &str, local: PathBuf) -> Result<()> {
    let mut found = stat(client, key, guest).await?;
    if found.kind == FileKind::Symlink {
        let behind = stat(client, key, &format!("{guest}/.")).await;
        found = behind.unwrap_or(FileInfo { mode: 0o644, ..found });
    }
    let (kind, guest) = match found.kind {
        FileKind::Dir => ("archive", format!("{guest}/.")),
        _ => ("files", guest.into()),
    };
    let content =
        client.download(&format!("{}/{kind}?path={}", sandbox(key), escape(&guest))).await?;
    let content = progress::counted("copying", content);
    if found.kind != FileKind::Dir {
        return save_as(content, &local, found.mode & 0o777).await;
    }
    let tar = SyncIoBridge::new(StreamReader::new(content.map_err(io::Error::other)));
    spawn_blocking(move || archive::unpack(tar, &local).map_err(about(&local))).await?
}
