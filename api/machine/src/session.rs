//! Connections to a guest's agent. Every reply is bounded, and none is believed further than it
//! has to be.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use caisson_agent_protocol::{CHUNK, Entry, Failure, Reply, Request, Start};
use caisson_model::text::{clip, printable};
use caisson_model::{ByteStream, Code, Error, Result};
use caisson_wire::stream;
use futures_util::stream::{Stream, StreamExt, try_unfold};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use crate::health::{Health, disconnected};

/// What a listing may take in the daemon's memory: about a million files.
const MAX_LISTING_BYTES: usize = 256 << 20;
const MAX_MESSAGE: usize = 1024;

/// One connection to the agent.
#[derive(Debug)]
pub struct Session {
    stream: BufReader<UnixStream>,
    health: Arc<Health>,
}

impl Session {
    pub(crate) fn new(stream: UnixStream, health: Arc<Health>) -> Self {
        Self { stream: BufReader::new(stream), health }
    }

    pub async fn send(&mut self, request: &Request, body: &[u8]) -> Result<()> {
        self.write(&caisson_wire::encode(request, body, 0).map_err(too_large)?).await
    }

    /// Starts a command and follows it. One write interrupts the guest only once.
    pub async fn start(&mut self, start: Start) -> Result<()> {
        let follow = Request::Follow { id: start.id.clone(), stdout: 0, stderr: 0 };
        let encode = |request| caisson_wire::encode(&request, &[], 0).map_err(too_large);
        self.write(&[encode(Request::Start(start))?, encode(follow)?].concat()).await
    }

    async fn write(&mut self, frames: &[u8]) -> Result<()> {
        self.health.await_guest(async { self.stream.write_all(frames).await.map_err(broken) }).await
    }

    /// Whether nothing comes from the agent for this long.
    pub async fn is_quiet_for(&mut self, time: Duration) -> bool {
        timeout(time, self.stream.fill_buf()).await.is_err()
    }

    /// The next reply and its body. `Failed` becomes an error.
    pub async fn receive(&mut self) -> Result<(Reply, Vec<u8>)> {
        self.health.clone().await_guest(self.receive_eventually()).await
    }

    /// Like `receive`, for a reply that may rightly take for ever.
    pub async fn receive_eventually(&mut self) -> Result<(Reply, Vec<u8>)> {
        let reply = async { stream::read(&mut self.stream).await.map_err(broken) };
        match self.health.unless_stopped(reply).await? {
            (Reply::Failed { kind, message }, _) => {
                let code = match kind {
                    Failure::NotFound => Code::NotFound,
                    Failure::Forbidden => Code::Forbidden,
                    Failure::Exhausted => Code::DiskFull,
                    Failure::Refused => Code::Conflict,
                    Failure::Unsupported => Code::Unsupported,
                    Failure::Invalid | Failure::Other => Code::InvalidRequest,
                };
                Err(Error::new(code, printable(&clip(message, MAX_MESSAGE))))
            }
            reply => Ok(reply),
        }
    }

    pub async fn call(&mut self, request: &Request) -> Result<Reply> {
        self.send(request, &[]).await?;
        Ok(self.receive().await?.0)
    }

    /// Sends `request`, then `data`, and waits until the agent has taken it all.
    pub async fn upload(
        mut self,
        request: &Request,
        data: impl Stream<Item = Result<Bytes>>,
    ) -> Result<()> {
        let mut data = std::pin::pin!(data);
        let mut sent = self.send(request, &[]).await;
        while sent.is_ok()
            && let Some(piece) = data.next().await
        {
            for chunk in piece?.chunks(CHUNK) {
                if sent.is_ok() {
                    sent = self.send(&Request::Data, chunk).await;
                }
            }
        }
        if sent.is_ok() {
            sent = self.send(&Request::End, &[]).await;
        }
        match sent {
            Err(error) if error.code() == Code::DiskFull => Err(error),
            // An agent that closed the connection has left the reason in it.
            sent => self.receive().await.and(sent),
        }
    }

    /// The `Data` replies that follow, up to `Done`. `keep` lives as long as the stream.
    pub fn download(self, keep: impl Send + 'static) -> ByteStream {
        let next = async |(mut session, keep): (Self, _)| match session.receive().await? {
            (Reply::Data, data) => Ok(Some((Bytes::from(data), (session, keep)))),
            (Reply::Done, _) => Ok(None),
            _ => Err(Self::unexpected()),
        };
        try_unfold((self, keep), next).boxed()
    }

    /// Asks for a listing, and gathers it.
    pub async fn list(mut self, request: &Request) -> Result<Vec<Entry>> {
        self.send(request, &[]).await?;
        let (mut all, mut bytes) = (Vec::new(), 0);
        loop {
            let entries = match self.receive().await?.0 {
                Reply::Entries(entries) => entries,
                Reply::Done => return Ok(all),
                _ => return Err(Self::unexpected()),
            };
            // A map's node costs far more than a short pair in it.
            let text = |entry: &Entry| entry.text_bytes() + entry.metadata.len() * 600;
            // Counting the frame too bounds a stream of empty ones.
            bytes +=
                (entries.len() + 1) * size_of::<Entry>() + entries.iter().map(text).sum::<usize>();
            if bytes > MAX_LISTING_BYTES {
                let limit = MAX_LISTING_BYTES >> 20;
                let message = format!("the list of files is over {limit} MiB");
                return Err(Error::new(Code::TooLarge, message));
            }
            all.extend(entries);
        }
    }

    /// Sends a request whose first reply describes one file.
    pub async fn entry(&mut self, request: &Request) -> Result<Entry> {
        match self.call(request).await? {
            Reply::Entries(mut entries) => entries.pop().ok_or_else(Self::unexpected),
            _ => Err(Self::unexpected()),
        }
    }

    /// The connection's raw bytes, once the agent has joined it to a port.
    pub fn into_stream(self) -> BufReader<UnixStream> {
        self.stream
    }

    pub fn unexpected() -> Error {
        Error::new(Code::SandboxFailed, "the guest's agent gave an answer that makes no sense")
    }
}

fn too_large(_: io::Error) -> Error {
    let limit = caisson_wire::MAX_HEAD >> 20;
    Error::invalid(format!(
        "the request is over {limit} MiB as JSON, where a control character takes six bytes"
    ))
}

fn broken(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput => Session::unexpected(),
        _ => disconnected(),
    }
}
