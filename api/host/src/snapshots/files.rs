//! Reads the files of a saved state.

use caisson_agent_protocol::{Entry, Reply, Request};
use caisson_catalog::records::Chains;
use caisson_machine::Session;
use caisson_model::{ByteStream, Code, Result, Size};

use crate::resources::Resources;
use crate::vm::TempVm;

/// Every file.
pub async fn manifest(resources: &Resources, (chains, size): (Chains, Size)) -> Result<Vec<Entry>> {
    TempVm::manifest(resources, &chains, size).await
}

pub async fn download(
    resources: &Resources,
    (chains, size): (Chains, Size),
    path: String,
) -> Result<ByteStream> {
    let reader = TempVm::start(resources, &chains, size).await?;
    let mut session = reader.vm.session()?;
    session.entry(&Request::ReadFile { path }).await?;
    Ok(session.download(reader))
}

/// A tar of what a folder holds, or of one file.
pub async fn pack(
    resources: &Resources,
    (chains, size): (Chains, Size),
    path: String,
) -> Result<ByteStream> {
    let reader = TempVm::start(resources, &chains, size).await?;
    let mut session = reader.vm.session()?;
    session.entry(&Request::Stat { path: path.clone() }).await?;
    session.send(&Request::Pack { path }, &[]).await?;
    Ok(session.download(reader))
}

/// One folder of a saved state, for many reads.
pub struct SavedFolder {
    reader: TempVm,
    /// With a last `/`.
    path: String,
}

impl SavedFolder {
    pub async fn open(
        resources: &Resources,
        (chains, size): (Chains, Size),
        path: &str,
    ) -> Result<Self> {
        let path = format!("{}/", path.trim_end_matches('/'));
        Ok(Self { reader: TempVm::start(resources, &chains, size).await?, path })
    }

    /// All that it holds, with paths from there. None if the state has no such folder.
    pub async fn tree(&self) -> Result<Option<Vec<Entry>>> {
        let tree = Request::Tree { path: self.path.clone(), files: true };
        match self.reader.vm.session()?.list(&tree).await {
            Err(error) if error.code() == Code::NotFound => Ok(None),
            // The agent in a snapshot of the first release lists only the whole disk.
            Err(error) if error.code() == Code::Unsupported => {
                let all = self.reader.vm.session()?.list(&Request::Manifest).await?;
                let inside = |entry: Entry| {
                    Some(Entry { path: entry.path.strip_prefix(&self.path)?.into(), ..entry })
                };
                Ok(Some(all.into_iter().filter_map(inside).collect()))
            }
            listed => listed.map(Some),
        }
    }

    /// One of its files, unless that has over `limit` bytes.
    pub async fn read(&self, path: &str, limit: usize) -> Result<Option<Vec<u8>>> {
        let (mut session, mut content) = (self.reader.vm.session()?, Vec::new());
        session.entry(&Request::ReadFile { path: format!("{}{path}", self.path) }).await?;
        loop {
            match session.receive().await? {
                (Reply::Data, data) if content.len() + data.len() > limit => return Ok(None),
                (Reply::Data, data) if !data.is_empty() => content.extend(data),
                (Reply::Done, _) => break,
                _ => return Err(Session::unexpected()),
            }
        }
        self.reader.vm.keep(session);
        Ok(Some(content))
    }
}
