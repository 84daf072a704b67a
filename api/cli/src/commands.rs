//! `caisson ps`, `logs`, `attach` and `kill`: the commands that a sandbox has run.

use caisson_client::{Adviser, Client};
use caisson_model::text::{clip, command_line};
use caisson_model::{CommandId, CommandInfo, CommandState, Error, Page, Result};
use http::Method;
use serde_json::json;

use crate::attach::{self, Attachment};
use crate::host::Host;
use crate::reconnect::Reconnecting;
use crate::signals::Signals;
use crate::stdin::Input;
use crate::{ids, local, owners, print, sandboxes};

/// How much of a command line a list shows.
const MAX_SHOWN: usize = 100;

#[derive(clap::Subcommand)]
pub(crate) enum Action {
    /// List a sandbox's running commands, or without one, the sandboxes
    Ps {
        /// The sandbox's id or name
        sandbox: Option<String>,
        /// Also those that have ended
        #[arg(short, long)]
        all: bool,
    },
    /// Print a command's output
    Logs {
        #[command(flatten)]
        which: Which,
        /// Go on until it ends
        #[arg(short, long)]
        follow: bool,
    },
    /// Join a running command: its output, its input and its status
    Attach(Which),
    /// Send a signal to a command. KILL also ends the processes that it left
    Kill {
        /// The sandbox's id or name
        sandbox: String,
        /// The command's id
        command: String,
        /// The signal's name or number
        #[arg(short, long, default_value = "KILL")]
        signal: String,
    },
}

#[derive(clap::Args)]
pub(crate) struct Which {
    /// The sandbox's id or name
    sandbox: String,
    /// The command's id [default: the newest that runs, or else the newest]
    command: Option<String>,
}

impl Which {
    /// The sandbox's route, and the command.
    async fn find(&self, client: &Client) -> Result<(String, CommandInfo)> {
        let sandbox = ids::sandbox(client, &self.sandbox).await?;
        let list = format!("{sandbox}/commands");
        if let Some(key) = &self.command {
            return Ok((
                sandbox,
                client.get(&ids::route(client, &list, CommandId::PREFIX, key).await?).await?,
            ));
        }
        let all = client.list::<CommandInfo>(&list).await?.items.into_iter();
        let newest = all.max_by_key(|it| (it.state == CommandState::Running, it.started_at));
        Ok((
            sandbox,
            newest.ok_or_else(|| Error::invalid(format!("{} has run no command", self.sandbox)))?,
        ))
    }
}

impl Action {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let client = &host.daemon()?;
        match self {
            Self::Ps { sandbox: None, .. } => {
                let page = client.list("/sandboxes").await?;
                owners::show(host, client, &page, sandboxes::table).await?
            }
            Self::Ps { sandbox: Some(key), all } => {
                let route = ids::sandbox(client, &key).await? + "/commands";
                let mut listed = client.list::<CommandInfo>(&route).await?;
                listed
                    .items
                    .retain(|it| all || it.state == CommandState::Running || it.left_processes);
                host.show(&listed, table)?;
            }
            Self::Logs { which, follow } => {
                let (sandbox, info) = which.find(client).await?;
                let route = format!("{sandbox}/commands/{}", info.id);
                if follow {
                    attach::show_output(&Reconnecting::new(host, client), &route).await?;
                } else {
                    let read = async |stream| client.download(&format!("{route}/{stream}")).await;
                    local::pour(read("stdout").await?, tokio::io::stdout(), "stdout".as_ref())
                        .await?;
                    local::pour(read("stderr").await?, tokio::io::stderr(), "stderr".as_ref())
                        .await?;
                }
            }
            Self::Attach(which) => {
                let (sandbox, info) = which.find(client).await?;
                let adviser = Adviser::Daemon(which.sandbox);
                let attachment = Attachment {
                    daemon: Reconnecting::new(host, client),
                    sandbox,
                    adviser,
                    input: Input::Shared,
                };
                return attachment.join(&info, Signals::listen()?).await;
            }
            Self::Kill { sandbox, command, signal } => {
                let (sandbox, info) =
                    Which { sandbox, command: Some(command) }.find(client).await?;
                let signal =
                    signal.parse::<u8>().map_or_else(|_| json!(signal), |number| json!(number));
                let route = format!("{sandbox}/commands/{}/signal", info.id);
                client.tell(Method::POST, &route, &json!({ "signal": signal })).await?;
            }
        }
        Ok(0)
    }
}

fn table(page: &Page<CommandInfo>) {
    let row = |info: &CommandInfo| {
        let status = info.exit_code.map(|code| format!(" {code}")).unwrap_or_default();
        let left = if info.left_processes { ", left processes" } else { "" };
        [
            info.id.to_string(),
            format!("{}{status}{left}", print::word(&info.state)),
            print::age(info.started_at),
            clip(command_line(&info.argv), MAX_SHOWN),
        ]
    };
    print::table(["ID", "STATE", "STARTED", "COMMAND"], page.items.iter().map(row));
}
