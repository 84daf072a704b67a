//! The `commands` table. Its records are JSON that a later release must read: only add defaulted
//! fields.

use std::collections::BTreeMap;

use caisson_model::{
    CommandId, CommandInfo, CommandState, Error, ListFilter, NewCommand, Page, Result, SandboxId,
    Time, Usage,
};
use caisson_sql::{Json, Sql};
use caisson_telemetry::Span;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandRecord {
    pub info: CommandFields,
    /// What the guest marks its frames with.
    pub tag: u64,
    pub timeout_seconds: Option<u64>,
    pub terminal: bool,
    /// Its place in an OpenTelemetry trace, if the host that started it sends spans.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub span: Option<Span>,
}

/// The part of the record that callers see. Output and denials are stored apart.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct CommandFields {
    pub id: CommandId,
    pub state: CommandState,
    pub argv: Vec<String>,
    pub tool_call_id: Option<String>,
    pub pid: Option<u32>,
    #[serde(flatten)]
    pub ending: Ending,
    pub stdout_bytes: u64,
    pub stderr_bytes: u64,
    /// What upstreams sent it while it ran, and what it sent them.
    #[serde(default)]
    pub bytes_in: u64,
    #[serde(default)]
    pub bytes_out: u64,
    pub started_at: Time,
    pub ended_at: Option<Time>,
}

/// How a command ended: with an `exit_code`, or else with an `error` that says why it is lost.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Ending {
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub timed_out: bool,
    pub oom_killed: bool,
    pub out_of_processes: bool,
    pub disk_full: bool,
    #[serde(default)]
    pub left_processes: bool,
    pub cpu_us: Option<u64>,
    pub peak_memory_bytes: Option<u64>,
    pub error: Option<String>,
}

/// What is known of one stream of output apart from its file.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StoredOutput {
    pub length: u64,
    pub ring: u64,
    /// The CRC-32 of each MiB that is kept, by its number.
    pub sums: BTreeMap<u64, u32>,
    /// All of a short stream, in base64.
    pub copy: Option<String>,
    /// The stream has ended. If not, its file may hold more.
    pub sealed: bool,
}

impl Ending {
    pub fn lost(why: impl ToString) -> Self {
        Self { error: Some(why.to_string()), ..Self::default() }
    }
}

impl CommandRecord {
    pub fn new(id: CommandId, tag: u64, argv: Vec<String>, new: &NewCommand) -> Self {
        let info = CommandFields {
            id,
            state: CommandState::Running,
            argv,
            tool_call_id: new.tool_call_id.clone(),
            pid: None,
            ending: Ending::default(),
            stdout_bytes: 0,
            stderr_bytes: 0,
            bytes_in: 0,
            bytes_out: 0,
            started_at: Time::now(),
            ended_at: None,
        };
        let (timeout_seconds, terminal) = (new.timeout_seconds, new.terminal.is_some());
        Self { info, tag, timeout_seconds, terminal, span: None }
    }

    pub(crate) fn end(&mut self, ending: Ending) {
        let state = if ending.error.is_some() { CommandState::Lost } else { CommandState::Exited };
        (self.info.state, self.info.ending, self.info.ended_at) =
            (state, ending, Some(Time::now()));
    }

    /// Without its output and denials.
    pub fn describe(self) -> CommandInfo {
        let (info, ending) = (&self.info, self.info.ending.clone());
        CommandInfo {
            id: info.id.clone(),
            state: info.state,
            tool_call_id: info.tool_call_id.clone(),
            pid: info.pid,
            exit_code: ending.exit_code,
            signal: ending.signal,
            timed_out: ending.timed_out,
            oom_killed: ending.oom_killed,
            out_of_processes: ending.out_of_processes,
            disk_full: ending.disk_full,
            left_processes: ending.left_processes,
            terminal: self.terminal,
            usage: Usage {
                cpu_seconds: ending.cpu_us.map(|us| (us / 1000) as f64 / 1000.0),
                peak_memory_mib: ending.peak_memory_bytes.map(|bytes| bytes.div_ceil(1 << 20)),
                bytes_in: info.bytes_in,
                bytes_out: info.bytes_out,
            },
            error: ending.error,
            stdout: String::new(),
            stderr: String::new(),
            truncated: false,
            stdout_bytes: info.stdout_bytes,
            stderr_bytes: info.stderr_bytes,
            denials: Vec::new(),
            denials_truncated: false,
            started_at: info.started_at,
            ended_at: info.ended_at,
            argv: self.info.argv,
        }
    }
}

pub fn put(db: &Sql, sandbox: &SandboxId, record: &CommandRecord) -> Result<()> {
    let sql = "INSERT INTO commands (seq, sandbox, id, tag, running, record)
               VALUES ($1, $2, $3, $4, $5, $6)
               ON CONFLICT (sandbox, id)
               DO UPDATE SET running = excluded.running, record = excluded.record";
    let running = u64::from(record.info.state == CommandState::Running);
    let (seq, text) = (db.next_seq("commands")?, serde_json::to_string(record)?);
    db.execute(sql, &[&seq, sandbox, &record.info.id, &record.tag, &running, &text]).map(drop)
}

/// Replaces the record of a command, unless its end is stored.
pub fn update_running(db: &Sql, sandbox: &SandboxId, record: &CommandRecord) -> Result<()> {
    let sql = "UPDATE commands SET record = $1 WHERE sandbox = $2 AND id = $3 AND running = 1";
    db.execute(sql, &[&serde_json::to_string(record)?, sandbox, &record.info.id]).map(drop)
}

/// Stores what is known of a command's output, unless its end is stored.
pub fn put_output(
    db: &Sql,
    sandbox: &SandboxId,
    id: &CommandId,
    output: &[StoredOutput; 2],
) -> Result<()> {
    let sql = "UPDATE commands SET output = $1 WHERE sandbox = $2 AND id = $3 AND running = 1";
    db.execute(sql, &[&serde_json::to_string(output)?, sandbox, id]).map(drop)
}

/// What is stored of a command's stdout and stderr, if there is such a command.
pub fn output(
    db: &Sql,
    sandbox: &SandboxId,
    id: &CommandId,
) -> Result<Option<[Option<StoredOutput>; 2]>> {
    let sql =
        "SELECT coalesce(output, '[null, null]') FROM commands WHERE sandbox = $1 AND id = $2";
    db.record(sql, &[sandbox, id])
}

pub fn get(db: &Sql, sandbox: &SandboxId, id: &CommandId) -> Result<Option<CommandRecord>> {
    db.record("SELECT record FROM commands WHERE sandbox = $1 AND id = $2", &[sandbox, id])
}

pub fn by_tag(db: &Sql, sandbox: &SandboxId, tag: u64) -> Result<Option<CommandRecord>> {
    let sql = "SELECT record FROM commands WHERE sandbox = $1 AND tag = $2";
    Ok(readable(db.rows(sql, &[sandbox, &tag])?).pop())
}

pub fn running(db: &Sql, sandbox: &SandboxId) -> Result<Vec<CommandRecord>> {
    let sql = "SELECT record FROM commands WHERE sandbox = $1 AND running = 1 ORDER BY seq";
    Ok(readable(db.rows(sql, &[sandbox])?))
}

/// Marks as lost the commands of a sandbox that no process follows.
pub fn lose_all(db: &Sql, sandbox: &SandboxId, why: &str) -> Result<()> {
    running(db, sandbox)?.into_iter().try_for_each(|mut command| {
        command.end(Ending::lost(why));
        put(db, sandbox, &command)
    })
}

pub fn count(db: &Sql, sandbox: &SandboxId) -> Result<u64> {
    Ok(db.row("SELECT count(*) FROM commands WHERE sandbox = $1", &[sandbox])?.unwrap_or(0))
}

pub fn list(db: &Sql, sandbox: &SandboxId, filter: &ListFilter) -> Result<Page<CommandInfo>> {
    if !filter.labels.is_empty() {
        return Err(Error::invalid("commands have no labels; list them without `label`"));
    }
    let (after, limit) = filter.window()?;
    let sql = "SELECT seq, record FROM commands WHERE sandbox = $1 AND seq > $2 ORDER BY seq";
    db.page(sql, &[sandbox, &after], limit, |(seq, text): (u64, String)| {
        Ok(Some((seq, serde_json::from_str::<CommandRecord>(&text)?.describe(), text.len())))
    })
}

pub fn remove(db: &Sql, sandbox: &SandboxId, id: &CommandId) -> Result<()> {
    db.execute("DELETE FROM commands WHERE sandbox = $1 AND id = $2", &[sandbox, id]).map(drop)
}

/// The id of the oldest command that has ended.
pub fn oldest_ended(db: &Sql, sandbox: &SandboxId) -> Result<Option<CommandId>> {
    let sql = "SELECT id FROM commands WHERE sandbox = $1 AND running = 0 ORDER BY seq LIMIT 1";
    db.row(sql, &[sandbox])
}

/// A record that cannot be read is reported to whoever asks for that command, and to no one else.
fn readable(rows: Vec<Result<Json<CommandRecord>>>) -> Vec<CommandRecord> {
    rows.into_iter().flatten().map(|Json(record)| record).collect()
}
