//! Streams from and to this host's files, stdin and stdout.

use std::fs::Permissions;
use std::io::{self, IsTerminal};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use futures_util::{StreamExt, TryStreamExt};
use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio_util::io::ReaderStream;

use crate::ByteStream;
use crate::error::{Error, Result};

pub(super) const PIECE: usize = 256 << 10;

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
pub(super) async fn save_as(content: ByteStream, path: &Path, mode: u32) -> Result<()> {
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
