//! `caisson mcp`: one sandbox, served to an agent on stdin and stdout.

mod folder;
mod lease;

use std::sync::Arc;
use std::time::Duration;

use caisson_client::{self as client, Client};
use caisson_mcp::{Defaults, Server, Tools, delete_unnamed_snapshots};
use caisson_model::{self as model, Error, Result, SandboxInfo};
use futures_util::FutureExt;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::timeout;

use self::folder::Folder;
use crate::flags::Shape;
use crate::host::Host;
use crate::signals::Signals;
use crate::workspace::{self, Ending, Files, Trust};
use crate::{ids, print, units};

/// How long the end waits for a daemon's sandbox that is still starting, so as to delete it.
const LAST_WAIT: Duration = Duration::from_secs(10);

/// Serve one sandbox to an agent, as MCP tools on stdin and stdout. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "\
No tool can widen the policy.
With CAISSON_URL or CAISSON_TOKEN set, a new sandbox is made by that daemon, with that token.

Examples:
  caisson mcp --image base --grant pip --workspace .
  caisson mcp job")]
pub(crate) struct Mcp {
    /// Serve this sandbox of the daemon, and leave it be at the end [default: a new one]
    #[arg(conflicts_with_all = ["image", "snapshot", "vcpus", "memory_mib", "disk_mib", "volume", "ask",
        "set", "allow", "grant", "policy", "env", "mount", "workspace"])]
    sandbox: Option<String>,
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    files: Files,
    /// Let the agent write the workspace's changes back, and do so at the end
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    trust: Trust,
    /// Run commands, and write files, as this user [default: the image's, or root]
    #[arg(short, long)]
    user: Option<String>,
    /// The working directory of a command that gives none
    #[arg(short = 'w', long, value_name = "DIR")]
    cwd: Option<String>,
    /// End a command that gives no timeout after this long
    #[arg(long, value_name = "TIME", default_value = "600", value_parser = units::seconds)]
    timeout: u64,
}

impl Mcp {
    pub async fn perform(self, host: &Host) -> Result<()> {
        model::check_seconds("--timeout", Some(self.timeout))?;
        let signals = Signals::listen()?;
        match self.sandbox.clone() {
            Some(key) => self.serve_existing(&host.daemon()?, &key, signals).await,
            None => self.serve_new(host, signals).await,
        }
    }

    /// Gives the tools, and the way to tell them their sandbox.
    fn tools(&self, client: &Client) -> (Tools, watch::Sender<Option<Result<String>>>) {
        let (announce, sandbox) = watch::channel(None);
        let defaults = Defaults {
            user: self.user.clone(),
            cwd: self.cwd.clone(),
            timeout_seconds: self.timeout,
        };
        let has_daemon = !matches!(client, Client::Own(_));
        let folder = Folder {
            client: client.clone(),
            may_apply: self.apply,
            trust_tools: self.trust.trust_tools,
        };
        let (client, history) = (client.clone(), Default::default());
        (
            Tools {
                client,
                sandbox,
                defaults,
                has_daemon,
                workspace: Some(Arc::new(folder)),
                history,
            },
            announce,
        )
    }

    async fn serve_existing(self, client: &Client, key: &str, mut signals: Signals) -> Result<()> {
        let route = ids::sandbox(client, key).await?;
        let SandboxInfo { id, .. } = client.get(&route).await?;
        let policy: Value = client.get(&format!("{route}/policy")).await?;
        let (mut tools, announce) = self.tools(client);
        match workspace::open(client, &id).await {
            Ok(_) => {}
            Err(error) if self.apply => return Err(error),
            Err(_) => tools.workspace = None,
        }
        announce.send_replace(Some(Ok(id.into())));
        tokio::select! {
            served = Server::new(tools.into(), &policy.to_string()).on_stdio() => served,
            _ = signals.next() => Ok(()),
        }
    }

    async fn serve_new(self, host: &Host, mut signals: Signals) -> Result<()> {
        let is_set = |name| std::env::var(name).is_ok_and(|value| !value.trim().is_empty());
        let client = match is_set("CAISSON_URL") || is_set("CAISSON_TOKEN") {
            true => host.any().await?,
            false => host.own().await?,
        };
        let (mut tools, announce) = self.tools(&client);
        let (remote, ready) = (tools.has_daemon, tools.sandbox.clone());
        if self.shape.ask && !remote {
            return Err(Error::invalid(
                "--ask needs a daemon to take the answers; set CAISSON_URL",
            ));
        }
        let new = self.shape.request()?;
        let mut new = if remote { lease::applied_to(new) } else { new };
        let files = self.files.prepare(&mut new).await?;
        let has_workspace = files.has_workspace();
        if self.apply && !has_workspace {
            return Err(Error::invalid("--apply needs --workspace"));
        }
        tools.workspace.take_if(|_| !has_workspace);
        let policy = serde_json::to_string(&new.policy.clone().unwrap_or_default())?;

        // A client gives up on a server that is slow to answer, and a first image takes minutes.
        let created = client.post::<SandboxInfo>("/sandboxes", &new).shared();
        let prepare = async {
            let made = async {
                let info = created.clone().await?;
                if remote {
                    lease::renew(&client, &client::sandbox(&info.id)).await?;
                }
                files.copy_into(&client, &info, self.user.as_deref()).await?;
                print::aside(&format!("sandbox {} is ready", info.id));
                Ok::<String, Error>(info.id.into())
            };
            let made = made.await.inspect_err(print::error);
            announce.send_replace(Some(made.clone()));
            match made {
                Ok(id) if remote => lease::keep(&client, &client::sandbox(&id)).await,
                _ => std::future::pending().await,
            }
        };
        let mut served = tokio::select! {
            served = Server::new(tools.into(), &policy).on_stdio() => served,
            never = prepare => never,
            _ = signals.next() => Ok(()),
        };

        let ready = ready.borrow().clone().and_then(Result::ok);
        if let Some(id) = ready {
            if has_workspace {
                let trust_tools = self.trust.trust_tools;
                let ending = if self.apply { Ending::Apply { trust_tools } } else { Ending::Keep };
                served = served.and(workspace::end(&client, &id, ending).await);
            }
            delete_unnamed_snapshots(&client, &id)
                .await
                .unwrap_or_else(|error| print::error(&error));
        }
        // Without a daemon, the sandbox is deleted at the close.
        if remote && let Ok(Ok(info)) = timeout(LAST_WAIT, created).await {
            client
                .delete(&client::sandbox(&info.id))
                .await
                .unwrap_or_else(|error| print::error(&error));
        }
        served
    }
}
