//! A command's result as JSON. Long output is escaped as the client reads it, and is never held.

use axum::body::Body;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use caisson_model::{ByteStream, Error, Result};
use caisson_service::Command;
use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};

use crate::backlog::Backlog;

/// Where the output goes in a result that has none. No string holds this, as its quotes are bare.
const STDOUT: &str = r#""stdout":""#;
const STDERR: &str = r#"","stderr":""#;
/// The server queues 16 frames for a connection, whatever their size.
const FRAME: usize = 4 << 10;

pub(crate) struct ResultJson {
    /// All of it, or all but the output.
    held: String,
    output: Option<[BoxStream<'static, Result<String>>; 2]>,
}

impl ResultJson {
    pub async fn of(command: &Command) -> Result<Self> {
        let (info, output) = command.info_in_pieces().await?;
        Ok(Self { held: serde_json::to_string(&info)?, output })
    }

    /// Refuses it if it would hold much, and the caller has much unread already.
    pub fn admitted(self, backlog: &Backlog) -> Result<Self> {
        backlog.admit(self.held.len()).map(|()| self)
    }

    pub fn into_response(self, backlog: &Backlog) -> Result<Response> {
        let body = match self.output {
            None => Body::from(self.held),
            Some(_) => Body::from_stream(self.into_stream(backlog)?),
        };
        Ok(([(CONTENT_TYPE, "application/json")], body).into_response())
    }

    pub fn into_stream(self, backlog: &Backlog) -> Result<ByteStream> {
        let place = self.held.find(&[STDOUT, STDERR].concat()).map(|at| at + STDOUT.len());
        let held = backlog.count(self.held.into());
        let part = |bytes| stream::iter([Ok(bytes)]);
        let Some([stdout, stderr]) = self.output else { return Ok(part(held).boxed()) };
        let first = place.ok_or_else(|| Error::internal("a result has no place for output"))?;
        let second = first + STDERR.len();
        Ok(part(held.slice(..first))
            .chain(escaped(stdout))
            .chain(part(held.slice(first..second)))
            .chain(escaped(stderr))
            .chain(part(held.slice(second..)))
            .boxed())
    }
}

/// The inside of a JSON string.
fn escaped(text: BoxStream<'static, Result<String>>) -> ByteStream {
    let frames = async |piece: String| {
        let quoted = serde_json::to_vec(&piece)?;
        let frames = quoted[1..quoted.len() - 1].chunks(FRAME).map(Bytes::copy_from_slice);
        Ok::<_, Error>(stream::iter(frames.map(Ok).collect::<Vec<_>>()))
    };
    text.and_then(frames).try_flatten().boxed()
}
