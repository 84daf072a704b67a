//! File calls in a guest, with one user's rights. The agent does the work and enforces the rights;
//! the host only passes bytes on.

use bytes::Bytes;
use caisson_agent_protocol::Request;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use crate::Sandbox;
use crate::error::{Code, Error, Result};
use crate::machine::ByteStream;
use crate::model::FileInfo;
use crate::sandbox::checked_path;

const MAX_USER: usize = 256;

/// A sandbox's files, as one user may reach them. [`Sandbox::files`] makes one.
#[derive(Debug, Clone)]
pub struct Files {
    pub(crate) sandbox: Sandbox,
    /// Whose rights the calls have, if not root's.
    user: Option<String>,
    /// Who is given what root's rights make.
    owner: Option<String>,
}

impl Sandbox {
    /// Its files, with the rights of `user` (`NAME` or `UID`, with an optional `:GROUP`) or else
    /// of root. Behind a symbolic link, a call has no more rights than the link's owner.
    pub fn files(&self, user: Option<&str>) -> Files {
        let owner = user.map(String::from);
        let user = owner.clone().filter(|user| !["root", "0"].contains(&user.as_str()));
        Files { sandbox: self.clone(), user, owner }
    }
}

impl Files {
    /// Gives `owner` the files and folders that are made with root's rights.
    pub(crate) fn owned_by(self, owner: &str) -> Self {
        Self { owner: Some(owner.into()), ..self }
    }

    /// Streams a file out. If it is rewritten meanwhile, the stream fails.
    pub async fn download(&self, path: &str) -> Result<ByteStream> {
        let request = self.request(Request::ReadFile { path: checked_path(path)? })?;
        let (mut session, using) = self.sandbox.session().await?;
        self.explained(session.entry(&request).await)?;
        started(session.download(using)).await
    }

    /// Streams a file in, and makes its missing folders. If `content` fails, any old file stays as
    /// it was. By default the `mode` is the one that it had, or else 644.
    pub async fn upload(
        &self,
        path: &str,
        mode: Option<u32>,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let (path, user) = (checked_path(path)?, self.owner.clone());
        self.send(Request::WriteFile { path, mode, user }, content).await
    }

    /// Streams out a tar of what a folder holds, or of one file. The guest makes it: unpack it
    /// with the care due to hostile input.
    pub async fn pack(&self, path: &str) -> Result<ByteStream> {
        let request = self.request(Request::Pack { path: checked_path(path)? })?;
        let (mut session, using) = self.sandbox.session().await?;
        session.send(&request, &[]).await?;
        self.explained(started(session.download(using)).await)
    }

    /// Unpacks a tar into a folder, which is made if it is missing. If `tar` fails, each file is
    /// the old one or the new one.
    pub async fn unpack(&self, path: &str, tar: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        self.send(Request::Unpack { path: checked_path(path)? }, tar).await
    }

    /// Describes a file, without following a last symbolic link.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        let request = self.request(Request::Stat { path: checked_path(path)? })?;
        let (mut session, _using) = self.sandbox.session().await?;
        self.explained(session.entry(&request).await).map(Into::into)
    }

    /// What a folder holds, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>> {
        let request = self.request(Request::List { path: checked_path(path)? })?;
        let (session, _using) = self.sandbox.session().await?;
        let entries = self.explained(session.list(&request).await)?;
        let mut files: Vec<FileInfo> = entries.into_iter().map(Into::into).collect();
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    /// Removes a file, or a folder with all that it holds.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.call(Request::Remove { path: checked_path(path)? }).await
    }

    /// Makes a folder and its missing parents.
    pub async fn make_dir(&self, path: &str) -> Result<()> {
        self.call(Request::MakeDir { path: checked_path(path)?, user: self.owner.clone() }).await
    }

    /// Moves a file or a folder.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.call(Request::Rename { from: checked_path(from)?, to: checked_path(to)? }).await
    }

    async fn call(&self, request: Request) -> Result<()> {
        let request = self.request(request)?;
        let (mut session, _using) = self.sandbox.session().await?;
        self.explained(session.call(&request).await).map(drop)
    }

    async fn send(&self, request: Request, data: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let request = self.request(request)?;
        let (session, _using) = self.sandbox.session().await?;
        self.explained(session.upload(&request, data).await)
    }

    /// `request`, in a form that no agent can carry out with more than the user's rights.
    pub(crate) fn request(&self, request: Request) -> Result<Request> {
        if self.owner.as_ref().is_some_and(|name| name.len() > MAX_USER) {
            return Err(Error::invalid(format!("`user` is at most {MAX_USER} bytes")));
        }
        Ok(match self.user.clone() {
            Some(user) => Request::AsUser { user, request: request.into() },
            None => request,
        })
    }

    /// Says what to do about an agent that knows no users' rights.
    pub(crate) fn explained<T>(&self, result: Result<T>) -> Result<T> {
        let message = "this sandbox runs the agent of an earlier release, which cannot act with a \
                       user's rights; give no user, or boot a snapshot of it with `disk_only`";
        result.map_err(|error| match error.code() {
            Code::Unsupported if self.user.is_some() => Error::new(Code::Unsupported, message),
            _ => error,
        })
    }
}

/// Waits for the first piece, so that an early failure is the call's own and has a status.
async fn started(mut pieces: ByteStream) -> Result<ByteStream> {
    Ok(match pieces.try_next().await? {
        Some(first) => stream::iter([Ok(first)]).chain(pieces).boxed(),
        None => stream::empty().boxed(),
    })
}
