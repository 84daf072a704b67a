//! Files in a guest. The agent does the work; the host only passes bytes on.

use bytes::Bytes;
use caisson_agent_protocol::Request;
use futures_util::{Stream, TryStreamExt, stream};

use super::Sandbox;
use super::cell::Use;
use crate::error::{Code, Error, Result};
use crate::machine::{ByteStream, Session};
use crate::model::{Change, FileInfo};
use crate::snapshot::{self, compare};

const MAX_PATH: usize = 4095;

/// How a written file is to be owned and used.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct FileOptions {
    /// Its permission bits; by default those that it had, or else 644.
    pub mode: Option<u32>,
    /// Its owner, as `NAME` or `UID` with an optional `:GROUP`; root by default.
    pub user: Option<String>,
}

/// A guest's path, which must be absolute.
pub(crate) fn checked(path: &str) -> Result<String> {
    if !path.starts_with('/') || path.contains('\0') || path.len() > MAX_PATH {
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
        let request = Request::ReadFile { path: checked(path)? };
        let (mut session, using) = self.session().await?;
        session.entry(&request).await?;
        Ok(session.download(using))
    }

    /// Streams a file in. If `content` fails, any old file stays as it was.
    pub async fn upload(
        &self,
        path: &str,
        options: FileOptions,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let FileOptions { mode, user } = options;
        self.send(Request::WriteFile { path: checked(path)?, mode, user }, content).await
    }

    /// Streams out a tar of what a folder holds, or of one file. The guest makes it: unpack it
    /// with the care due to hostile input.
    pub async fn pack(&self, path: &str) -> Result<ByteStream> {
        let path = checked(path)?;
        let (mut session, using) = self.session().await?;
        session.entry(&Request::Stat { path: path.clone() }).await?;
        session.send(&Request::Pack { path }, &[]).await?;
        Ok(session.download(using))
    }

    /// Unpacks a tar into a folder, which is made if it is missing.
    pub async fn unpack(&self, path: &str, tar: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        self.send(Request::Unpack { path: checked(path)? }, tar).await
    }

    /// Describes a file, without following a last symbolic link.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        let request = Request::Stat { path: checked(path)? };
        let (mut session, _using) = self.session().await?;
        Ok(session.entry(&request).await?.into())
    }

    /// What a folder holds, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>> {
        let request = Request::List { path: checked(path)? };
        let (session, _using) = self.session().await?;
        let mut files: Vec<FileInfo> =
            session.list(&request).await?.into_iter().map(Into::into).collect();
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    /// Removes a file, or a folder with all that it holds.
    pub async fn remove(&self, path: &str) -> Result<()> {
        let request = Request::Remove { path: checked(path)? };
        self.call(request).await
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

    pub(super) async fn call(&self, request: Request) -> Result<()> {
        let (mut session, _using) = self.session().await?;
        session.call(&request).await.map(drop)
    }

    async fn send(
        &self,
        request: Request,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let (session, _using) = self.session().await?;
        session.upload(&request, content).await
    }

    /// A connection to the agent. It does not hold off a suspend, which would break it.
    pub(super) async fn session(&self) -> Result<(Session, Use)> {
        let awake = self.cell()?.awake().await?;
        Ok((awake.machine.session()?, awake.using))
    }
}
