//! The trace.

use caisson_policy::{Facts, Verdict};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::error::Result;
use crate::id::CommandId;
use crate::time::Time;

/// One line of a sandbox's trace.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Its place in the trace, from 1.
    pub seq: u64,
    /// When it happened; for a folded event, the first time.
    pub time: Time,
    /// What it is about.
    pub kind: EventKind,
    /// The gateway's verdict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub verdict: Option<Verdict>,
    /// How many verdicts it stands for.
    pub count: u64,
    /// The rest of what is known. For an event with no verdict, `reason` says what happened.
    #[serde(flatten)]
    pub facts: Facts,
    /// The command that caused it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub command_id: Option<CommandId>,
    /// That command's tool call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    /// How the command is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attribution: Option<Attribution>,
}

impl Event {
    /// Something that the daemon did or saw. The trace gives it its place.
    pub fn note(kind: EventKind, reason: &str, detail: Option<String>) -> Self {
        Self {
            seq: 0,
            time: Time::now(),
            kind,
            verdict: None,
            count: 1,
            facts: Facts { reason: Some(reason.into()), detail, ..Facts::default() },
            command_id: None,
            tool_call_id: None,
            attribution: None,
        }
    }
}

/// What an event is about.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    /// A name was looked up.
    Dns,
    /// A connection was opened, or another packet was sent.
    Connect,
    /// An HTTP request was made.
    Request,
    /// A command started or ended.
    Command,
    /// The policy changed.
    Policy,
    /// The sandbox was tainted.
    Taint,
    /// The sandbox was created, saved, stopped or reached from outside.
    Lifecycle,
}

/// How an event's command is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Attribution {
    /// The guest named the socket's owner. Root in the guest can lie about that.
    Socket,
    /// It was the newest command running at the time.
    Time,
}

/// Which events to list.
#[derive(Debug, Clone, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TraceFilter {
    /// Only those with a greater `seq`.
    pub after: Option<u64>,
    /// Only those with this verdict.
    pub verdict: Option<Verdict>,
    /// Only those of this tool call.
    pub tool_call_id: Option<String>,
    /// Only those of this command.
    pub command_id: Option<String>,
    /// At most this many; 1,000 at the most and by default.
    pub limit: Option<usize>,
}

impl TraceFilter {
    /// The cursor, as a database can hold it, and the page's size.
    pub fn window(&self) -> Result<(u64, usize)> {
        crate::page::window(self.after, self.limit)
    }
}
