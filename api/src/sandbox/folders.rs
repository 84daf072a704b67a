//! Makes, moves and watches folders in a guest.

use caisson_agent_protocol::{Change, Reply, Request};
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt, iter, try_unfold};

use super::Sandbox;
use super::files::checked;
use crate::Files;
use crate::error::Result;
use crate::machine::Session;

impl Sandbox {
    /// Makes a folder and its missing parents, with the rights of `user` or else of root.
    pub async fn make_dir(&self, path: &str, user: Option<&str>) -> Result<()> {
        self.files(user).make_dir(path).await
    }

    /// Moves a file or a folder.
    pub async fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.files(None).rename(from, to).await
    }
}

impl Files {
    /// What happens in a folder from when this returns. An error ends the stream if the folder
    /// goes, if the reader falls too far behind, or if the sandbox's memory is saved.
    pub(crate) async fn watch(
        &self,
        path: &str,
        recursive: bool,
    ) -> Result<BoxStream<'static, Result<Change>>> {
        let request = self.request(Request::Watch { path: checked(path)?, recursive })?;
        let (mut session, using) = self.sandbox.session().await?;
        self.explained(session.call(&request).await)?;
        let next = async |(mut session, using): (Session, _)| {
            let (Reply::Changes(changes), _) = session.receive_eventually().await? else {
                return Err(Session::unexpected());
            };
            Ok(Some((iter(changes).map(Ok), (session, using))))
        };
        Ok(try_unfold((session, using), next).try_flatten().boxed())
    }
}
