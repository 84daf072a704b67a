//! Which tools an agent has, and which code carries each out.

use std::sync::Arc;

use caisson_client::Client;
use caisson_model::{Code, Error, NewUrl, Result, UrlInfo};
use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio_util::sync::CancellationToken;

use crate::arguments::{Call, Offer};
use crate::outcome::{MAX_TEXT, Outcome, without_middle};
use crate::target::{Defaults, Target, unless};
use crate::{commands, files, snapshots};

/// The user's folder, of which the sandbox has a copy.
pub trait Workspace: Send + Sync {
    /// What has changed in the sandbox, as a patch.
    fn diff<'a>(&'a self, sandbox: &'a str) -> BoxFuture<'a, Result<Vec<u8>>>;

    /// Whether the user lets the agent write those changes back.
    fn may_apply(&self) -> bool;

    /// Does that, and says what came of it.
    fn apply<'a>(&'a self, sandbox: &'a str) -> BoxFuture<'a, Result<Value>>;
}

pub struct Tools {
    pub client: Client,
    /// The sandbox's id. Empty until it is up, or has failed to start.
    pub sandbox: watch::Receiver<Option<Result<String>>>,
    pub defaults: Defaults,
    /// The sandbox is a daemon's.
    pub has_daemon: bool,
    pub workspace: Option<Arc<dyn Workspace>>,
    /// Held while a snapshot is taken or gone back to.
    pub history: Mutex<()>,
}

impl Tools {
    pub(crate) fn offer(&self) -> Offer {
        let workspace = self.workspace.as_ref();
        Offer {
            url: self.has_daemon,
            diff: workspace.is_some(),
            apply: workspace.is_some_and(|it| it.may_apply()),
        }
    }

    pub(crate) async fn call(
        &self,
        call: Call,
        tool_call_id: String,
        cancel: &CancellationToken,
    ) -> Result<Outcome> {
        let Self { client, defaults, has_daemon, .. } = self;
        let id = unless(cancel, self.sandbox()).await?;
        let target =
            &Target { client, id, defaults, has_daemon: *has_daemon, tool_call_id, cancel };
        let workspace =
            || self.workspace.as_ref().ok_or_else(|| Error::invalid("there is no workspace"));
        Ok(match call {
            Call::Run(run) => commands::run(target, run).await?.into(),
            Call::Code(code) => commands::code(target, code).await?,
            Call::Read(part) => unless(cancel, files::read(target, part)).await?,
            Call::Write(write) => files::write(target, write).await?.into(),
            Call::Edit(edit) => files::edit(target, edit).await?.into(),
            Call::Snapshot(new) => {
                let _turn = self.history.lock().await;
                snapshots::snapshot(target, new.name).await?.into()
            }
            Call::Rollback(to) => {
                let _turn = self.history.lock().await;
                snapshots::rollback(target, &to.snapshot).await?.into()
            }
            Call::Url(url) => {
                let new =
                    NewUrl { port: url.port, ttl_seconds: url.ttl_seconds, ..NewUrl::default() };
                let made: UrlInfo = client.post(&target.route("/urls"), &new).await?;
                json!({ "url": made.url, "expires_at": made.expires_at }).into()
            }
            Call::Diff => {
                let patch = unless(cancel, workspace()?.diff(&target.id)).await?;
                let text = without_middle(&String::from_utf8_lossy(&patch));
                json!({ "patch": text, "truncated": patch.len() > MAX_TEXT }).into()
            }
            Call::Apply => workspace()?.apply(&target.id).await?.into(),
        })
    }

    async fn sandbox(&self) -> Result<String> {
        let mut sandbox = self.sandbox.clone();
        let made = sandbox.wait_for(Option::is_some).await.ok().and_then(|made| made.clone());
        made.unwrap_or_else(|| Err(Error::new(Code::Unavailable, "the server is stopping")))
            .map_err(|error| error.during("the sandbox could not be started"))
    }
}
