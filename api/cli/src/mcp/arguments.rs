//! All that an agent can say. No field here reaches the policy, and an unknown one is refused.

use std::collections::BTreeMap;

use caisson_model::{Error, Result, text};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(super) enum Call {
    Run(Run),
    Read(Read),
    Write(Write),
    Snapshot(Snapshot),
    Rollback(Rollback),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Run {
    /// A line for `/bin/sh -c`.
    pub command: String,
    /// The working directory.
    pub cwd: Option<String>,
    /// Variables for this command.
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// The whole of its input.
    pub stdin: Option<String>,
    /// Ends it, and all that it started, after this long.
    pub timeout_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Read {
    /// An absolute path in the sandbox.
    pub path: String,
    /// The first byte wanted, such as an earlier result's `next_offset`.
    #[serde(default)]
    pub offset: usize,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Write {
    /// An absolute path in the sandbox.
    pub path: String,
    /// All that the file is to hold.
    pub content: String,
    /// How `content` is written.
    #[serde(default)]
    pub encoding: Encoding,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(super) enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Snapshot {
    /// A name by which to roll back. It moves here from any earlier snapshot.
    pub name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Rollback {
    /// The id or name of a snapshot that `snapshot` took.
    pub snapshot: String,
}

pub(super) fn catalogue() -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
        Tool::new(name, description, JsonObject::new()).with_input_schema::<T>()
    }
    let local = || ToolAnnotations::new().open_world(false);
    vec![
        tool::<Run>(
            "run",
            "Run a shell command in the sandbox, and wait for its end. Files last between calls. \
             `denials` lists the network access that the policy refused; trying again cannot help.",
        ),
        tool::<Read>(
            "read",
            "Read a file in the sandbox, as text if it is UTF-8 and else as base64. A long file \
             comes in parts: pass `next_offset` as `offset` for the next.",
        )
        .annotate(local().read_only(true)),
        tool::<Write>("write", "Create or replace a file in the sandbox, with missing folders.")
            .annotate(local().idempotent(true)),
        tool::<Snapshot>("snapshot", "Save the sandbox's files, memory and processes.")
            .annotate(local().destructive(false)),
        tool::<Rollback>("rollback", "Take the sandbox back to a snapshot, losing all since.")
            .annotate(local()),
    ]
}

/// The call of the tool `name`, if there is such a tool.
pub(super) fn parse(name: &str, arguments: JsonObject) -> Option<Result<Call>> {
    fn read<T: DeserializeOwned>(arguments: JsonObject) -> Result<T> {
        serde_path_to_error::deserialize(serde_json::Value::from(arguments)).map_err(|error| {
            let cause = text::suggest(&error.inner().to_string());
            Error::invalid(text::clip(format!("in the arguments, {}: {cause}", error.path()), 2048))
        })
    }
    Some(match name {
        "run" => read(arguments).map(Call::Run),
        "read" => read(arguments).map(Call::Read),
        "write" => read(arguments).map(Call::Write),
        "snapshot" => read(arguments).map(Call::Snapshot),
        "rollback" => read(arguments).map(Call::Rollback),
        _ => return None,
    })
}
