//! Streams in the Connect protocol, with its JSON codec.
//!
//! A frame is a byte of flags, four of length, and JSON. An answer's last frame says how it ended.
//! Unary calls need nothing from here: they are plain JSON.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{FromRequest, Request};
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use caisson_http::extract::streamed;
use caisson_http::problem::{Answer, Failure};
use caisson_model::{ByteStream, Code, Error, Result};
use futures_util::stream::{self, Stream, StreamExt, TryStreamExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout, timeout_at};

use crate::errors::unsupported;

pub(crate) const STREAM: &str = "application/connect+json";
const HEADER: usize = 5;
const END_OF_STREAM: u8 = 2;
const MAX_MESSAGE: usize = 16 << 20;
/// How long a stream may be silent, which is less than the SDKs and most proxies allow.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// An error, as Connect writes it.
#[derive(Debug, Serialize)]
pub(crate) struct Fault {
    pub code: &'static str,
    pub message: String,
}

impl Fault {
    pub fn timed_out() -> Self {
        Self { code: "deadline_exceeded", message: "the time-out has passed".into() }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        let code = match error.code() {
            Code::InvalidRequest | Code::InvalidPolicy | Code::TooLarge => "invalid_argument",
            Code::Unauthorized => "unauthenticated",
            Code::Forbidden => "permission_denied",
            Code::NotFound => "not_found",
            Code::Conflict | Code::SandboxFailed | Code::Incompatible => "failed_precondition",
            Code::LimitReached | Code::DiskFull => "resource_exhausted",
            Code::UpstreamFailed | Code::Unavailable => "unavailable",
            Code::Unsupported | Code::MethodNotAllowed => "unimplemented",
            Code::Gone | Code::Corrupt | Code::Internal => "internal",
        };
        Self { code, message: error.to_string() }
    }
}

/// The messages of a streaming call.
pub(crate) struct Incoming {
    body: ByteStream,
    buffer: BytesMut,
    /// How long the caller gives the call.
    pub timeout: Option<Duration>,
}

impl<S: Sync> FromRequest<S> for Incoming {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Answer<Self> {
        if request.headers().get(CONTENT_TYPE).is_none_or(|media| media != STREAM) {
            return Err(unsupported(format_args!("streams in any codec but {STREAM}")).into());
        }
        // The protocol allows ten digits, which no sum with the present can overflow.
        let parse = |text: &str| text.parse().ok().filter(|_| text.len() <= 10);
        let milliseconds = match request.headers().get("connect-timeout-ms") {
            None => 0,
            Some(text) => text.to_str().ok().and_then(parse).ok_or_else(|| {
                Error::invalid("Connect-Timeout-Ms must be a number of at most ten digits")
            })?,
        };
        let timeout = (milliseconds > 0).then(|| Duration::from_millis(milliseconds));
        Ok(Self { body: streamed(request.into_body()), buffer: BytesMut::new(), timeout })
    }
}

impl Incoming {
    /// The message with which each call begins.
    pub async fn first<T: DeserializeOwned>(&mut self) -> Result<T> {
        self.next().await?.ok_or_else(|| Error::invalid("the call has no message"))
    }

    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<T>> {
        loop {
            if let Some(&[flags, length @ ..]) = self.buffer.first_chunk::<HEADER>() {
                let length = u32::from_be_bytes(length) as usize;
                if flags != 0 {
                    return Err(unsupported("compressed messages"));
                }
                if length > MAX_MESSAGE {
                    let message = format!("a message is over {} MiB", MAX_MESSAGE >> 20);
                    return Err(Error::new(Code::TooLarge, message));
                }
                if self.buffer.len() >= HEADER + length {
                    self.buffer.advance(HEADER);
                    let message = serde_json::from_slice(&self.buffer.split_to(length));
                    return message.map(Some).map_err(Error::invalid);
                }
            }
            match self.body.try_next().await? {
                Some(piece) => self.buffer.extend_from_slice(&piece),
                None if self.buffer.is_empty() => return Ok(None),
                None => return Err(Error::invalid("the body ends within a message")),
            }
        }
    }
}

/// Answers with `messages`, up to their end, their first fault, or the passing of `limit`.
pub(crate) fn respond(
    messages: impl Stream<Item = Result<Value, Fault>> + Send + 'static,
    limit: Option<Duration>,
) -> Response {
    let deadline = limit.map(|limit| Instant::now() + limit);
    let frames = stream::unfold(Some(messages.boxed()), move |messages| async move {
        let mut messages = messages?;
        let next = match deadline {
            Some(deadline) => (timeout_at(deadline, messages.next()).await)
                .unwrap_or_else(|_| Some(Err(Fault::timed_out()))),
            None => messages.next().await,
        };
        Some(match next {
            Some(Ok(message)) => (frame(0, &message), Some(messages)),
            Some(Err(fault)) => (frame(END_OF_STREAM, &json!({ "error": fault })), None),
            None => (frame(END_OF_STREAM, &json!({})), None),
        })
    });
    ([(CONTENT_TYPE, STREAM)], Body::from_stream(frames.map(Ok::<_, Infallible>))).into_response()
}

/// `messages`, with `filler` in each long silence.
pub(crate) fn kept_alive(
    messages: impl Stream<Item = Result<Value, Fault>> + Send + 'static,
    filler: Value,
) -> impl Stream<Item = Result<Value, Fault>> + Send {
    stream::unfold((messages.boxed(), filler), async |(mut messages, filler)| {
        let next = timeout(KEEPALIVE, messages.next()).await;
        Some((next.unwrap_or_else(|_| Some(Ok(filler.clone())))?, (messages, filler)))
    })
}

fn frame(flags: u8, message: &Value) -> Bytes {
    let text = message.to_string();
    let mut frame = BytesMut::with_capacity(HEADER + text.len());
    frame.put_u8(flags);
    frame.put_uint(text.len() as u64, HEADER - 1);
    frame.put_slice(text.as_bytes());
    frame.freeze()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytewise(bytes: Vec<u8>) -> Incoming {
        let body = stream::iter(bytes).map(|byte| Ok(Bytes::from(vec![byte]))).boxed();
        Incoming { body, buffer: BytesMut::new(), timeout: None }
    }

    #[tokio::test]
    async fn messages_are_read_however_the_body_is_cut() {
        let mut incoming = bytewise([frame(0, &json!({ "a": 1 })), frame(0, &json!({}))].concat());
        assert_eq!(incoming.next().await.unwrap(), Some(json!({ "a": 1 })));
        assert_eq!(incoming.next().await.unwrap(), Some(json!({})));
        assert_eq!(incoming.next::<Value>().await.unwrap(), None);
    }

    #[tokio::test]
    async fn a_cut_huge_or_compressed_message_is_refused() {
        for (bytes, code) in [
            (&b"\0\0\0\0\x09{}"[..], Code::InvalidRequest),
            (b"\0\xff\xff\xff\xff", Code::TooLarge),
            (b"\x01\0\0\0\x02{}", Code::Unsupported),
        ] {
            assert_eq!(bytewise(bytes.into()).first::<Value>().await.unwrap_err().code(), code);
        }
    }
}
