//! All that an agent can say. No field here reaches the policy, and an unknown one is refused.

use std::collections::BTreeMap;

use caisson_model::{Error, Result, text};
use rmcp::model::{JsonObject, Tool, ToolAnnotations};
use rmcp::schemars::{self, JsonSchema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub(crate) enum Call {
    Run(Run),
    Code(RunCode),
    Read(Read),
    Write(Write),
    Snapshot(Snapshot),
    Rollback(Rollback),
    Edit(Edit),
    Url(Url),
    Diff,
    Apply,
}

/// Which of the tools that not every server has are there.
pub(crate) struct Offer {
    pub url: bool,
    pub diff: bool,
    pub apply: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Run {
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
pub(crate) struct Read {
    /// A path in the sandbox: absolute, or from the working directory.
    pub path: String,
    /// The first byte wanted, such as an earlier result's `next_offset`.
    pub offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Write {
    /// A path in the sandbox: absolute, or from the working directory.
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
pub(crate) enum Encoding {
    #[default]
    Text,
    Base64,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Snapshot {
    /// A name by which to roll back. It moves here from any earlier snapshot.
    pub name: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rollback {
    /// The id or name of a snapshot that `snapshot` took.
    pub snapshot: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Edit {
    /// A path in the sandbox: absolute, or from the working directory.
    pub path: String,
    /// The exact text to replace. It must be in the file just once.
    pub old_text: String,
    /// What takes its place.
    pub new_text: String,
    /// Replaces it wherever it is.
    #[serde(default)]
    pub replace_all: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RunCode {
    /// The source. The value of its last expression is a result.
    pub code: String,
    /// By default the context's, or else `python`.
    pub language: Option<Language>,
    /// A name for a separate state; by default the language's.
    pub context: Option<String>,
    /// Interrupts the code after this long.
    pub timeout_seconds: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub(crate) enum Language {
    Python,
    Javascript,
    Bash,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Url {
    /// The port on which a server in the sandbox speaks plain HTTP.
    pub port: u16,
    /// Ends the URL after this long; by default it ends with the sandbox.
    pub ttl_seconds: Option<u64>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub(crate) fn catalogue(offer: &Offer) -> Vec<Tool> {
    fn tool<T: JsonSchema + 'static>(name: &'static str, description: &'static str) -> Tool {
        Tool::new(name, description, JsonObject::new()).with_input_schema::<T>()
    }
    let local = || ToolAnnotations::new().open_world(false);
    let mut tools = vec![
        tool::<Run>(
            "run",
            "Run a shell command in the sandbox, and wait for its end. Files last between calls. \
             `denials` lists the network access that the policy refused; trying again cannot help.",
        ),
        tool::<RunCode>(
            "code",
            "Run Python, JavaScript or bash as a notebook does: variables last between calls, and \
             tables and charts come back as results and images.",
        ),
        tool::<Read>(
            "read",
            "Read a file in the sandbox, as an image if it is one, as text if it is UTF-8, and else \
             as base64. A long file comes in parts: pass `next_offset` as `offset` for the next.",
        )
        .annotate(local().read_only(true)),
        tool::<Write>("write", "Create or replace a file in the sandbox, with missing folders.")
            .annotate(local().idempotent(true)),
        tool::<Edit>("edit", "Replace a piece of text in a file in the sandbox.").annotate(local()),
        tool::<Snapshot>("snapshot", "Save the sandbox's files, memory and processes. One with a name is kept for the user.")
            .annotate(local().destructive(false)),
        tool::<Rollback>("rollback", "Take the sandbox back to a snapshot, losing all since.")
            .annotate(local()),
    ];
    let url = "Make a private URL at which the user's browser reaches a server in the sandbox. Its \
               pages can load nothing from other sites.";
    let diff = "Show what has changed in the workspace since it was copied from the user's folder.";
    let apply = "Write the workspace's changes back to the user's folder.";
    tools.extend(
        offer
            .url
            .then(|| tool::<Url>("url", url).annotate(ToolAnnotations::new().destructive(false))),
    );
    tools.extend(
        offer.diff.then(|| tool::<Nothing>("diff", diff).annotate(local().read_only(true))),
    );
    tools.extend(offer.apply.then(|| tool::<Nothing>("apply", apply).annotate(local())));
    tools
}

/// The call of the tool `name`, if there is such a tool.
pub(crate) fn parse(name: &str, arguments: JsonObject) -> Option<Result<Call>> {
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
        "edit" => read(arguments).map(Call::Edit),
        "code" => read(arguments).map(Call::Code),
        "url" => read(arguments).map(Call::Url),
        "diff" => read(arguments).map(|Nothing {}| Call::Diff),
        "apply" => read(arguments).map(|Nothing {}| Call::Apply),
        _ => return None,
    })
}
