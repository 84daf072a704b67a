//! `…/commands`: running them, reading their output, and steering them.

use std::time::Duration;

use axum::body::Body;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use caisson_model::{Error, *};
use caisson_service::{Command, Sandbox};
use futures_util::TryStreamExt;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::backlog::Backlog;
use crate::bodies::{Binary, SentEvent};
use crate::extract::{Found, Input, Paging, Params, raw, streamed};
use crate::problem::{Answer, Failure};
use crate::relay::Started;
use crate::result::ResultJson;
use crate::sse::{self, Encoding};

/// Linux's signals 1 to 31, in order.
const SIGNALS: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT \
                       CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(run_command, list_commands))
        .routes(routes!(get_command))
        .routes(routes!(stdout))
        .routes(routes!(stderr))
        .routes(routes!(events))
        .routes(routes!(signal))
        .routes(routes!(stdin))
}

/// Run a command, waking the sandbox if need be.
#[utoipa::path(post, path = "/sandboxes/{id}/commands", request_body = NewCommand, responses(
    (status = 200, body = CommandInfo, description = "It has ended"),
    (status = 202, body = CommandInfo, description = "It runs in the background")))]
async fn run_command(
    Found(sandbox): Found<Sandbox>,
    backlog: Backlog,
    started: Option<Extension<Started>>,
    Input(new): Input<NewCommand>,
) -> Answer<Response> {
    let status = if new.background { StatusCode::ACCEPTED } else { StatusCode::OK };
    let command = match started {
        Some(Extension(Started(id))) => sandbox.command(&id).await?,
        None => sandbox.start(new).await?,
    };
    if status == StatusCode::OK
        && let Err(moved) = command.ended().await
    {
        return Ok((Extension(Started(command.id().to_string())), Failure(moved)).into_response());
    }
    Ok((status, ResultJson::of(&command).await?.into_response(&backlog)?).into_response())
}

/// List a sandbox's commands, without their output and denials.
#[utoipa::path(get, path = "/sandboxes/{id}/commands", params(Paging), responses((status = 200, body = Page<CommandInfo>)))]
async fn list_commands(
    Found(sandbox): Found<Sandbox>,
    Params(paging): Params<Paging>,
) -> Answer<Json<Page<CommandInfo>>> {
    Ok(Json(sandbox.commands(&paging.into()).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// Wait this many seconds for it to end.
    wait: Option<f64>,
}

/// Describe a command.
#[utoipa::path(get, path = "/sandboxes/{id}/commands/{cid}", params(Wait), responses((status = 200, body = CommandInfo)))]
async fn get_command(
    Found(command): Found<Command>,
    backlog: Backlog,
    Params(Wait { wait }): Params<Wait>,
) -> Answer<Response> {
    let wait = Duration::try_from_secs_f64(wait.unwrap_or(0.0));
    let wait = wait.map_err(|_| Error::invalid("`wait` must be a number of seconds"))?;
    tokio::time::timeout(wait, command.ended()).await.unwrap_or(Ok(()))?;
    Ok(ResultJson::of(&command).await?.admitted(&backlog)?.into_response(&backlog)?)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(crate) struct Offset {
    /// The first byte wanted.
    #[serde(default)]
    pub offset: u64,
}

/// Read the exact bytes of a command's output so far.
#[utoipa::path(get, path = "/sandboxes/{id}/commands/{cid}/stdout", params(Offset),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
async fn stdout(Found(command): Found<Command>, Params(from): Params<Offset>) -> Answer<Response> {
    Ok(raw("application/octet-stream", command.bytes(Stream::Stdout, from.offset).await?))
}

/// Read the exact bytes of a command's errors so far.
#[utoipa::path(get, path = "/sandboxes/{id}/commands/{cid}/stderr", params(Offset),
    responses((status = 200, body = Binary, content_type = "application/octet-stream")))]
async fn stderr(Found(command): Found<Command>, Params(from): Params<Offset>) -> Answer<Response> {
    Ok(raw("application/octet-stream", command.bytes(Stream::Stderr, from.offset).await?))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Follow {
    /// How each event's `data` is written.
    #[serde(default)]
    #[param(inline)]
    encoding: Encoding,
}

/// Follow a command as server-sent events: `stdout` and `stderr`, then `exit`.
#[utoipa::path(get, path = "/sandboxes/{id}/commands/{cid}/events", params(Follow),
    responses((status = 200, body = SentEvent, content_type = "text/event-stream")))]
async fn events(
    Found(command): Found<Command>,
    backlog: Backlog,
    headers: HeaderMap,
    Params(follow): Params<Follow>,
) -> Answer<Response> {
    Ok(sse::output(command, backlog, &headers, follow.encoding).await?)
}

/// A signal to send.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct NewSignal {
    signal: Signal,
}

/// A name, such as `KILL` or `SIGTERM`, or a number.
#[derive(Deserialize, ToSchema)]
#[serde(untagged)]
enum Signal {
    Name(String),
    Number(i32),
}

/// Signal a command's process group. `KILL` ends every descendant, also after the command's own end.
#[utoipa::path(post, path = "/sandboxes/{id}/commands/{cid}/signal", request_body = NewSignal, responses((status = 204)))]
async fn signal(
    Found(command): Found<Command>,
    Input(new): Input<NewSignal>,
) -> Answer<StatusCode> {
    let number = match new.signal {
        Signal::Number(number) => number,
        Signal::Name(name) => {
            let name = name.trim().to_uppercase();
            let bare = name.strip_prefix("SIG").unwrap_or(&name);
            let known = SIGNALS.split(' ').zip(1..).find(|(known, _)| *known == bare);
            (known.map(|(_, number)| number).or_else(|| name.parse().ok())).ok_or_else(|| {
                Error::invalid(format!("{name:.32?} is not a signal; use one of {SIGNALS}"))
            })?
        }
    };
    command.signal(number).await?;
    Ok(StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Close {
    /// End the input after this body.
    #[serde(default)]
    close: bool,
    /// Where in all of the command's input this body begins. What the command has taken already is
    /// skipped, so the one writer can safely send it again.
    offset: Option<u64>,
}

/// Give a background command more input.
#[utoipa::path(post, path = "/sandboxes/{id}/commands/{cid}/stdin", params(Close),
    request_body(content = Binary, content_type = "application/octet-stream"), responses((status = 204)))]
async fn stdin(
    Found(command): Found<Command>,
    Params(Close { close, mut offset }): Params<Close>,
    body: Body,
) -> Answer<StatusCode> {
    let mut pieces = streamed(body);
    while let Some(piece) = pieces.try_next().await? {
        let end = offset.map(|offset| offset.saturating_add(piece.len() as u64));
        match std::mem::replace(&mut offset, end) {
            Some(offset) => command.write_at(offset, piece).await?,
            None => command.write(piece).await?,
        }
    }
    if close {
        command.close_stdin().await?;
    }
    Ok(StatusCode::NO_CONTENT)
}
