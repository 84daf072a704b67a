//! Streams from and to this host's files, stdin and stdout.

use std::ffi::OsStr;
use std::fs::{File, Metadata, Permissions};
use std::io::{self, IsTerminal};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use bytes::Bytes;
use caisson_files::{Draft, look_up, open_folder};
use caisson_model::text::printable;
use caisson_model::{ByteStream, Error, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::io::ReaderStream;

pub(crate) const PIECE: usize = 256 << 10;

/// A local file, or stdin for `-`.
pub(crate) async fn load(path: &Path) -> Result<ByteStream> {
    if path == Path::new("-") {
        return Ok(ReaderStream::with_capacity(tokio::io::stdin(), PIECE).err_into().boxed());
    }
    let file = tokio::fs::File::open(path).await.map_err(about(path))?;
    Ok(ReaderStream::with_capacity(file, PIECE).map_err(about(path)).boxed())
}

/// Writes a file that only this user can read, or stdout for `-`.
pub(crate) async fn save(content: ByteStream, path: &Path) -> Result<()> {
    save_as(content, path, 0o600).await
}

/// Writes a guest's text to stdout: exactly, but on a terminal with no code that it would obey.
pub(crate) async fn show_text(content: ByteStream) -> Result<()> {
    let is_terminal = io::stdout().is_terminal();
    let shown = move |piece: Bytes| {
        if !is_terminal {
            return piece;
        }
        let line = |line: &str| Vec::from_iter(line.split('\t').map(printable)).join("\t");
        Vec::from_iter(String::from_utf8_lossy(&piece).split('\n').map(line)).join("\n").into()
    };
    save(content.map_ok(shown).boxed(), Path::new("-")).await
}

/// The file appears only once it is whole and on the disk. A device or a pipe is written in place.
pub(crate) async fn save_as(content: ByteStream, path: &Path, mode: u32) -> Result<()> {
    if path == Path::new("-") {
        return pour(content, tokio::io::stdout(), path).await;
    }
    let whole = std::path::absolute(path).map_err(about(path))?;
    let (parent, name) = (whole.parent().unwrap_or(&whole), whole.file_name().unwrap_or_default());
    if path.symlink_metadata().is_ok_and(|found| !is_replaced(&found, parent)) {
        let mut options = tokio::fs::File::options();
        let device = options.write(true).truncate(true).open(path).await.map_err(about(path))?;
        return pour(content, device, path).await;
    }
    if path.as_os_str().as_encoded_bytes().ends_with(b"/") {
        return Err(about(path)(rustix::io::Errno::NOTDIR.into()));
    }
    let folder = open_folder(parent).map_err(about(path))?;
    let draft = draft_of(&folder, name, mode).map_err(about(path))?;
    let file = tokio::fs::File::from_std(draft.file().try_clone().map_err(about(path))?);
    pour(until_interrupted(content)?, file, path).await?;
    draft.file().sync_all().and_then(|()| draft.publish(name)).map_err(about(path))?;
    // A folder that may be written to and not read cannot be synced.
    File::open(parent).map_or(Ok(()), |folder| folder.sync_all()).map_err(about(path))
}

/// Whether a new file takes the place of `found`. It does that of a link, which a guest may have
/// chosen, unless the link is the system's own, as `/dev/stdout` and `/dev/fd/3` are.
fn is_replaced(found: &Metadata, parent: &Path) -> bool {
    let is_systems = |parent: PathBuf| {
        let is_on = |top| Path::new(top).metadata().is_ok_and(|top| top.dev() == found.dev());
        ["/dev", "/proc"].into_iter().any(|top| parent.starts_with(top) && is_on(top))
    };
    found.is_file() || (found.is_symlink() && !parent.canonicalize().is_ok_and(is_systems))
}

/// A draft for `name`, whose mode is no wider than `mode`, nor than that of the file that it
/// replaces or else than the umask allows.
pub(crate) fn draft_of<'a>(folder: &'a File, name: &OsStr, mode: u32) -> io::Result<Draft<'a>> {
    let Some(old) = look_up(folder, name)?.filter(|(_, old)| old.is_file()) else {
        return Draft::new(folder, mode & 0o755);
    };
    let draft = Draft::new(folder, 0o600)?;
    let mode = draft.inherit(&old)? & mode & 0o777;
    // File systems that keep no modes, such as FAT, refuse. The draft's is narrow enough.
    let _ = draft.file().set_permissions(Permissions::from_mode(mode));
    Ok(draft)
}

/// Fails at SIGINT or SIGTERM, which then cannot end the process between two steps of a write.
pub(crate) fn until_interrupted(content: ByteStream) -> Result<ByteStream> {
    let signals = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let pieces = stream::try_unfold((content, signals), async |(mut content, mut signals)| {
        tokio::select! {
            biased;
            _ = signals.0.recv() => {}
            _ = signals.1.recv() => {}
            piece = content.try_next() => return Ok(piece?.map(|it| (it, (content, signals)))),
        }
        Err(Error::invalid("interrupted"))
    });
    Ok(pieces.fuse().boxed())
}

pub(crate) async fn pour(
    mut content: ByteStream,
    mut out: impl AsyncWrite + Unpin,
    path: &Path,
) -> Result<()> {
    while let Some(piece) = content.try_next().await? {
        out.write_all(&piece).await.and(out.flush().await).map_err(about(path))?;
    }
    Ok(())
}

pub(crate) fn refuse_terminal(output: &Path) -> Result<()> {
    match output == Path::new("-") && io::stdout().is_terminal() {
        true => Err(Error::invalid("this writes binary data; name a file with -o")),
        false => Ok(()),
    }
}

pub(crate) fn about(path: &Path) -> impl Fn(io::Error) -> Error + use<> {
    let path = path.to_owned();
    move |error| Error::invalid(error).during(path.display())
}
