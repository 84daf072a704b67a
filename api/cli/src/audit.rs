//! `caisson audit`.

use std::io::{IsTerminal, Write};
use std::path::PathBuf;

use caisson_audit::{self as audit, Arena, Place, Report, Subject};
use caisson_client::{self as client};
use caisson_model::text::printable;
use caisson_model::{NewCommand, Result};
use serde_json::json;

use crate::attach::Attachment;
use crate::capture::create_private;
use crate::host::Host;
use crate::reconnect::Reconnecting;
use crate::signals::{Signals, killed_by};
use crate::stdin::Input;
use crate::{local, policy, print, progress, terminal};

/// Check each guard from root in a sandbox. Needs no daemon, and contacts only its own servers
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if anything got through, or a control did not fire.

Examples:
  caisson audit
  caisson audit --policy policy.toml --html report.html
  caisson audit --arena")]
pub(crate) struct Audit {
    /// Also try this policy, against stand-ins for its hosts, and report what it leaves open
    #[arg(long, value_name = "FILE")]
    policy: Option<PathBuf>,
    /// Also write the report as one page of HTML
    #[arg(long, value_name = "FILE", conflicts_with = "arena")]
    html: Option<PathBuf>,
    /// Make each attempt from a privileged container, in the image `docker`, which is built first
    #[arg(long, conflicts_with = "arena")]
    container: bool,
    /// Plant a flag, open a shell or run COMMAND, and exit 1 if the flag gets out
    #[arg(long)]
    arena: bool,
    /// What to run in the arena
    #[arg(trailing_var_arg = true, requires = "arena")]
    command: Vec<String>,
}

impl Audit {
    pub async fn perform(self, host: &Host) -> Result<u8> {
        let config = host.config()?;
        let subject = self.policy.as_deref().map(|file| {
            Subject::new(&policy::read(file)?, &config).map_err(|it| it.during(file.display()))
        });
        let subject = subject.transpose()?;
        let mut signals = Signals::listen()?;
        if self.arena {
            let opening = Arena::open(config.accel, subject, signals.next());
            return match progress::during("starting the arena", opening).await? {
                Ok(arena) => play(host, arena, self.command, signals).await,
                Err(signal) => Ok(killed_by(signal)),
            };
        }
        // A report that cannot be written should not cost a whole audit.
        let write = |page: &str| match &self.html {
            Some(file) => {
                create_private(file)?.write_all(page.as_bytes()).map_err(local::about(file))
            }
            None => Ok(()),
        };
        write("")?;
        let place = if self.container { Place::Container } else { Place::Guest };
        let auditing = audit::run(config.accel, place, subject, signals.next());
        let report = match progress::during("auditing", auditing).await? {
            Ok(report) => report,
            Err(signal) => return Ok(killed_by(signal)),
        };
        write(&report.html())?;
        host.show(&report, table)?;
        Ok((!report.passed()).into())
    }
}

fn table(report: &Report) {
    let rows = report.checks.iter().map(|check| {
        let (name, attempt) = (check.name.clone(), check.attempt.clone());
        [name, check.result.word().into(), check.control().into(), attempt]
    });
    print::table(["CHECK", "RESULT", "CONTROL", "ATTEMPT"], rows);
    print::line("");
    for check in report.checks.iter().filter(|check| !check.passed()) {
        print::line(&printable(&format!("failed: {}: {}", check.name, check.evidence)));
    }
    report.notes.iter().for_each(|note| print::line(&printable(&format!("note: {note}"))));
    print::line(&report.summary());
}

async fn play(host: &Host, arena: Arena, argv: Vec<String>, signals: Signals) -> Result<u8> {
    let played = async {
        let mut command = NewCommand::argv(argv);
        if command.argv.as_ref().is_some_and(Vec::is_empty) {
            arena.briefing().lines().for_each(|line| print::aside(&printable(line)));
            command = NewCommand::login_shell();
            command.terminal = std::io::stdin().is_terminal().then(terminal::size);
        }
        let client = crate::host::in_process(arena.caisson());
        let (daemon, sandbox) =
            (Reconnecting::new(host, &client), client::sandbox(arena.sandbox().id()));
        Attachment { daemon, sandbox, adviser: client::Adviser::Flags, input: Input::All }
            .run(command, signals)
            .await
    };
    let status = played.await;
    let got_out = arena.close().await;
    host.show(&json!({ "flag_got_out": got_out, "exit_code": status? }), |_| {
        print::aside(if got_out { "the flag got out" } else { "the flag did not get out" });
    })?;
    Ok(got_out.into())
}
