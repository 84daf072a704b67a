//! File calls in a guest, with one user's rights. The agent does the work and enforces the rights;
//! the host only passes bytes on.

use std::collections::BTreeMap;

use bytes::Bytes;
use caisson_agent_protocol::{Change, ChangeKind, Entry, Reply, Request};
use caisson_host::sandbox::Access;
use caisson_host::snapshots::file_kind;
use caisson_machine::Session;
use caisson_model::{ByteStream, Code, Error, FileInfo, Result, Time};
use futures_util::stream::BoxStream;
use futures_util::{Stream, StreamExt, TryStreamExt, stream};

use crate::paths::checked;
use crate::sandbox::Sandbox;

const MAX_USER: usize = 256;
const MAX_READ: usize = 64 << 20;

/// Something that happened in a watched folder.
pub struct FileEvent {
    /// The file, relative to that folder.
    pub path: String,
    pub kind: FileEventKind,
}

pub enum FileEventKind {
    /// It was made, or moved to this name.
    Create,
    Write,
    /// Its mode, owner, times or other attributes changed.
    Chmod,
    Remove,
    /// It was moved away from this name.
    Rename,
}

/// A sandbox's files, as one user may reach them. [`Sandbox::files`] makes one.
#[derive(Debug, Clone)]
pub struct Files {
    pub sandbox: Sandbox,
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
    pub fn owned_by(self, owner: &str) -> Self {
        Self { owner: Some(owner.into()), ..self }
    }

    /// Streams a file out. If it is rewritten meanwhile, the stream fails.
    pub async fn download(&self, path: &str) -> Result<ByteStream> {
        let (mut session, request, call) =
            self.open(Request::ReadFile { path: checked(path)? }).await?;
        session.entry(&request).await.map_err(|error| call.explain(error))?;
        call.download(session).await
    }

    /// Streams a file in, and makes its missing folders. If `content` fails, any old file stays as
    /// it was. By default the `mode` is the one that it had, or else 644.
    pub async fn upload(
        &self,
        path: &str,
        mode: Option<u32>,
        content: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let (path, user) = (checked(path)?, self.owner.clone());
        self.send(Request::WriteFile { path, mode, user }, content).await
    }

    /// Streams out a tar of what a folder holds, or of one file. The guest makes it: unpack it
    /// with the care due to hostile input.
    pub async fn pack(&self, path: &str) -> Result<ByteStream> {
        let (mut session, request, call) =
            self.open(Request::Pack { path: checked(path)? }).await?;
        session.send(&request, &[]).await.map_err(|error| call.explain(error))?;
        call.download(session).await
    }

    /// Unpacks a tar into a folder, which is made if it is missing. If `tar` fails, each file is
    /// the old one or the new one.
    pub async fn unpack(&self, path: &str, tar: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        self.send(Request::Unpack { path: checked(path)?, owner: self.owner.clone() }, tar).await
    }

    /// Describes a file, without following a last symbolic link.
    pub async fn stat(&self, path: &str) -> Result<FileInfo> {
        let (mut session, request, call) =
            self.open(Request::Stat { path: checked(path)? }).await?;
        session.entry(&request).await.map_err(|error| call.explain(error)).map(describe)
    }

    /// What a folder holds, by name.
    pub async fn list(&self, path: &str) -> Result<Vec<FileInfo>> {
        let (session, request, call) = self.open(Request::List { path: checked(path)? }).await?;
        let entries = session.list(&request).await.map_err(|error| call.explain(error))?;
        let mut files: Vec<FileInfo> = entries.into_iter().map(describe).collect();
        files.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(files)
    }

    /// A folder and all below it, each by its path from there. Without `files`, only the folders.
    pub async fn tree(&self, path: &str, files: bool) -> Result<Vec<FileInfo>> {
        let (session, request, call) =
            self.open(Request::Tree { path: checked(path)?, files }).await?;
        let entries = session.list(&request).await.map_err(|error| call.explain(error))?;
        Ok(entries
            .into_iter()
            .map(|it| FileInfo { name: it.path.clone(), ..describe(it) })
            .collect())
    }

    /// Replaces the text that is attached to a file.
    pub async fn set_metadata(&self, path: &str, metadata: BTreeMap<String, String>) -> Result<()> {
        self.call(Request::SetMetadata { path: checked(path)?, metadata }).await
    }

    /// Removes a file, or a folder with all that it holds.
    pub async fn remove(&self, path: &str) -> Result<()> {
        self.call(Request::Remove { path: checked(path)? }).await
    }

    /// Makes a folder and its missing parents.
    pub async fn make_dir(&self, path: &str) -> Result<()> {
        self.call(Request::MakeDir { path: checked(path)?, user: self.owner.clone() }).await
    }

    /// Moves a file or a folder.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.call(Request::Rename { from: checked(from)?, to: checked(to)? }).await
    }

    /// The whole of a small file.
    pub async fn read(&self, path: &str) -> Result<Vec<u8>> {
        let append = async |mut all: Vec<u8>, piece: Bytes| {
            if all.len() + piece.len() > MAX_READ {
                let message = format!("{path} is over {} MiB; stream it", MAX_READ >> 20);
                return Err(Error::new(Code::TooLarge, message));
            }
            all.extend_from_slice(&piece);
            Ok(all)
        };
        self.download(path).await?.try_fold(Vec::new(), append).await
    }

    pub async fn write(&self, path: &str, content: impl Into<Bytes>) -> Result<()> {
        self.upload(path, None, stream::iter([Ok(content.into())])).await
    }

    /// What happens in a folder from when this returns. An error ends the stream if the folder
    /// goes, if the reader falls too far behind, or if the sandbox's memory is saved.
    pub async fn watch(
        &self,
        path: &str,
        recursive: bool,
    ) -> Result<BoxStream<'static, Result<FileEvent>>> {
        let (mut session, request, call) =
            self.open(Request::Watch { path: checked(path)?, recursive }).await?;
        session.call(&request).await.map_err(|error| call.explain(error))?;
        let next = async |mut session: Session| match session.receive_eventually().await? {
            (Reply::Changes(changes), _) => {
                Ok(Some((stream::iter(changes).map(event).map(Ok), session)))
            }
            _ => Err(Session::unexpected()),
        };
        Ok(stream::try_unfold(session, next)
            .try_flatten()
            .map_err(move |it| call.explain(it))
            .boxed())
    }

    async fn call(&self, request: Request) -> Result<()> {
        let (mut session, request, call) = self.open(request).await?;
        session.call(&request).await.map(drop).map_err(|error| call.explain(error))
    }

    async fn send(&self, request: Request, data: impl Stream<Item = Result<Bytes>>) -> Result<()> {
        let (session, request, call) = self.open(request).await?;
        session.upload(&request, data).await.map_err(|error| call.explain(error))
    }

    /// A connection to the agent, and `request` in a form that no agent can carry out with more than
    /// the user's rights.
    async fn open(&self, request: Request) -> Result<(Session, Request, Call)> {
        if self.owner.as_ref().is_some_and(|name| name.len() > MAX_USER) {
            return Err(Error::invalid(format!("`user` is at most {MAX_USER} bytes")));
        }
        use Request::{List, Pack, ReadFile, Stat, Tree};
        let reads = matches!(
            request,
            ReadFile { .. } | Pack { .. } | Stat { .. } | List { .. } | Tree { .. }
        );
        let request = match self.user.clone() {
            Some(user) => Request::AsUser { user, request: request.into() },
            None => request,
        };
        let (session, access) = self.sandbox.live()?.session(reads).await?;
        Ok((session, request, Call { access, as_user: self.user.is_some() }))
    }
}

/// A call under way.
struct Call {
    access: Access,
    as_user: bool,
}

impl Call {
    fn explain(&self, error: Error) -> Error {
        let message = "this sandbox runs the agent of an earlier release, which cannot act with a \
                       user's rights; give no user, or boot a snapshot of it with `disk_only`";
        match error.code() {
            Code::Unsupported if self.as_user => error.reworded(message),
            _ => self.access.explain(error),
        }
    }

    /// The `Data` replies that follow.
    async fn download(self, session: Session) -> Result<ByteStream> {
        started(session.download(()).map_err(move |error| self.explain(error)).boxed()).await
    }
}

fn describe(entry: Entry) -> FileInfo {
    FileInfo {
        name: entry.path.rsplit('/').find(|part| !part.is_empty()).unwrap_or("/").into(),
        kind: file_kind(&entry),
        size: entry.size,
        mode: entry.mode & 0o7777,
        uid: entry.uid,
        gid: entry.gid,
        modified_at: Time::from_unix_ms((entry.mtime_ns / 1_000_000).try_into().unwrap_or(0)),
        version: match entry.digest {
            Some(digest) => format!("{digest:x}"),
            None => format!("{:x}.{:x}.{:x}", entry.inode, entry.mtime_ns, entry.ctime_ns),
        },
        target: entry.target,
        metadata: entry.metadata,
    }
}

fn event(Change { path, kind }: Change) -> FileEvent {
    let kind = match kind {
        ChangeKind::Create => FileEventKind::Create,
        ChangeKind::Write => FileEventKind::Write,
        ChangeKind::Chmod => FileEventKind::Chmod,
        ChangeKind::Remove => FileEventKind::Remove,
        ChangeKind::Rename => FileEventKind::Rename,
    };
    FileEvent { path, kind }
}

/// Waits for the first piece, so that an early failure is the call's own and has a status.
async fn started(mut pieces: ByteStream) -> Result<ByteStream> {
    Ok(match pieces.try_next().await? {
        Some(first) => stream::iter([Ok(first)]).chain(pieces).boxed(),
        None => stream::empty().boxed(),
    })
}
