//! What each kind of span says. The names are those of OpenTelemetry's semantic conventions, where
//! they have one.
//!
//! Left out on purpose, as each can hold a secret: a call's path, query, headers and body; a command's
//! arguments, variables and output; the text of any error; and what a request's query or body says.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use caisson_model::text::{clip, word};
use caisson_model::{Code, CommandInfo, Event, EventKind, Owner, SandboxId, Time};
use caisson_policy::Verdict;
use opentelemetry::trace::SpanKind;
use opentelemetry::{KeyValue, Value};

/// The most bytes of a name that a caller chose.
const MAX_NAME: usize = 128;
const METHODS: [&str; 9] =
    ["CONNECT", "DELETE", "GET", "HEAD", "OPTIONS", "PATCH", "POST", "PUT", "TRACE"];

/// A call of the API.
pub struct Call {
    pub method: http::Method,
    /// With its `{parameters}` as they are declared. Absent if no route matched.
    pub route: Option<String>,
    /// The id or the name in its path.
    pub sandbox: Option<String>,
    pub started: SystemTime,
    /// Absent if the caller went away first.
    pub answer: Option<Answer>,
}

pub struct Answer {
    pub status: u16,
    pub code: Option<Code>,
}

/// The sandbox in which something happened.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub id: &'a SandboxId,
    pub owner: &'a Owner,
}

pub(crate) struct Described {
    pub name: String,
    pub kind: SpanKind,
    pub times: [SystemTime; 2],
    pub attributes: Vec<KeyValue>,
    /// A word for how it failed.
    pub failure: Option<String>,
}

#[derive(Default)]
struct Attributes(Vec<KeyValue>);

pub(crate) fn of_call(call: &Call) -> Described {
    let (mut all, method) = (Attributes::default(), known(call.method.as_str()));
    let (status, code) = call.answer.as_ref().map(|it| (it.status, it.code)).unzip();
    let code = code.flatten().as_ref().map(word);
    all.text("http.request.method", Some(method.unwrap_or("_OTHER")));
    all.text("http.route", call.route.as_deref());
    all.number("http.response.status_code", status);
    all.text("caisson.error.code", code.as_deref());
    if let Some(sandbox) = &call.sandbox {
        let is_id = sandbox.starts_with(SandboxId::PREFIX);
        let key = if is_id { "caisson.sandbox.id" } else { "caisson.sandbox.name" };
        all.add(key, Some(clip(sandbox.clone(), MAX_NAME)));
    }
    Described {
        name: joined(method.unwrap_or("HTTP"), call.route.as_deref()),
        kind: SpanKind::Server,
        times: [call.started, SystemTime::now()],
        attributes: all.0,
        failure: status.filter(|&it| it >= 500).map(|it| code.unwrap_or_else(|| it.to_string())),
    }
}

pub(crate) fn of_command(sandbox: Subject, command: &CommandInfo) -> Described {
    let mut all = Attributes::of(sandbox);
    // A whole command line may have been given in the place of a program.
    let is_plain = |path: &&String| !path.contains(|it: char| it.is_whitespace() || it == '=');
    let program = command.argv.first().filter(is_plain).and_then(|path| path.rsplit('/').next());
    let program = program.map(|name| clip(name.into(), MAX_NAME));
    all.text("caisson.command.id", Some(&command.id));
    all.text("gen_ai.tool.call.id", command.tool_call_id.as_deref());
    all.text("process.executable.name", program.as_deref());
    all.number("process.exit.code", command.exit_code);
    let failure = match command.exit_code {
        _ if command.timed_out => Some("timed_out"),
        None => Some("lost"),
        Some(0) => None,
        Some(_) if command.oom_killed => Some("oom_killed"),
        Some(_) => Some("nonzero_exit"),
    };
    Described {
        name: joined("command", program.as_deref()),
        kind: SpanKind::Internal,
        times: [command.started_at, command.ended_at.unwrap_or_else(Time::now)].map(system_time),
        attributes: all.0,
        failure: failure.map(Into::into),
    }
}

/// `left_out` is how many spans of the sandbox were dropped before this one.
pub(crate) fn of_request(
    sandbox: Subject,
    event: &Event,
    has_command: bool,
    left_out: u64,
) -> Described {
    let (mut all, facts) = (Attributes::of(sandbox), &event.facts);
    let method = facts.method.as_deref().map(known);
    if has_command {
        all.text("caisson.command.id", event.command_id.as_deref());
        all.text("gen_ai.tool.call.id", event.tool_call_id.as_deref());
    }
    all.add("caisson.verdict", event.verdict.as_ref().map(word));
    all.text("caisson.rule", facts.rule.as_deref());
    all.number("caisson.count", Some(event.count).filter(|&count| count > 1));
    all.number("caisson.spans_dropped", Some(left_out).filter(|&count| count > 0));
    all.text("server.address", facts.host.as_deref());
    all.number("server.port", facts.port);
    all.text("caisson.protocol", facts.protocol.as_deref());
    all.text("http.request.method", method.map(|known| known.unwrap_or("_OTHER")));
    all.text("url.path", facts.path.as_deref());
    all.number("http.response.status_code", facts.status);
    all.number("caisson.bytes_out", facts.bytes_out);
    all.number("caisson.bytes_in", facts.bytes_in);
    let verb = match event.kind {
        EventKind::Dns => "DNS",
        EventKind::Connect => "connect",
        _ => method.flatten().unwrap_or("HTTP"),
    };
    let denied = (event.verdict == Some(Verdict::Deny)).then(|| "denied".into());
    let refused = facts.status.filter(|&status| status >= 400).map(|status| status.to_string());
    Described {
        name: joined(verb, facts.host.as_deref()),
        kind: SpanKind::Client,
        // The gateway notes only when it began.
        times: [system_time(event.time); 2],
        attributes: all.0,
        failure: facts.reason.clone().or(denied).or(refused),
    }
}

impl Attributes {
    fn of(sandbox: Subject) -> Self {
        let mut all = Self::default();
        all.text("caisson.sandbox.id", Some(sandbox.id));
        all.text("caisson.key.id", sandbox.owner.key().as_deref());
        all
    }

    fn add(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        self.0.extend(value.map(|value| KeyValue::new(key, value)));
    }

    fn text(&mut self, key: &'static str, text: Option<&str>) {
        self.add(key, text.map(String::from));
    }

    fn number(&mut self, key: &'static str, number: Option<impl TryInto<i64>>) {
        self.add(key, number.map(|number| number.try_into().unwrap_or(i64::MAX)));
    }
}

fn known(method: &str) -> Option<&'static str> {
    METHODS.into_iter().find(|known| *known == method)
}

fn joined(verb: &str, object: Option<&str>) -> String {
    object.map_or_else(|| verb.into(), |object| format!("{verb} {object}"))
}

fn system_time(time: Time) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time.unix_ms())
}
