//! A sandbox's file calls as root, and what changed on its disk. [`crate::Files`] does the calls.

use bytes::Bytes;
use caisson_agent_protocol::{Request, unescape_path};
use caisson_files::MAX_PATH;
use futures_util::{Stream, TryStreamExt, stream};

use super::Sandbox;
use crate::error::{Code, Error, Result};
use crate::machine::{ByteStream, Session};
use crate::model::{Change, FileInfo};
use crate::snapshot::{self, compare};

/// How a written file is to be owned and used.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FileOptions {
    /// Its permission bits; by default those that it had, or else 644.
    pub mode: Option<u32>,
    /// Whose rights the write has, and who owns a new file: `NAME` or `UID`, with an optional
    /// `:GROUP`. Root by default.
    pub user: Option<String>,
}

/// A guest's path, which must be absolute. `\xNN` in it is a byte that is not UTF-8.
pub(crate) fn checked(path: &str) -> Result<String> {
    let length = unescape_path(path).as_os_str().len();
    if !path.starts_with('/') || path.contains('\0') || length > MAX_PATH {
        let rule = format!("be absolute, have no NUL, and be at most {MAX_PATH} bytes");
        return Err(Error::invalid(format!("the path {path:.200?} must {rule}")));
    }
    Ok(path.into())
}

impl Sandbox {
    /// The whole of a small file. [`Sandbox::download`] streams one of any size.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        const LIMIT: usize = 64 << 20;
        let append = async |mut all: Vec<u8>, piece: Bytes| {
            if all.len() + piece.len() > LIMIT {
                return Err(Error::new(
                    Code::TooLarge,
                    format!("{path} is over 64 MiB; stream it"),
                ));
            }
            all.extend_from_slice(&piece);
            Ok(all)
        };
        self.download(path).await?.try_fold(Vec::new(), append).await
    }

    /// Writes a file, and makes its missing folders.
    pub async fn write(&self, path: &str, content: impl Into<Bytes>) -> Result<()> {
        self.upload(path, FileOptions::default(), stream::iter([Ok(content.into())])).await
    }

    /// Streams a file out.
    pub async fn download(&self, path: &str) -> Result<ByteStream> {
        self.files(None).download(path).await
    }

    /// Streams a file in. If `content` fails, any old file stays as it was.
    pub async fn upload(
        &self,
        path: &str,
        options: FileOptions,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        self.files(options.user.as_deref()).upload(path, options.mode, content).await
    }

    /// Streams out a tar of what a folder holds, or of one file. The guest makes it: unpack it
    /// with the care due to hostile input.
    pub async fn pack(&self, path: &str) -> Result<ByteStream> {
        self.files(None).pack(path).await
    }

    /// Unpacks a tar into a folder, which is made if it is missing.
    pub async fn unpack(&self, path: &str, tar: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        self.files(None).unpack(path, tar).await
    }

    /// Describes a file, without following a last symbolic link.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        self.files(None).stat(path).await
    }

    /// What a folder holds, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>> {
        self.files(None).list(path).await
    }

    /// Removes a file, or a folder with all that it holds.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.files(None).remove(path).await
    }

    /// The files that changed since a snapshot, or else since the sandbox was created. A
    /// suspended sandbox stays so.
    pub async fn changes(&self, since: Option<&str>) -> Result<Vec<Change>> {
        let (cell, engine) = (self.cell()?, self.engine());
        let record = cell.state.lock().record.clone();
        let (stack, size) = match since {
            Some(since) => {
                engine.snapshot(&self.caisson.caller, since).map(|s| (s.stack, s.info.machine))?
            }
            None => (record.origin, record.origin_size),
        };
        let before = snapshot::manifest(engine, stack, size).await?;
        let after = if record.info.state == crate::SandboxState::Suspended {
            snapshot::manifest(engine, record.head, record.info.size).await?
        } else {
            let (session, _using) = self.session().await?;
            session.list(&Request::Manifest).await?
        };
        Ok(compare(before, after))
    }

    /// A connection to the agent. It does not hold off a suspend, which would break it.
    pub(crate) async fn session(&self) -> Result<(Session, impl Send + Sync + use<>)> {
        let awake = self.cell()?.awake().await?;
        Ok((awake.machine.session()?, awake.using))
    }
}
