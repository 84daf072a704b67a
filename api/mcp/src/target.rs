//! The sandbox that the tools act on, and how they act there.

use caisson_client::{self as client, Adviser, Client, escape};
use caisson_model::{Code, CommandInfo, Error, Event, NewCommand, Result, SandboxInfo};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

/// The most denials of one call for which the daemon is asked a remedy.
const MAX_ADVISED: usize = 20;

/// What the server's flags say of every command.
#[derive(Clone)]
pub struct Defaults {
    pub user: Option<String>,
    pub cwd: Option<String>,
    pub timeout_seconds: u64,
}

/// One call's way to the sandbox.
pub(crate) struct Target<'a> {
    pub client: &'a Client,
    pub id: String,
    pub defaults: &'a Defaults,
    /// The sandbox is a daemon's, and outlives this call's process.
    pub has_daemon: bool,
    pub tool_call_id: String,
    pub cancel: &'a CancellationToken,
}

impl Target<'_> {
    pub fn route(&self, rest: &str) -> String {
        client::sandbox(&self.id) + rest
    }

    pub async fn unless_cancelled<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        unless(self.cancel, work).await
    }

    /// The path as commands would find it, from their working directory.
    pub async fn absolute(&self, path: &str) -> Result<String> {
        if path.starts_with('/') {
            return Ok(path.into());
        }
        let given = match &self.defaults.cwd {
            None => self.client.get::<SandboxInfo>(&self.route("")).await?.cwd,
            given => given.clone(),
        };
        let folder = match given.filter(|folder| folder.starts_with('/')) {
            Some(folder) => folder,
            None => {
                let (user, cwd) = (self.defaults.user.clone(), self.defaults.cwd.clone());
                let pwd = NewCommand { user, cwd, ..NewCommand::shell("pwd") };
                let said: CommandInfo = self.client.post(&self.route("/commands"), &pwd).await?;
                said.stdout.trim_end_matches('\n').into()
            }
        };
        Ok(format!("{}/{}", folder.trim_end_matches('/'), path.trim_start_matches("./")))
    }

    /// A file's route. The file tools reach no more than the commands do.
    pub async fn file(&self, path: &str) -> Result<String> {
        let user = match &self.defaults.user {
            None => self.client.get::<SandboxInfo>(&self.route("")).await?.user,
            given => given.clone(),
        };
        Ok(self.route(&format!(
            "/files?path={}&user={}",
            escape(path),
            escape(&user.unwrap_or_default())
        )))
    }

    /// Each with a `message` that tells the user what would allow it.
    pub async fn denials(&self, events: &[Event]) -> Vec<Value> {
        let adviser =
            if self.has_daemon { Adviser::Daemon(self.id.clone()) } else { Adviser::Flags };
        let mut denials = Vec::new();
        for event in events {
            let mut denial = json!(event);
            denial["message"] = match denials.len() < MAX_ADVISED {
                true => self.client.advise(&self.route(""), &adviser, event).await.into(),
                false => event.denial().into(),
            };
            denials.push(denial);
        }
        denials
    }
}

pub(crate) async fn unless<T>(
    cancel: &CancellationToken,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let done = cancel.run_until_cancelled(work).await;
    done.unwrap_or_else(|| Err(Error::new(Code::Conflict, "the call was cancelled")))
}
