//! Server-sent events: a command's output, what code does, the trace, a build's log, and approvals.

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::ACCEPT;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use caisson_model::text::unfinished;
use caisson_model::wire::{Piece, Problem};
use caisson_model::{self as model, ByteStream, CommandInfo, Error, Output, Result, TraceFilter};
use caisson_service::{ApprovalChange, Build, Caisson, CodeRun, Command, Sandbox};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use crate::backlog::Backlog;
use crate::result::ResultJson;

/// The most output in one event as text, which can take six times as much.
const TEXT_PIECE: usize = 8 << 10;
/// How many of the trace's events a follower holds while its client does not read.
const TRACE_PAGE: usize = 32;

/// How output is written in an event.
#[derive(Clone, Copy, Default, PartialEq, Deserialize, utoipa::ToSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Encoding {
    /// As text. What is not UTF-8 is replaced.
    #[default]
    Text,
    /// As base64, which is exact.
    Base64,
}

/// An event's id is how far stdout and stderr have come with it, as `N:M`.
pub(crate) async fn output(
    command: Command,
    backlog: Backlog,
    headers: &HeaderMap,
    encoding: Encoding,
) -> Result<Response> {
    let resumed = last_event_id(headers, |id| {
        let (stdout, stderr) = id.split_once(':')?;
        Some([stdout.parse().ok()?, stderr.parse().ok()?])
    })?;
    let mut writer =
        Writer { encoding, reached: resumed.unwrap_or_default(), held: Default::default() };
    let most = if encoding == Encoding::Text { TEXT_PIECE } else { usize::MAX };
    let split = move |Output { stream, mut offset, mut data }| {
        stream::iter(std::iter::from_fn(move || {
            let piece = Output { stream, offset, data: data.split_to(data.len().min(most)) };
            offset += piece.data.len() as u64;
            (!piece.data.is_empty()).then_some(Ok::<_, Error>(Some(piece)))
        }))
    };
    let pieces =
        command.output(writer.reached[0], writer.reached[1]).await?.map_ok(split).try_flatten();
    let events = pieces.chain(stream::iter([Ok(None)])).map(move |piece| match piece? {
        Some(output) => Ok(Vec::from_iter(writer.write(output))),
        None => Ok::<_, Error>((0..2).filter_map(|index| writer.event(index, true)).collect()),
    });
    let exit = stream::once(async move {
        exit(&command, &backlog).await.or_else(|error| {
            let problem = serde_json::to_string(&Problem::from(&error))?;
            Ok::<_, Error>(
                stream::iter([Ok(format!("event: error\ndata: {problem}\n\n").into())]).boxed(),
            )
        })
    });
    Ok(respond(events.map_ok(stream::iter).try_flatten()).map(|output| {
        let output = output.into_data_stream().map_err(Error::internal);
        Body::from_stream(output.chain(exit.try_flatten()))
    }))
}

/// The last event. It holds the whole result, so it is written in pieces.
async fn exit(command: &Command, backlog: &Backlog) -> Result<ByteStream> {
    let CommandInfo { stdout_bytes, stderr_bytes, .. } = command.summary().await?;
    let data = ResultJson::of(command).await?.admitted(backlog)?.into_stream(backlog)?;
    let [before, after] =
        ["event: exit\ndata: ".into(), format!("\nid: {stdout_bytes}:{stderr_bytes}\n\n")]
            .map(|text| stream::iter([Ok(Bytes::from(text))]));
    Ok(before.chain(data).chain(after).boxed())
}

/// An event's id is its `seq`.
pub(crate) fn trace(
    sandbox: &Sandbox,
    headers: &HeaderMap,
    mut filter: TraceFilter,
) -> Result<Response> {
    filter.after = last_event_id(headers, |id| id.parse().ok())?.or(filter.after);
    filter.window()?;
    let most = filter.limit.replace(TRACE_PAGE).unwrap_or(usize::MAX);
    let each = |traced: model::Event| Event::default().id(traced.seq.to_string()).json_data(traced);
    let events = sandbox.follow_trace(filter).take(most);
    Ok(respond(events.map(move |traced| each(traced?).map_err(Error::internal))))
}

/// An event's id is its `seq`. The last event holds the build.
pub(crate) fn build_log(build: Build, headers: &HeaderMap, after: Option<u64>) -> Result<Response> {
    let after = last_event_id(headers, |id| id.parse().ok())?.or(after).unwrap_or(0);
    let each = |piece: model::LogPiece| Ok(event("log", &piece)?.id(piece.seq.to_string()));
    let pieces = build.follow_log(after).map(move |piece| each(piece?));
    Ok(respond(pieces.chain(stream::once(async { event("end", &build.ended().await?) }))))
}

/// Each event but the last has no name, and its `type` in its data. The last is `end`, with the result
/// less what came before.
pub(crate) fn code(run: CodeRun) -> Response {
    let next = async |run: Option<CodeRun>| {
        let Some(mut run) = run else { return Ok(None) };
        Ok(Some(match run.next().await? {
            Some(happened) => {
                (Event::default().json_data(happened).map_err(Error::internal)?, Some(run))
            }
            None => (event("end", &run.finish().await?)?, None),
        }))
    };
    respond(stream::try_unfold(Some(run), next))
}

/// Its events have no ids: a client that connects again is told of all that wait.
pub(crate) fn approvals(caisson: &Caisson, filter: model::ApprovalFilter) -> Result<Response> {
    if filter.after.is_some() || filter.limit.is_some() {
        return Err(Error::invalid("`after` and `limit` are for pages; a stream takes neither"));
    }
    Ok(respond(caisson.follow_approvals(filter.sandbox_id).map(|change| match change? {
        ApprovalChange::Waiting(it) => Event::default().json_data(it).map_err(Error::internal),
        ApprovalChange::Ended(id) => event("ended", &serde_json::json!({ "id": id })),
    })))
}

pub(crate) fn is_wanted(headers: &HeaderMap) -> bool {
    let accept = headers.get(ACCEPT).and_then(|accept| accept.to_str().ok());
    accept.is_some_and(|accept| accept.contains("text/event-stream"))
}

fn respond(events: impl Stream<Item = Result<Event>> + Send + 'static) -> Response {
    // A stream whose sandbox has moved is cut, and so is asked for again.
    let report = |error: Error| match error.is_moved() {
        true => Err(error),
        false => event("error", &Problem::from(&error)),
    };
    let events = events.map(move |next| next.or_else(report));
    Sse::new(events).keep_alive(KeepAlive::default()).into_response()
}

fn event(name: &str, data: &impl Serialize) -> Result<Event> {
    Event::default().event(name).json_data(data).map_err(Error::internal)
}

fn last_event_id<T>(headers: &HeaderMap, parse: impl Fn(&str) -> Option<T>) -> Result<Option<T>> {
    let Some(id) = headers.get("last-event-id").filter(|id| !id.is_empty()) else {
        return Ok(None);
    };
    let parsed = id.to_str().ok().and_then(parse);
    parsed
        .map(Some)
        .ok_or_else(|| Error::invalid("Last-Event-ID is not an id that this route gave"))
}

struct Writer {
    encoding: Encoding,
    reached: [u64; 2],
    /// The start of a character whose end has not come yet.
    held: [Vec<u8>; 2],
}

impl Writer {
    fn write(&mut self, Output { stream, offset, data }: Output) -> Option<Result<Event>> {
        let index = usize::from(stream == model::Stream::Stderr);
        if offset != self.reached[index] + self.held[index].len() as u64 {
            (self.reached[index], self.held[index]) = (offset, Vec::new());
        }
        self.held[index].extend_from_slice(&data);
        self.event(index, false)
    }

    fn event(&mut self, index: usize, last: bool) -> Option<Result<Event>> {
        let held = &mut self.held[index];
        let unfinished =
            if last || self.encoding == Encoding::Base64 { 0 } else { unfinished(held) };
        let rest = held.split_off(held.len() - unfinished);
        let bytes = Some(std::mem::replace(held, rest)).filter(|bytes| !bytes.is_empty())?;
        let data = match self.encoding {
            Encoding::Text => String::from_utf8_lossy(&bytes).into_owned(),
            Encoding::Base64 => BASE64_STANDARD.encode(&bytes),
        };
        let piece = Piece { offset: self.reached[index], data };
        self.reached[index] += bytes.len() as u64;
        Some(event(["stdout", "stderr"][index], &piece).map(|event| event.id(self.id())))
    }

    fn id(&self) -> String {
        format!("{}:{}", self.reached[0], self.reached[1])
    }
}
