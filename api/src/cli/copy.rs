//! `caisson cp`, and the moving of bytes between local files and the API.

use std::fs::Permissions;
use std::io::{self, IsTerminal, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use axum::body::Body;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::Method;
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, StreamReader, SyncIoBridge};

use super::client::{Client, escape, sandbox};
use super::{Host, progress};
use crate::ByteStream;
use crate::error::{Code, Error, Result};
use crate::model::{FileInfo, FileKind};

const PIECE: usize = 256 << 10;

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

fn in_guest(place: &str) -> Option<(&str, &str)> {
    place
        .split_once(':')
        .filter(|(key, path)| !key.is_empty() && !key.contains('/') && path.starts_with('/'))
}

async fn stat(client: &Client, key: &str, path: &str) -> Result<FileInfo> {
    client.get(&format!("{}/stat?path={}", sandbox(key), escape(path))).await
}

/// Makes `guest` a copy of `local`.
pub(super) async fn into_guest(
    client: &Client,
    key: &str,
    local: &Path,
    guest: &str,
) -> Result<()> {
    let metadata = local.metadata().map_err(about(local))?;
    let (route, content) = match metadata.is_dir() {
        true => ("archive?".into(), pack(local.into())),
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
    spawn_blocking(move || unpack(tar, &local).map_err(about(&local))).await?
}

/// A tar of what `folder` holds. Symbolic links stay links.
fn pack(folder: PathBuf) -> ByteStream {
    let (reader, writer) = tokio::io::duplex(PIECE);
    let writer = SyncIoBridge::new(writer);
    let packing = spawn_blocking(move || {
        let mut tar = tar::Builder::new(io::BufWriter::with_capacity(PIECE, writer));
        tar.follow_symlinks(false);
        tar.sparse(false);
        let packed = tar.append_dir_all("", &folder).and_then(|()| tar.into_inner());
        packed.and_then(|mut out| io::Write::flush(&mut out)).map_err(about(&folder))
    });
    let outcome = stream::once(async { packing.await?.map(|()| bytes::Bytes::new()) });
    ReaderStream::with_capacity(reader, PIECE).err_into().chain(outcome).boxed()
}

/// Unpacks a guest's tar. Nothing in it can write outside `folder`, through a link or otherwise,
/// nor make a device or a set-id file.
fn unpack(tar: impl Read, folder: &Path) -> io::Result<()> {
    use tar::EntryType::{Directory, Link, Regular, Symlink};
    std::fs::create_dir_all(folder)?;
    let mut archive = tar::Archive::new(tar);
    archive.set_mask(0o022);
    let mut folders = Vec::new();
    let place = |entry: &mut tar::Entry<_>| match entry.unpack_in(folder)? {
        true => Ok(()),
        false => {
            Err(io::Error::other(format!("the guest sent {:?}, which lies outside", entry.path()?)))
        }
    };
    for entry in archive.entries()? {
        let mut entry = entry?;
        match entry.header().entry_type() {
            // A folder gets its mode last, as that may forbid writing in it.
            Directory => folders.push(entry),
            Regular | Link | Symlink => place(&mut entry)?,
            _ => {}
        }
    }
    folders.iter_mut().rev().try_for_each(place)?;
    // A stream that broke off at the end of an entry must not pass for whole.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

/// A local file, or stdin for `-`.
pub(super) async fn load(path: &Path) -> Result<ByteStream> {
    if path == Path::new("-") {
        return Ok(ReaderStream::with_capacity(tokio::io::stdin(), PIECE).err_into().boxed());
    }
    let file = tokio::fs::File::open(path).await.map_err(about(path))?;
    Ok(ReaderStream::with_capacity(file, PIECE).map_err(about(path)).boxed())
}

/// Writes a file that only this user can read, or stdout for `-`.
pub(super) async fn save(content: ByteStream, path: &Path) -> Result<()> {
    save_as(content, path, 0o600).await
}

/// The file appears only once it is whole.
async fn save_as(content: ByteStream, path: &Path, mode: u32) -> Result<()> {
    if path == Path::new("-") {
        return pour(content, tokio::io::stdout(), path).await;
    }
    if path.symlink_metadata().is_ok_and(|found| !found.is_file() && !found.is_symlink())
        || path.starts_with("/dev")
    {
        let device =
            tokio::fs::File::options().write(true).open(path).await.map_err(about(path))?;
        return pour(content, device, path).await;
    }
    let folder = std::path::absolute(path)?.parent().map(Path::to_owned).unwrap_or_default();
    let part =
        tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(folder);
    let (file, part) = part.map_err(about(path))?.into_parts();
    pour(content, tokio::fs::File::from_std(file), path).await?;
    part.persist(path).map_err(|error| about(path)(error.error))
}

pub(super) async fn pour(
    mut content: ByteStream,
    mut out: impl AsyncWrite + Unpin,
    path: &Path,
) -> Result<()> {
    while let Some(piece) = content.try_next().await? {
        out.write_all(&piece).await.and(out.flush().await).map_err(about(path))?;
    }
    Ok(())
}

pub(super) fn refuse_terminal(output: &Path) -> Result<()> {
    match output == Path::new("-") && io::stdout().is_terminal() {
        true => Err(Error::invalid("this writes binary data; name a file with -o")),
        false => Ok(()),
    }
}

pub(super) fn about(path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |error| Error::invalid(error).during(path.display())
}

#[cfg(test)]
mod tests {
    use tar::EntryType;

    use super::*;

    /// A tar of `(type, name, link target)`, written without the library's checks.
    fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for &(kind, name, target) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o4777);
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn an_archive_from_a_guest_writes_nothing_outside_its_folder() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let hostile: [&[_]; 5] = [
            &[(Regular, "../outside/new", "")],
            &[(Symlink, "door", "../outside"), (Regular, "door/new", "")],
            &[(Symlink, "door", "../outside/kept"), (Regular, "door", "")],
            &[(Link, "door", "../outside/kept"), (Regular, "door", "")],
            &[(Symlink, "door", "../outside"), (Directory, "door", "")],
        ];
        for entries in hostile {
            let root = tempfile::tempdir().unwrap();
            let (outside, target) = (root.path().join("outside"), root.path().join("target"));
            std::fs::create_dir(&outside).unwrap();
            std::fs::set_permissions(&outside, Permissions::from_mode(0o700)).unwrap();
            std::fs::write(outside.join("kept"), "mine").unwrap();
            let _ = unpack(&tar(&[&[(Regular, "fine", "")], entries].concat())[..], &target);
            assert_eq!(
                target.join("fine").metadata().unwrap().permissions().mode() & 0o7777,
                0o755
            );
            assert_eq!(
                std::fs::read_to_string(outside.join("kept")).unwrap(),
                "mine",
                "{entries:?}"
            );
            assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
            assert_eq!(
                outside.metadata().unwrap().permissions().mode() & 0o777,
                0o700,
                "{entries:?}"
            );
        }
    }
}
