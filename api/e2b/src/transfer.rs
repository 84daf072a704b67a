//! `/files`: downloads, and uploads as raw bytes, gzip or a form. All are streamed.

use std::collections::BTreeMap;
use std::io::Write;

use axum::body::Body;
use axum::http::HeaderMap;
use axum::http::header::CONTENT_ENCODING;
use axum::response::Response;
use axum::routing::get;
use axum::{Json, Router};
use bytes::Bytes;
use caisson_http::extract::{Params, raw, streamed};
use caisson_http::form::{Form, Part};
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
const MAX_FORM_FILES: usize = 10_000;
/// Metadata is extended attributes, for which ext4 has one block, and names of 255 bytes.
const MAX_METADATA: usize = 4000;
const MAX_METADATA_KEY: usize = 246;
const ATTRIBUTE_BYTES: usize = 28;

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
    let metadata = metadata(&headers)?;
    let visit = Upload { visit: guest.visit(query.username).await?, metadata };
    let body = match headers.get(CONTENT_ENCODING).map(|value| value.as_bytes()) {
        None | Some(b"identity") => streamed(body),
        Some(b"gzip") => gunzip(streamed(body)),
        Some(_) => return Err(unsupported("any Content-Encoding but gzip").into()),
    };
    match Form::boundary(&headers)? {
        Some(boundary) => Ok(Json(write_form(&visit, query.path, body, boundary).await?)),
        None => Ok(Json(vec![write(&visit, &query.path.ok_or_else(no_path)?, body).await?])),
    }
}

/// What holds for each file of one request.
struct Upload {
    visit: Visit,
    metadata: BTreeMap<String, String>,
}

fn metadata(headers: &HeaderMap) -> Result<BTreeMap<String, String>> {
    let mut metadata = BTreeMap::new();
    for (name, value) in headers {
        if let Some(key) = name.as_str().strip_prefix("x-metadata-") {
            let value = value.to_str().ok().filter(|_| (1..=MAX_METADATA_KEY).contains(&key.len()));
            let value = value.ok_or_else(|| {
                Error::invalid(format!(
                    "metadata is ASCII, with keys of 1 to {MAX_METADATA_KEY} bytes"
                ))
            })?;
            metadata.entry(key.to_owned()).or_insert(value.to_owned());
        }
    }
    let bytes: usize =
        metadata.iter().map(|(key, value)| key.len() + value.len() + ATTRIBUTE_BYTES).sum();
    if bytes > MAX_METADATA {
        let message = format!(
            "a file's metadata is at most {MAX_METADATA} bytes, with {ATTRIBUTE_BYTES} more for each key"
        );
        return Err(Error::invalid(message));
    }
    Ok(metadata)
}

async fn write(
    Upload { visit, metadata }: &Upload,
    path: &str,
    content: impl Stream<Item = Result<Bytes>>,
) -> Result<Value> {
    let path = visit.resolve(path).await?;
    visit.files.upload(&path, None, content).await?;
    let mut entry = json!({ "name": path.rsplit('/').next(), "type": "file", "path": path });
    if !metadata.is_empty() {
        visit.files.set_metadata(&path, metadata.clone()).await?;
        entry["metadata"] = json!(metadata);
    }
    Ok(entry)
}

/// Writes each `file` of a form. A `path` beats their own names: it is what a URL's signature covers.
async fn write_form(
    visit: &Upload,
    path: Option<String>,
    body: ByteStream,
    boundary: String,
) -> Result<Vec<Value>> {
    let (mut form, mut written) = (Form::open(body, boundary).await?, Vec::new());
    while let Some(Part { name, file_name, content }) = form.next().await? {
        if name.as_deref() != Some("file") {
            continue;
        }
        if written.len() == MAX_FORM_FILES {
            let message = format!("a form holds at most {MAX_FORM_FILES} files");
            return Err(Error::new(Code::TooLarge, message));
        }
        let path = path.clone().or(file_name).ok_or_else(no_path)?;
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
