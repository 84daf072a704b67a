//! What a site answers. The table of paths is on [`super::Site`].

use std::io::{self, Write};
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::{Stream, StreamExt, stream};
use http::response::Builder;
use http::{HeaderMap, HeaderValue, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};

use super::{Seen, State};
use crate::{git, pattern};

type Answer = io::Result<Response<UnsyncBoxBody<Bytes, io::Error>>>;

pub(super) async fn answer(
    request: Request<Incoming>,
    connection: usize,
    sni: Option<String>,
    state: Arc<State>,
) -> Answer {
    let (head, body) = request.into_parts();
    let named = || http::uri::Authority::try_from(head.headers.get("host")?.as_bytes()).ok();
    let authority = head.uri.authority().cloned().or_else(named);
    let mut seen = Seen {
        connection,
        sni,
        host: authority.map(|authority| authority.host().to_owned()).unwrap_or_default(),
        version: head.version,
        method: head.method.to_string(),
        target: head.uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        headers: head.headers,
        body: Bytes::new(),
        trailers: HeaderMap::new(),
    };
    let place = {
        let mut all = state.seen.lock().unwrap();
        all.push(seen.clone());
        all.len() - 1
    };
    let demand = state.demands.lock().unwrap().get(&seen.host).cloned();
    if demand.is_some_and(|demand| seen.header("authorization") != Some(&demand)) {
        let challenge = status(401).header("www-authenticate", "Basic realm=\"test\"");
        return whole(challenge, "a credential is needed\n");
    }
    match head.uri.path() {
        "/sink" => sink(body).await,
        "/mirror" => Ok(Response::new(body.map_err(io::Error::other).boxed_unsync())),
        path => {
            let body = body.collect().await.map_err(io::Error::other)?;
            seen.trailers = body.trailers().cloned().unwrap_or_default();
            seen.body = body.to_bytes();
            state.seen.lock().unwrap()[place] = seen.clone();
            route(path, head.uri.query().unwrap_or_default(), seen, state).await
        }
    }
}

async fn route(path: &str, query: &str, seen: Seen, state: Arc<State>) -> Answer {
    let given = |target: &str| {
        state.answers.lock().unwrap().get(&format!("{}{target}", seen.host)).cloned()
    };
    if let Some(answer) = given(&seen.target).or_else(|| given(path)) {
        return Ok(answer.map(|body| Full::new(body).map_err(io::Error::other).boxed_unsync()));
    }
    // npm writes a scope's slash in either case, and apt escapes what others do not.
    let plain = path.replace("%2F", "%2f").replace("%2b", "+").replace("%7e", "~");
    let plain = plain.replace("%21", "!");
    let file = state.files.lock().unwrap().get(&seen.host).map(|files| files.get(&plain).cloned());
    if let Some(Some((content_type, content))) = file {
        return whole(status(200).header("content-type", content_type), content);
    }
    let rest = path.trim_start_matches('/');
    let (first, rest) = rest.split_once('/').unwrap_or((rest, ""));
    match (first, rest.parse::<u64>()) {
        ("echo", _) => echo(query, &seen),
        ("bytes", Ok(length)) => {
            let pieces = pattern::pieces(length).map(|piece| Ok(Frame::data(piece.into())));
            streamed(status(200).header("content-length", length), stream::iter(pieces))
        }
        ("events", Ok(count)) => {
            let credential = seen.header("authorization").unwrap_or("none").to_owned();
            let events = (0..count).map(move |number| format!("data: {number} {credential}\n\n"));
            let events = events.map(|event| Ok(Frame::data(event.into())));
            streamed(status(200).header("content-type", "text/event-stream"), paced(events, state))
        }
        ("redirect", _) => whole(status(302).header("location", query), ""),
        ("cut", _) => {
            let steps = [Ok(Frame::data("the start\n".into())), Err(io::Error::other("cut"))];
            streamed(status(200), paced(steps.into_iter(), state))
        }
        ("git", _) => {
            let root = state.git_root.lock().unwrap().clone().ok_or(io::ErrorKind::NotFound)?;
            let (head, body) = tokio::task::spawn_blocking(move || git::cgi(&root, &seen)).await?;
            whole(head, body)
        }
        _ if file.is_some() => whole(status(404), "no such file\n"),
        _ => whole(status(200), format!("hello from {}\n", seen.host)),
    }
}

fn echo(query: &str, seen: &Seen) -> Answer {
    let option = |name| query.split('&').find_map(|pair: &str| pair.strip_prefix(name));
    let mut text = format!("{} {}\n", seen.method, seen.target).into_bytes();
    for (name, value) in &seen.headers {
        text.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\n"].concat());
    }
    text.extend([b"\n", &seen.body[..]].concat());

    let credential = seen.headers.get("authorization").cloned();
    let credential = credential.unwrap_or(HeaderValue::from_static("none"));
    let mut head = status(200).header("x-echo", &credential);
    if let Some(encoding) = option("encoding=") {
        head = head.header("content-encoding", encoding);
        text = match encoding {
            "gzip" => gzip(&text),
            "deflate" => {
                let mut encoder = ZlibEncoder::new(Vec::new(), Compression::default());
                encoder.write_all(&text)?;
                encoder.finish()?
            }
            _ => text,
        };
    }
    let Some(size) = option("split=").and_then(|size| size.parse().ok()) else {
        return whole(head, text);
    };
    let mut frames: Vec<_> =
        text.chunks(size).map(|piece| Frame::data(Bytes::copy_from_slice(piece))).collect();
    frames.push(Frame::trailers([("x-echo".parse().unwrap(), credential)].into_iter().collect()));
    streamed(head.header("trailer", "x-echo"), stream::iter(frames).map(Ok))
}

async fn sink(mut body: Incoming) -> Answer {
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let data = frame.map_err(io::Error::other)?.into_data().unwrap_or_default();
        if !pattern::matches(length, &data) {
            return whole(status(400), format!("wrong bytes after offset {length}\n"));
        }
        length += data.len() as u64;
    }
    whole(status(200), format!("{length}\n"))
}

/// Holds back each step but the first until the test releases it.
fn paced<T>(steps: impl Iterator<Item = T>, state: Arc<State>) -> impl Stream<Item = T> {
    stream::iter(steps.enumerate()).then(move |(number, step)| {
        let state = Arc::clone(&state);
        async move {
            if number > 0 {
                state.released.acquire().await.unwrap().forget();
            }
            step
        }
    })
}

fn status(code: u16) -> Builder {
    Response::builder().status(code)
}

fn whole(head: Builder, body: impl Into<Bytes>) -> Answer {
    let body = Full::new(body.into()).map_err(io::Error::other);
    head.body(body.boxed_unsync()).map_err(io::Error::other)
}

fn streamed(
    head: Builder,
    frames: impl Stream<Item = io::Result<Frame<Bytes>>> + Send + 'static,
) -> Answer {
    head.body(StreamBody::new(frames).boxed_unsync()).map_err(io::Error::other)
}

pub(crate) fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(content).unwrap();
    encoder.finish().unwrap()
}
