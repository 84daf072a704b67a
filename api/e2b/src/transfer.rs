//! `/files`: downloads, and uploads as raw bytes, gzip or a form. All are streamed.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use caisson_http::extract::{Params, raw, streamed};
use caisson_http::problem::Answer;
use caisson_model::{ByteStream, Code, Error, Result};
use flate2::write::MultiGzDecoder;
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::errors::unsupported;
use crate::front::Front;
use crate::guest::{Guest, Visit};

/// How much gzip is expanded at a time. It grows at most about a thousandfold.
const GZIP_STEP: usize = 4096;
/// How much of a form may be held that has not gone to a file: its headers, and what is read ahead.
const MAX_HELD_BYTES: usize = 64 << 20;
/// How much of a form is sure to hold its first boundary.
const MAX_PREAMBLE: usize = 4096;
const MAX_FORM_FILES: usize = 10_000;

pub(crate) fn routes() -> Router<Front> {
    Router::new().route("/files", get(download).post(upload))
}

#[derive(Deserialize)]
pub(crate) struct FileQuery {
    pub path: Option<String>,
    pub username: Option<String>,
    pub signature: Option<String>,
    /// In seconds since 1970.
    pub signature_expiration: Option<u64>,
}

fn no_path() -> Error {
    Error::invalid("give the file's `path`")
}

async fn download(guest: Guest, Params(query): Params<FileQuery>) -> Answer<Response> {
    let visit = guest.visit(query.username).await?;
    let path = visit.resolve(&query.path.ok_or_else(no_path)?).await?;
    Ok(raw("application/octet-stream", visit.files.download(&path).await?))
}

async fn upload(
    guest: Guest,
    Params(query): Params<FileQuery>,
    headers: HeaderMap,
    body: Body,
) -> Answer<Json<Vec<Value>>> {
    if headers.keys().any(|name| name.as_str().starts_with("x-metadata-")) {
        return Err(unsupported("the `metadata` of files").into());
    }
    let visit = guest.visit(query.username).await?;
    let body = match headers.get(CONTENT_ENCODING).map(|value| value.as_bytes()) {
        None | Some(b"identity") => streamed(body),
        Some(b"gzip") => gunzip(streamed(body)),
        Some(_) => return Err(unsupported("any Content-Encoding but gzip").into()),
    };
    let media = headers.get(CONTENT_TYPE).and_then(|it| it.to_str().ok()).unwrap_or_default();
    match multer::parse_boundary(media) {
        Ok(boundary) => Ok(Json(write_form(&visit, query.path, body, boundary).await?)),
        Err(multer::Error::NoBoundary) => Err(Error::invalid("the form has no `boundary`").into()),
        Err(_) => Ok(Json(vec![write(&visit, &query.path.ok_or_else(no_path)?, body).await?])),
    }
}

async fn write(
    visit: &Visit,
    path: &str,
    content: impl Stream<Item = Result<Bytes>>,
) -> Result<Value> {
    let path = visit.resolve(path).await?;
    visit.files.upload(&path, None, content).await?;
    Ok(json!({ "name": path.rsplit('/').next(), "type": "file", "path": path }))
}

/// Writes each `file` of a form. A `path` beats their own names: it is what a URL's signature covers.
async fn write_form(
    visit: &Visit,
    path: Option<String>,
    body: ByteStream,
    boundary: String,
) -> Result<Vec<Value>> {
    // The parser takes a form for cut if its first boundary and its end arrive together, late.
    let (mut body, mut opening) = (body.fuse(), Vec::new());
    while opening.len() < MAX_PREAMBLE
        && let Some(piece) = body.try_next().await?
    {
        opening.extend_from_slice(&piece);
    }
    // The parser itself would hold all that it can read, and any length of headers.
    let held = Arc::new(AtomicUsize::new(opening.len()));
    let counter = held.clone();
    let body = body.and_then(move |piece| {
        let before = counter.fetch_add(piece.len(), Ordering::Relaxed);
        async move {
            tokio::task::yield_now().await;
            let endless = || Error::new(Code::TooLarge, "the form's headers have no end");
            if before > MAX_HELD_BYTES { Err(endless()) } else { Ok(piece) }
        }
    });
    let body = stream::iter([Ok(opening.into())]).chain(body);
    let malformed = |error: multer::Error| match error {
        multer::Error::StreamReadFailed(cause) => Error::invalid(cause),
        error => Error::invalid(error).during("the form is malformed"),
    };
    let (mut form, mut written) = (multer::Multipart::new(body, boundary), Vec::new());
    while let Some(field) = form.next_field().await.map_err(malformed)? {
        if field.name() != Some("file") {
            continue;
        }
        if written.len() == MAX_FORM_FILES {
            let message = format!("a form holds at most {MAX_FORM_FILES} files");
            return Err(Error::new(Code::TooLarge, message));
        }
        let path = path.as_deref().or(field.file_name()).ok_or_else(no_path)?.to_owned();
        let content = field.map_err(malformed).inspect_ok(|piece| {
            held.fetch_sub(piece.len(), Ordering::Relaxed);
        });
        written.push(write(visit, &path, content).await?);
    }
    Ok(written)
}

fn gunzip(body: ByteStream) -> ByteStream {
    let steps = |piece: Bytes| {
        let starts = (0..piece.len()).step_by(GZIP_STEP);
        stream::iter(starts.map(move |at| Ok(piece.slice(at..piece.len().min(at + GZIP_STEP)))))
    };
    let steps = body.map_ok(steps).try_flatten().map_ok(Some).chain(stream::iter([Ok(None)]));
    let mut decoder = MultiGzDecoder::new(Vec::new());
    let expand = move |step: Result<Option<Bytes>>| {
        let expanded = match step? {
            Some(step) => decoder.write_all(&step),
            None => decoder.try_finish(),
        };
        expanded.map_err(|error| Error::invalid(error).during("the body is not whole gzip"))?;
        Ok(std::mem::take(decoder.get_mut()).into())
    };
    steps.map(expand).boxed()
}
