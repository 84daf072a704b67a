//! `caisson run`, `exec` and `shell`.

use caisson_client as client;
use caisson_model::{Error, NewCommand, Result, SandboxInfo};
use caisson_policy::GrantSpec;

use crate::approvals::Prompter;
use crate::attach::{self, Signals};
use crate::copy::Mounts;
use crate::flags::{Shape, variable};
use crate::host::Host;
use crate::{print, progress, timeline};

/// Run one command in a new sandbox. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "\
Exits with the command's status, or with 125 if caisson itself failed.

Examples:
  caisson run -- sh -c 'uname -r'
  caisson run --image base --grant pip -- pip install requests
  caisson run --image base --allow example.com --mount .:/src -w /src -it -- bash")]
pub(crate) struct Run {
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    mounts: Mounts,
    /// Print the trace on stderr at the end
    #[arg(long)]
    trace: bool,
    #[command(flatten)]
    how: How,
    /// The program and its arguments [default: the image's entry point]
    #[arg(trailing_var_arg = true)]
    command: Vec<String>,
}

/// Run a command in a sandbox
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  caisson exec job --grant pip --timeout 300 -- pip install requests"
)]
pub(crate) struct Exec {
    /// The sandbox's id or name
    sandbox: String,
    /// Set a variable; with no value, pass this shell's
    #[arg(short, long, value_name = "NAME[=VALUE]", value_parser = variable)]
    env: Vec<(String, String)>,
    /// Open the sandbox to a tool until the command ends; needs --timeout
    #[arg(long, value_name = "TOOL", requires = "timeout")]
    grant: Vec<GrantSpec>,
    #[command(flatten)]
    how: How,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<String>,
}

/// Open a shell in a sandbox
#[derive(clap::Args)]
pub(crate) struct Shell {
    /// The sandbox's id or name
    sandbox: String,
    /// Run as this user [default: the image's, or root]
    #[arg(short, long)]
    user: Option<String>,
}

/// How a command is run.
#[derive(clap::Args)]
struct How {
    /// Pass stdin on, as is always done; accepted for `-it`
    #[arg(short, long)]
    interactive: bool,
    /// Run on a terminal
    #[arg(short, long)]
    tty: bool,
    /// Run as this user [default: the image's, or root]
    #[arg(short, long)]
    user: Option<String>,
    /// The working directory in the guest
    #[arg(short = 'w', long, value_name = "DIR")]
    cwd: Option<String>,
    /// End the command after this long
    #[arg(long, value_name = "SECONDS")]
    timeout: Option<u64>,
    /// Name the agent's tool call in the trace
    #[arg(long, value_name = "ID")]
    tool_call_id: Option<String>,
}

impl How {
    fn applied_to(self, command: NewCommand) -> NewCommand {
        let Self { tty, user, cwd, timeout, tool_call_id, .. } = self;
        let terminal = tty.then(crate::terminal::size);
        NewCommand { user, cwd, timeout_seconds: timeout, tool_call_id, terminal, ..command }
    }
}

impl Run {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let must_ask = self.shape.ask;
        let new = self.shape.request()?;
        let prompter = Prompter::for_run(&new, must_ask)?;
        self.mounts.check()?;
        let mut signals = Signals::listen()?;
        let client = host.own().await?;
        let prepare = async {
            let created = client.post::<SandboxInfo>("/sandboxes", &new);
            let id = progress::building(&client, "starting a sandbox", created).await?.id;
            self.mounts.copy_into(&client, &id).await.map(|()| id)
        };
        let id = tokio::select! {
            id = prepare => id?,
            signal = signals.next() => return Ok(attach::killed_by(signal)),
        };

        let entrypoint = host.embedded().await?.sandbox(&id).await?.entrypoint()?;
        let command = match [self.command, entrypoint].into_iter().find(|argv| !argv.is_empty()) {
            Some(argv) => NewCommand::argv(argv),
            None if self.how.tty => NewCommand::login_shell(),
            None => {
                return Err(Error::invalid(
                    "the image has no entry point; give a command after `--`",
                ));
            }
        };
        let route = client::sandbox(&id);
        let attached = attach::run(&client, &route, self.how.applied_to(command), signals);
        let status = prompter.beside(&client, &id, attached).await?;
        if self.trace {
            let events = client.list(&format!("{route}/trace")).await?.items;
            timeline::gathered(&events).iter().for_each(|line| print::aside(line));
        }
        if !new.volumes.is_empty() {
            // The close would delete it too, but could not report a commit that fails.
            let deleted = host.embedded().await?.sandbox(&id).await?;
            progress::during("committing", deleted.delete()).await?;
        }
        Ok(status)
    }
}

impl Exec {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let env = self.env.into_iter().collect();
        let command = self.how.applied_to(NewCommand {
            env,
            grants: self.grant,
            ..NewCommand::argv(self.command)
        });
        let (client, route) = (host.daemon()?, client::sandbox(&self.sandbox));
        if host.json {
            return attach::report(host, &client, &route, command, Signals::listen()?).await;
        }
        attach::run(&client, &route, command, Signals::listen()?).await
    }
}

impl Shell {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let terminal = Some(crate::terminal::size());
        let command = NewCommand { user: self.user, terminal, ..NewCommand::login_shell() };
        attach::run(&host.daemon()?, &client::sandbox(&self.sandbox), command, Signals::listen()?)
            .await
    }
}
