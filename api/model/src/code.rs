//! Code that runs in a context, which keeps its state between calls as a notebook does.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use crate::event::Event;
use crate::id::CommandId;

/// Code to run.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewCode {
    /// The source. The value of its last expression is a result.
    pub code: String,
    /// By default the context's, or else `python`.
    pub language: Option<Language>,
    /// The context's name; by default the language's. It is made at its first use.
    pub context: Option<String>,
    /// Interrupts the code after this long; 600 by default.
    pub timeout_seconds: Option<u64>,
    /// Variables for this call alone.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The working directory of a new context; as for a command by default.
    pub cwd: Option<String>,
    /// The user of a new context; as for a command by default.
    pub user: Option<String>,
    /// The agent's tool call that this serves. The trace repeats it.
    pub tool_call_id: Option<String>,
}

/// A language that a context runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Language {
    /// Python, in IPython.
    #[default]
    #[serde(alias = "py")]
    Python,
    /// JavaScript, in Node.
    #[serde(alias = "js")]
    Javascript,
    /// Bash.
    Bash,
}

/// One value in each of its forms, by media type, as in Jupyter. Images are in base64.
pub type Display = BTreeMap<String, Value>;

/// What came of running code.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct CodeResult {
    /// The command that ran it, under which the trace has its requests.
    #[schema(value_type = String)]
    pub command_id: CommandId,
    /// What it printed: at most 1 MiB.
    pub stdout: String,
    /// Its errors, likewise.
    pub stderr: String,
    /// What it displayed, and its last expression's value. Each maps media types to data.
    #[schema(value_type = Vec<BTreeMap<String, Value>>)]
    pub results: Vec<Display>,
    /// Why it did not finish.
    pub error: Option<CodeError>,
    /// Whether some output or results are left out, as they passed a limit.
    pub truncated: bool,
    /// What the gateway refused it.
    pub denials: Vec<Event>,
}

/// An exception, or another end of code that did not finish.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct CodeError {
    /// Its class, such as `ValueError`; or `Timeout`, `Interrupted`, `OutOfMemory` or `ContextEnded`.
    pub name: String,
    /// Its message.
    pub value: String,
    /// Where it happened, as plain text.
    pub traceback: String,
}

/// Something that running code has done.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum CodeEvent {
    /// It begins, as its context's call number `count`.
    Started { count: u64 },
    /// It printed this.
    Stdout { data: String },
    /// The same, on stderr.
    Stderr { data: String },
    /// It displayed this, or if it `is_last`, its last expression has this value.
    Result { data: Display, is_last: bool },
    /// It failed.
    Error(CodeError),
}

/// A context, as its guest describes it.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ContextInfo {
    /// Its name.
    pub name: String,
    /// Its language.
    pub language: Language,
    /// The folder in which it starts.
    pub cwd: String,
}
