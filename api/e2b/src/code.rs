//! The server that E2B's code interpreter has on port 49999, played with caisson's contexts.

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{delete, post};
use axum::{Json, Router};
use caisson_http::extract::{Input, Name};
use caisson_http::problem::Answer;
use caisson_model::{
    Code, CodeEvent, ContextInfo, Display, Language, NewCode, Result, Time, random_hex, text,
};
use caisson_service::{CodeRun, ContextAction};
use futures_util::stream;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::errors::unsupported;
use crate::front::Front;
use crate::guest::Guest;

pub(crate) const PORT: &str = "49999";
pub(crate) const CONTEXTS_PATH: &str = "/contexts";
/// The template that the packages ask for, and the image that stands for it.
pub(crate) const TEMPLATE: (&str, &str) = ("code-interpreter-v1", "code");
/// Where E2B's contexts start. They run as root.
const HOME: &str = "/home/user";
/// An SDK keeps its own time, and hangs up.
const TIMEOUT_SECONDS: u64 = 86_400;
/// E2B has these contexts from the start.
const DEFAULTS: [Language; 2] = [Language::Python, Language::Javascript];
const FIELDS: [(&str, &str); 10] = [
    ("text/plain", "text"),
    ("text/html", "html"),
    ("text/markdown", "markdown"),
    ("text/latex", "latex"),
    ("image/svg+xml", "svg"),
    ("image/png", "png"),
    ("image/jpeg", "jpeg"),
    ("application/pdf", "pdf"),
    ("application/json", "json"),
    ("application/javascript", "javascript"),
];

pub(crate) fn routes() -> Router<Front> {
    Router::new()
        .route("/execute", post(execute))
        .route(CONTEXTS_PATH, post(create).get(list))
        .route("/contexts/{name}", delete(remove))
        .route("/contexts/{name}/restart", post(restart))
}

#[derive(Deserialize)]
struct Execute {
    code: String,
    context_id: Option<String>,
    language: Option<String>,
    env_vars: Option<std::collections::BTreeMap<String, String>>,
}

fn language(name: Option<String>) -> Result<Option<Language>> {
    let read = |name: String| {
        let known = serde_json::from_value(name.trim().to_lowercase().into());
        known.map_err(|_| unsupported(format_args!("the language {name:.32?}")))
    };
    name.filter(|name| !name.is_empty()).map(read).transpose()
}

fn is_default(context: &str) -> bool {
    DEFAULTS.iter().any(|language| text::word(language) == context)
}

async fn home(guest: &Guest) -> Option<String> {
    guest.sandbox.files(None).stat(HOME).await.ok().map(|_| HOME.into())
}

async fn execute(guest: Guest, Input(body): Input<Execute>) -> Answer<Response> {
    let must_exist = body.context_id.as_deref().is_some_and(|name| !is_default(name));
    let new = NewCode {
        code: body.code,
        language: language(body.language)?,
        context: body.context_id,
        timeout_seconds: Some(TIMEOUT_SECONDS),
        env: body.env_vars.unwrap_or_default(),
        cwd: home(&guest).await,
        user: Some("0".into()),
        tool_call_id: None,
    };
    let next = async |run: Option<CodeRun>| {
        let Some(mut run) = run else { return Ok::<_, caisson_model::Error>(None) };
        Ok(Some(match run.next().await? {
            Some(event) => (format!("{}\n", describe(event)), Some(run)),
            None => (format!("{}\n", json!({ "type": "end_of_execution" })), None),
        }))
    };
    let lines = stream::try_unfold(Some(guest.sandbox.start_code(new, must_exist).await?), next);
    Ok(([(CONTENT_TYPE, "application/x-ndjson")], Body::from_stream(lines)).into_response())
}

fn describe(event: CodeEvent) -> Value {
    let timestamp = Time::now().unix_ms() * 1_000_000;
    match event {
        CodeEvent::Started { count } => {
            json!({ "type": "number_of_executions", "execution_count": count })
        }
        CodeEvent::Stdout { data } => {
            json!({ "type": "stdout", "text": data, "timestamp": timestamp })
        }
        CodeEvent::Stderr { data } => {
            json!({ "type": "stderr", "text": data, "timestamp": timestamp })
        }
        CodeEvent::Result { data, is_last } => result(data, is_last),
        error @ CodeEvent::Error(_) => json!(error),
    }
}

fn result(mut forms: Display, is_last: bool) -> Value {
    let mut result = json!({ "type": "result", "is_main_result": is_last });
    for (media_type, field) in FIELDS {
        forms.remove(media_type).into_iter().for_each(|value| result[field] = value);
    }
    // E2B gives a string's value without its quotes.
    let bare =
        |quote| result["text"].as_str()?.strip_prefix(quote)?.strip_suffix(quote).map(Value::from);
    if let Some(text) = bare('\'').or(bare('"')) {
        result["text"] = text;
    }
    if let Some(table) = forms.remove("application/vnd.dataresource+json") {
        result["data"] = columns(table).into();
    }
    result["extra"] = json!(forms);
    result
}

/// A table's rows as a list for each column, without its index.
fn columns(mut table: Value) -> Map<String, Value> {
    let (index, mut columns) = (table.pointer("/schema/primaryKey").cloned(), Map::new());
    let rows = table.get_mut("data").and_then(Value::as_array_mut).into_iter().flatten();
    for (name, cell) in rows.filter_map(Value::as_object_mut).flat_map(std::mem::take) {
        columns
            .entry(name)
            .or_insert(json!([]))
            .as_array_mut()
            .into_iter()
            .for_each(|it| it.push(cell.clone()));
    }
    for name in index.iter().filter_map(Value::as_array).flatten().filter_map(Value::as_str) {
        columns.remove(name);
    }
    columns
}

#[derive(Deserialize)]
struct NewContext {
    language: Option<String>,
    cwd: Option<String>,
}

fn context(ContextInfo { name, language, cwd }: ContextInfo) -> Value {
    json!({ "id": name, "language": language, "cwd": cwd })
}

async fn create(guest: Guest, Input(new): Input<NewContext>) -> Answer<Json<Value>> {
    let (name, language) = (random_hex::<10>()?, language(new.language)?.unwrap_or_default());
    let place = [new.cwd.or(home(&guest).await), Some("0".into())];
    Ok(Json(context(guest.sandbox.create_context(&name, language, place).await?)))
}

async fn list(guest: Guest) -> Answer<Json<Value>> {
    let mut contexts = guest.sandbox.contexts().await?;
    for language in DEFAULTS {
        let name = text::word(&language);
        if contexts.iter().all(|context| context.name != name) {
            contexts.push(ContextInfo { name, language, cwd: HOME.into() });
        }
    }
    Ok(Json(contexts.into_iter().map(context).collect()))
}

async fn change(guest: Guest, name: &str, action: ContextAction) -> Answer<StatusCode> {
    match guest.sandbox.change_context(name, action).await {
        Err(error) if error.code() != Code::NotFound || !is_default(name) => Err(error.into()),
        _ => Ok(StatusCode::OK),
    }
}

async fn remove(guest: Guest, Name(name): Name) -> Answer<StatusCode> {
    change(guest, &name, ContextAction::Remove).await
}

async fn restart(guest: Guest, Name(name): Name) -> Answer<StatusCode> {
    change(guest, &name, ContextAction::Restart).await
}
