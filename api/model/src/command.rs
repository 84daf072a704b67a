//! Commands and their output.

use std::collections::BTreeMap;

use bytes::Bytes;
use caisson_policy::GrantSpec;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::error::{Error, Result};
use crate::event::Event;
use crate::id::CommandId;
use crate::time::Time;
use crate::usage::Usage;

const MAX_ARGV_BYTES: usize = 1 << 20;
const MAX_FIELD_BYTES: usize = 4096;
const MAX_TOOL_CALL_ID: usize = 256;

/// A command to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewCommand {
    /// The program and its arguments.
    pub argv: Option<Vec<String>>,
    /// A line for `/bin/sh -c`, in place of `argv`.
    pub shell: Option<String>,
    /// Variables, set over the sandbox's.
    pub env: BTreeMap<String, String>,
    /// The working directory; by default the image's, or else the user's home.
    pub cwd: Option<String>,
    /// `NAME` or `UID`, with an optional `:GROUP`; by default the image's, or else root.
    pub user: Option<String>,
    /// The whole of its input.
    pub stdin: Option<String>,
    /// Ends it, and all its descendants, after this long.
    pub timeout_seconds: Option<u64>,
    /// The agent's tool call that this serves. The trace repeats it.
    pub tool_call_id: Option<String>,
    /// Opens the sandbox to these grants until the command ends. Needs `timeout_seconds`.
    #[schema(value_type = Vec<caisson_policy::GrantOrTool>)]
    pub grants: Vec<GrantSpec>,
    /// Answers at once. Unless `stdin` is given, its input stays open until it is closed.
    pub background: bool,
    /// Runs it on a terminal of this size. All its output then counts as stdout.
    pub terminal: Option<TerminalSize>,
}

impl NewCommand {
    /// Runs a program with arguments.
    pub fn argv(argv: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { argv: Some(argv.into_iter().map(Into::into).collect()), ..Self::default() }
    }

    /// Runs a line in the guest's shell.
    pub fn shell(line: impl Into<String>) -> Self {
        Self { shell: Some(line.into()), ..Self::default() }
    }

    /// Runs bash as a login shell, or `sh` where there is no bash.
    pub fn login_shell() -> Self {
        Self::shell("command -v bash >/dev/null && exec bash -l; exec sh -l")
    }

    /// Checks the request, and gives the program and arguments that it means.
    pub fn checked_argv(&self) -> Result<Vec<String>> {
        let argv = match (&self.argv, &self.shell) {
            (Some(argv), None) if !argv.is_empty() => argv.clone(),
            (None, Some(line)) => vec!["/bin/sh".into(), "-c".into(), line.clone()],
            _ => return Err(Error::invalid("give either `argv`, not empty, or `shell`")),
        };
        let words = || argv.iter().map(|word| word.len() + 1).sum::<usize>() - 1;
        if self.shell.as_ref().map_or_else(words, String::len) > MAX_ARGV_BYTES {
            return Err(Error::invalid("the command is over 1 MiB; upload it as a file"));
        }
        if argv.iter().any(|word| word.contains('\0')) {
            return Err(Error::invalid("a command cannot hold a NUL character"));
        }
        for (field, text, limit) in [
            ("cwd", &self.cwd, MAX_FIELD_BYTES),
            ("user", &self.user, MAX_FIELD_BYTES),
            ("tool_call_id", &self.tool_call_id, MAX_TOOL_CALL_ID),
        ] {
            if text.as_ref().is_some_and(|text| text.len() > limit || text.contains('\0')) {
                return Err(Error::invalid(format!(
                    "`{field}` is over {limit} bytes or has a NUL"
                )));
            }
        }
        if !self.grants.is_empty() && self.timeout_seconds.is_none() {
            return Err(Error::invalid("`grants` need `timeout_seconds`, which bounds them"));
        }
        crate::checks::check_env(&self.env)?;
        crate::checks::check_seconds("timeout_seconds", self.timeout_seconds)?;
        Ok(argv)
    }
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub cols: u16,
}

/// A command, as it is now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct CommandInfo {
    /// Its id.
    #[schema(value_type = String)]
    pub id: CommandId,
    /// Whether it runs.
    pub state: CommandState,
    /// The program and its arguments.
    pub argv: Vec<String>,
    /// The tool call that it serves.
    pub tool_call_id: Option<String>,
    /// Its process in the guest.
    pub pid: Option<u32>,
    /// Its status, or 128 plus the signal; null unless it has exited.
    pub exit_code: Option<i32>,
    /// The number of the signal that ended it.
    pub signal: Option<i32>,
    /// Its time ran out.
    pub timed_out: bool,
    /// One of its processes was killed for want of memory.
    pub oom_killed: bool,
    /// It was refused a new process at the guest's limit.
    pub out_of_processes: bool,
    /// It failed, and the guest's disk was full.
    pub disk_full: bool,
    /// Some of its processes ran on after its end. A `KILL` still ends them.
    #[serde(default)]
    pub left_processes: bool,
    /// It runs, or ran, on a terminal.
    #[serde(default)]
    pub terminal: bool,
    /// What it used until its end.
    #[serde(default)]
    pub usage: Usage,
    /// Why it is lost.
    pub error: Option<String>,
    /// Its output as text: at most 1 MiB, with the middle cut.
    pub stdout: String,
    /// Its errors, likewise.
    pub stderr: String,
    /// Whether either is cut.
    pub truncated: bool,
    /// The whole length of its output.
    pub stdout_bytes: u64,
    /// The whole length of its errors.
    pub stderr_bytes: u64,
    /// What the gateway refused it: the first 100 events.
    pub denials: Vec<Event>,
    /// Whether it has more, which are in the trace.
    #[serde(default)]
    pub denials_truncated: bool,
    /// When it started.
    pub started_at: Time,
    /// When it ended.
    pub ended_at: Option<Time>,
}

/// Whether a command runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CommandState {
    /// It has not ended, though its sandbox may be paused or suspended.
    Running,
    /// Its end was seen.
    Exited,
    /// Its end will never be seen.
    Lost,
}

/// One of a command's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Standard output, or the terminal.
    Stdout,
    /// Standard error.
    Stderr,
}

/// A piece of a command's output.
#[derive(Debug, Clone)]
pub struct Output {
    /// Which output.
    pub stream: Stream,
    /// Where in it these bytes begin. A jump means that older output is past its retention.
    pub offset: u64,
    /// The exact bytes.
    pub data: Bytes,
}
