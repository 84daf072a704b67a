//! The command line. It speaks the HTTP API, to a daemon or to a host in its own process.
//!
//! What a guest chose, such as a file's name or a command's output, is hostile: it is shown as text,
//! and unpacked only where it was asked for.

#![forbid(unsafe_code)]

mod approvals;
mod archive;
mod attach;
mod audit;
mod builds;
mod capture;
mod commands;
mod copy;
mod denials;
mod df;
mod doctor;
mod each;
mod flags;
mod fleet;
mod forward;
mod host;
mod hosts;
mod ids;
mod image_build;
mod images;
mod keys;
mod local;
mod mcp;
mod owners;
mod policy;
mod print;
mod progress;
mod prune;
mod reconnect;
mod run;
mod sandboxes;
mod secrets;
mod serve;
mod signals;
mod snapshots;
mod stdin;
mod terminal;
mod timeline;
mod trace;
mod ui;
mod units;
mod urls;
mod usage;
mod volumes;
mod workspace;

use std::process::ExitCode;

use caisson_model::Result;
use clap::{CommandFactory, Parser, Subcommand};
use host::Host;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The status of `run`, `exec` and `shell` when caisson itself fails, and not the command.
const OWN_FAILURE: u8 = 125;

const EXAMPLES: &str = "\
Examples:
  caisson run -- uname -r
  caisson run --image base --grant pip -- pip install requests
  caisson serve &
  caisson create --name job --allow example.com && caisson exec job -- wget -O- http://example.com
  caisson snapshot job --name before && caisson rollback job before
  caisson trace job";

/// Runs agents' commands as root in microVMs, behind a gateway that holds the credentials.
#[derive(Parser)]
#[command(name = "caisson", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    host: Host,
}

#[derive(Subcommand)]
enum Action {
    Run(run::Run),
    Serve(serve::Serve),
    Mcp(mcp::Mcp),
    Exec(run::Exec),
    Shell(run::Shell),
    #[command(flatten)]
    Sandbox(sandboxes::Action),
    #[command(flatten)]
    Command(commands::Action),
    #[command(flatten)]
    Workspace(workspace::Action),
    Cp(copy::Copy),
    Url(urls::Url),
    Forward(forward::Forward),
    Snapshot(snapshots::Snapshot),
    Trace(trace::Trace),
    Capture(capture::Capture),
    /// Print a link that signs in to the web console, once, within 5 minutes
    Ui,
    /// List and answer the requests that wait for an approval
    #[command(subcommand)]
    Approval(approvals::Action),
    /// Build, list and delete images
    #[command(subcommand)]
    Image(images::Action),
    /// List, follow and cancel builds from Dockerfiles
    #[command(subcommand)]
    Build(builds::Action),
    /// Create, list and delete disks that outlive sandboxes
    #[command(subcommand)]
    Volume(volumes::Action),
    /// Store the credentials that the gateway injects
    #[command(subcommand)]
    Secret(secrets::Action),
    /// Create, list and revoke scoped API keys
    #[command(subcommand)]
    Key(keys::Action),
    /// Show what the operator and each key hold and have used
    Usage,
    /// Show what takes up the data folder, and how much of it `prune` can free
    Df,
    Prune(prune::Prune),
    /// List and drain the hosts of a fleet
    #[command(subcommand)]
    Host(hosts::Action),
    /// Move a single host into a fleet
    #[command(subcommand)]
    Fleet(fleet::Action),
    /// Check, explain and write policies
    #[command(subcommand)]
    Policy(policy::Action),
    Audit(audit::Audit),
    /// Show whether this host can run sandboxes, and how well it can jail them
    Doctor,
    /// Print completions for a shell
    #[command(after_help = "Example:\n  source <(caisson completions bash)")]
    Completions {
        /// The shell that will read them
        shell: clap_complete::Shell,
    },
}

/// Describes every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

/// Runs the command line, and gives the process's status.
pub fn main() -> ExitCode {
    let runs_a_command = |word: &str| ["run", "exec", "shell", "attach"].contains(&word);
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => {
            let _ = error.print();
            let own = std::env::args_os()
                .nth(1)
                .is_some_and(|word| runs_a_command(&word.to_string_lossy()));
            return ExitCode::from(if !error.use_stderr() {
                0
            } else if own {
                OWN_FAILURE
            } else {
                2
            });
        }
    };
    let failure = match cli.action {
        Action::Run(_)
        | Action::Exec(_)
        | Action::Shell(_)
        | Action::Command(commands::Action::Attach(_)) => OWN_FAILURE,
        _ => 1,
    };
    match start(cli) {
        Ok(status) => ExitCode::from(status),
        Err(error) => {
            print::error(&error);
            ExitCode::from(failure)
        }
    }
}

fn start(Cli { action, host }: Cli) -> Result<u8> {
    // Each sandbox, and each of its connections, takes descriptors.
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    match &action {
        Action::Serve(serve) => serve.start_logging()?,
        _ => progress::show_warnings(),
    }
    let runtime = tokio::runtime::Runtime::new()?;
    let status = runtime.block_on(async {
        let status = perform(action, &host).await;
        host.close().await;
        status
    });
    // A read of stdin may never return.
    runtime.shutdown_background();
    status
}

async fn perform(action: Action, host: &Host) -> Result<u8> {
    match action {
        Action::Run(run) => return run.perform(host).await,
        Action::Exec(exec) => return exec.perform(host).await,
        Action::Shell(shell) => return shell.perform(host).await,
        Action::Policy(action) => return action.perform(host).await,
        Action::Audit(audit) => return audit.perform(host).await,
        Action::Command(action) => return action.perform(host).await,
        Action::Doctor => return doctor::perform(host).await,
        Action::Serve(serve) => serve.perform(host).await?,
        Action::Sandbox(action) => action.perform(host).await?,
        Action::Workspace(action) => action.perform(host).await?,
        Action::Url(url) => url.perform(host).await?,
        Action::Cp(copy) => copy.perform(host).await?,
        Action::Forward(forward) => forward.perform(host).await?,
        Action::Snapshot(snapshot) => snapshot.perform(host).await?,
        Action::Trace(trace) => trace.perform(host).await?,
        Action::Capture(capture) => capture.perform(host).await?,
        Action::Ui => ui::perform(host).await?,
        Action::Approval(action) => action.perform(host).await?,
        Action::Image(action) => action.perform(host).await?,
        Action::Build(action) => action.perform(host).await?,
        Action::Volume(action) => action.perform(host).await?,
        Action::Secret(action) => action.perform(host).await?,
        Action::Key(action) => action.perform(host).await?,
        Action::Usage => usage::perform(host).await?,
        Action::Df => df::perform(host).await?,
        Action::Prune(prune) => prune.perform(host).await?,
        Action::Host(action) => action.perform(host).await?,
        Action::Fleet(action) => action.perform(host).await?,
        Action::Mcp(mcp) => mcp.perform(host).await?,
        Action::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "caisson", &mut script);
            print::line(String::from_utf8_lossy(&script).trim_end());
        }
    }
    Ok(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_flags_do_not_clash() {
        Cli::command().debug_assert();
    }

    #[test]
    fn every_argument_has_help() {
        let mut commands = vec![Cli::command()];
        while let Some(command) = commands.pop() {
            for argument in command.get_arguments() {
                assert!(argument.get_help().is_some(), "{command} {}", argument.get_id());
            }
            commands.extend(command.get_subcommands().cloned());
        }
    }
}
