//! `caisson run`, `exec` and `shell`.

use caisson_client::{self as client, Adviser};
use caisson_model::{Error, NewCommand, Result, SandboxInfo};
use caisson_policy::GrantSpec;

use crate::approvals::Prompter;
use crate::attach::Attachment;
use crate::flags::{Shape, variable};
use crate::host::Host;
use crate::reconnect::Reconnecting;
use crate::signals::{Signals, killed_by};
use crate::stdin::Input;
use crate::workspace::{self, Ending, Files, Trust};
use crate::{ids, print, progress, timeline, units};

/// Run one command in a new sandbox. Needs no daemon
#[derive(clap::Args)]
#[command(after_help = "\
Exits with the command's status, or with 125 if caisson itself failed.

Examples:
  caisson run -- sh -c 'uname -r'
  caisson run --image base --grant pip -- pip install requests
  caisson run --image base --allow example.com --workspace . --apply -it -- bash")]
pub(crate) struct Run {
    #[command(flatten)]
    shape: Shape,
    #[command(flatten)]
    files: Files,
    /// Write the workspace's changes back at the end, whatever the command's status
    #[arg(long, requires = "workspace")]
    apply: bool,
    #[command(flatten)]
    trust: Trust,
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
    /// Print the command's id, and leave it running; with -i, its input stays open for `attach`
    #[arg(short, long)]
    detach: bool,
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
    /// Pass stdin on, as is done by default; accepted for `-it`
    #[arg(short, long)]
    interactive: bool,
    /// Read nothing from stdin, as in a loop that reads it
    #[arg(short = 'n', long, conflicts_with = "interactive")]
    no_stdin: bool,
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
    #[arg(long, value_name = "TIME", value_parser = units::seconds)]
    timeout: Option<u64>,
    /// Name the agent's tool call in the trace
    #[arg(long, value_name = "ID")]
    tool_call_id: Option<String>,
}

impl How {
    fn input(&self) -> Input {
        if self.no_stdin { Input::Nothing } else { Input::All }
    }

    fn applied_to(self, command: NewCommand) -> NewCommand {
        let Self { tty, user, cwd, timeout, tool_call_id, .. } = self;
        let terminal = tty.then(crate::terminal::size);
        NewCommand { user, cwd, timeout_seconds: timeout, tool_call_id, terminal, ..command }
    }
}

impl Run {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let must_ask = self.shape.ask;
        let mut new = self.shape.request()?;
        let prompter = Prompter::for_run(&new, must_ask)?;
        let files = self.files.prepare(&mut new).await?;
        let has_workspace = files.has_workspace();
        let mut signals = Signals::listen()?;
        let client = host.own().await?;
        let prepare = async {
            let created = client.post::<SandboxInfo>("/sandboxes", &new);
            let info = progress::building(&client, "starting a sandbox", created).await?;
            files.copy_into(&client, &info, self.how.user.as_deref()).await.map(|()| info.id)
        };
        let id = tokio::select! {
            id = prepare => id?,
            signal = signals.next() => return Ok(killed_by(signal)),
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
        let (daemon, input) = (Reconnecting::new(host, &client), self.how.input());
        let attachment =
            Attachment { daemon, sandbox: route.clone(), adviser: Adviser::Flags, input };
        let attached = attachment.run(self.how.applied_to(command), signals);
        let status = prompter.beside(&client, &id, attached).await;
        if has_workspace {
            let ending = match (self.apply, &status) {
                (false, _) => Ending::Drop,
                (true, Ok(_)) => Ending::Apply { trust_tools: self.trust.trust_tools },
                (true, Err(_)) => Ending::Keep,
            };
            let mut signals = Signals::listen()?;
            tokio::select! {
                ended = workspace::end(&client, &id, ending) => ended?,
                signal = signals.next() => return Ok(killed_by(signal)),
            }
        }
        let status = status?;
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
        let attachment = in_daemon(host, self.sandbox, self.how.input()).await?;
        let keeps_input = self.how.interactive || self.how.tty;
        let env = self.env.into_iter().collect();
        let command = self.how.applied_to(NewCommand {
            env,
            grants: self.grant,
            ..NewCommand::argv(self.command)
        });
        if self.detach {
            let started = attachment.start(command).await?;
            if !keeps_input {
                // It may have ended already.
                let _ = attachment.close_input(&attachment.route(&started)).await;
            }
            return host.show(&started, |started| print::line(&started.id)).map(|()| 0);
        }
        match host.json {
            true => attachment.report(host, command, Signals::listen()?).await,
            false => attachment.run(command, Signals::listen()?).await,
        }
    }
}

impl Shell {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let terminal = Some(crate::terminal::size());
        let command = NewCommand { user: self.user, terminal, ..NewCommand::login_shell() };
        in_daemon(host, self.sandbox, Input::All).await?.run(command, Signals::listen()?).await
    }
}

async fn in_daemon(host: &Host, key: String, input: Input) -> Result<Attachment<'_>> {
    let client = host.daemon()?;
    let sandbox = ids::sandbox(&client, &key).await?;
    Ok(Attachment {
        daemon: Reconnecting::new(host, &client),
        sandbox,
        adviser: Adviser::Daemon(key),
        input,
    })
}
