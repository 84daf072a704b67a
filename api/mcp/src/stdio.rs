//! MCP on stdin and stdout, where every request gets an answer.
//!
//! The library's own reader drops a line that it cannot parse, and the client waits for ever.

use std::collections::HashSet;
use std::io;

use caisson_model::text::clip;
use futures_util::FutureExt;
use futures_util::stream::{self, BoxStream, StreamExt};
use rmcp::model::{
    ClientJsonRpcMessage, ClientNotification, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::{ErrorData, RoleServer};
use tokio::io::{AsyncBufReadExt, BufReader, Empty, Stdin, Stdout};
use tokio::task::JoinHandle;

use crate::envelope::Scanner;

const MAX_LINE: usize = 16 << 20;
const BUFFER: usize = 64 << 10;
/// How much is kept of a parser's error, which may quote the request.
const MAX_CAUSE: usize = 512;

pub(crate) struct Stdio {
    lines: BoxStream<'static, Line>,
    out: AsyncRwTransport<RoleServer, Empty, Stdout>,
    /// Of two requests with one id, the library would answer only one.
    under_way: HashSet<RequestId>,
    /// No more is read until the last refusal is written.
    refusing: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Line {
    /// One byte over the limit shows that there was more.
    text: Vec<u8>,
    scanner: Scanner,
}

impl Stdio {
    pub fn new() -> Self {
        let stdin = BufReader::with_capacity(BUFFER, tokio::io::stdin());
        let next = async |mut stdin: BufReader<Stdin>| Some((read_line(&mut stdin).await?, stdin));
        Self {
            lines: stream::unfold(stdin, next).fuse().boxed(),
            out: AsyncRwTransport::new(tokio::io::empty(), tokio::io::stdout()),
            under_way: HashSet::new(),
            refusing: None,
        }
    }

    /// The message, if it is one for the server to act on.
    fn admit(&mut self, text: &[u8]) -> Result<Option<ClientJsonRpcMessage>, ErrorData> {
        let invalid = |why: String| Err(ErrorData::invalid_request(why, None));
        let json = text.strip_prefix(b"\xef\xbb\xbf").unwrap_or(text).trim_ascii();
        if text.len() > MAX_LINE {
            return invalid(format!("a message is at most {} MiB", MAX_LINE >> 20));
        } else if json.is_empty() {
            return Ok(None);
        } else if json.starts_with(b"[") {
            return invalid("batches are not supported; send each request on its own line".into());
        }
        let message: ClientJsonRpcMessage = serde_json::from_slice(json).map_err(unreadable)?;
        match &message {
            JsonRpcMessage::Request(request) => {
                if !self.under_way.insert(request.id.clone()) {
                    return invalid("a request with this id is still under way".into());
                }
            }
            JsonRpcMessage::Notification(note) => {
                if let ClientNotification::CancelledNotification(cancelled) = &note.notification
                    && let Some(id) = &cancelled.params.request_id
                {
                    self.under_way.remove(id);
                }
            }
            // This server asks nothing.
            JsonRpcMessage::Response(_) | JsonRpcMessage::Error(_) => return Ok(None),
        }
        Ok(Some(message))
    }

    fn refuse(&mut self, requests: Vec<Option<RequestId>>, error: &ErrorData) {
        let mut sends = Vec::new();
        for id in requests {
            sends.push(self.out.send(JsonRpcMessage::error(error.clone(), id)).boxed());
        }
        self.refusing = Some(tokio::spawn(async move {
            for send in sends {
                // A client that has closed our stdout will close our stdin.
                let _ = send.await;
            }
        }));
    }
}

impl Transport<RoleServer> for Stdio {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ServerJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        let answered = match &message {
            JsonRpcMessage::Response(response) => Some(&response.id),
            JsonRpcMessage::Error(error) => error.id.as_ref(),
            _ => None,
        };
        if let Some(id) = answered {
            self.under_way.remove(id);
        }
        self.out.send(message)
    }

    /// The caller may drop this at any wait, so all that is half done is kept in `self`.
    async fn receive(&mut self) -> Option<ClientJsonRpcMessage> {
        loop {
            if let Some(refusing) = &mut self.refusing {
                let _ = refusing.await;
                self.refusing = None;
            }
            let Line { text, scanner } = self.lines.next().await?;
            match self.admit(&text) {
                Ok(Some(message)) => return Some(message),
                Ok(None) => {}
                Err(error) => self.refuse(scanner.requests(), &error),
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.out.close().await
    }
}

async fn read_line(stdin: &mut BufReader<Stdin>) -> Option<Line> {
    let mut line = Line::default();
    loop {
        let buffered = stdin.fill_buf().await.ok()?;
        if buffered.is_empty() {
            return (!line.text.is_empty()).then_some(line);
        }
        let end = memchr::memchr(b'\n', buffered);
        let piece = &buffered[..end.unwrap_or(buffered.len())];
        line.scanner.feed(piece);
        line.text.extend_from_slice(&piece[..piece.len().min(MAX_LINE + 1 - line.text.len())]);
        let taken = piece.len() + usize::from(end.is_some());
        stdin.consume(taken);
        if end.is_some() {
            return Some(line);
        }
    }
}

fn unreadable(error: serde_json::Error) -> ErrorData {
    let cause = clip(error.to_string(), MAX_CAUSE);
    if error.is_data() {
        return ErrorData::invalid_request(format!("it is no JSON-RPC 2.0 request: {cause}"), None);
    }
    let what = match cause.contains("hex escape") {
        true => "a string holds half of a character, such as an emoji that was cut in two",
        false => "it cannot be read as JSON",
    };
    ErrorData::parse_error(format!("{what}: {cause}"), None)
}
