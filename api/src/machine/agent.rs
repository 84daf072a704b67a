//! Connections to a guest's agent. Every reply is bounded, and none is believed further than it
//! has to be.

use std::io;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use caisson_agent_protocol::{CHUNK, Entry, Failure, PORT, Reply, Request, Setup, Start};
use caisson_wire::stream;
use futures_util::stream::{BoxStream, Stream, StreamExt, try_unfold};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::{sleep, timeout};

use super::Machine;
use crate::error::{Code, Error, Result};
use crate::id;
use crate::text::{clip, printable};

/// Bytes that arrive in pieces. An error means that they are not whole.
pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// The pause between attempts to reach an agent that is still booting.
const BOOT_POLL: Duration = Duration::from_millis(20);
const REHEARSAL_MS: u64 = 5000;
/// What a listing may take in the daemon's memory: about a million files.
const MAX_LISTING_BYTES: usize = 256 << 20;
const MAX_MESSAGE: usize = 1024;

/// One connection to the agent.
#[derive(Debug)]
pub(crate) struct Session {
    stream: BufReader<UnixStream>,
    patience: Duration,
}

impl Session {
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
        let sent = timeout(self.patience, self.stream.write_all(frames)).await;
        sent.map_err(|_| silent(self.patience))?.map_err(broken)
    }

    /// Whether nothing comes from the agent for this long.
    pub async fn is_quiet_for(&mut self, time: Duration) -> bool {
        timeout(time, self.stream.fill_buf()).await.is_err()
    }

    /// The next reply and its body. `Failed` becomes an error.
    pub async fn receive(&mut self) -> Result<(Reply, Vec<u8>)> {
        let patience = self.patience;
        timeout(patience, self.receive_eventually()).await.map_err(|_| silent(patience))?
    }

    /// Like `receive`, for a reply that may rightly take for ever.
    pub async fn receive_eventually(&mut self) -> Result<(Reply, Vec<u8>)> {
        match stream::read(&mut self.stream).await.map_err(broken)? {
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
        // An agent that closed the connection has left the reason in it.
        self.receive().await.and(sent)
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
            let text =
                |entry: &Entry| entry.path.len() + entry.target.as_ref().map_or(0, String::len);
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

impl Machine {
    /// A connection to the agent: the spare one, or a new one.
    pub fn session(&self) -> Result<Session> {
        match self.spare.lock().take() {
            Some(session) => Ok(session),
            None => self.new_session(),
        }
    }

    fn new_session(&self) -> Result<Session> {
        Ok(Session { stream: BufReader::new(self.link.connect(PORT)?), patience: self.patience })
    }

    /// Has a restored guest accept a connection while the daemon still writes its records.
    pub(super) fn connect_ahead(&self) {
        *self.spare.lock() = self.new_session().ok();
    }

    /// Keeps a connection on which nothing is under way for the next request.
    pub fn keep(&self, session: Session) {
        *self.spare.lock() = Some(session);
    }

    /// Sends a request that has one reply.
    pub async fn call(&self, request: &Request) -> Result<Reply> {
        let mut session = self.session()?;
        let reply = session.call(request).await?;
        self.keep(session);
        Ok(reply)
    }

    /// Gives the guest the time, fresh randomness, its name and the CA, and thaws its commands.
    pub async fn setup(&self, hostname: &str, ca_pem: &str, keep: Vec<String>) -> Result<()> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let setup = Setup {
            time_ns: now.as_nanos().try_into().unwrap_or(u64::MAX),
            entropy: id::random()?,
            hostname: hostname.into(),
            ca_pem: ca_pem.into(),
            keep,
        };
        match self.call(&Request::Setup(setup)).await {
            Ok(_) => Ok(()),
            Err(error) => Err(self.condemn(&error.to_string()).await),
        }
    }

    /// Runs `true`, so that the first real command finds its path warm. An image may lack that
    /// program, or have one that never ends.
    pub async fn rehearse(&self) -> Result<()> {
        let start = Start {
            id: id::new("cmd")?,
            tag: 1,
            argv: vec!["true".into()],
            timeout_ms: Some(REHEARSAL_MS),
            ..Start::default()
        };
        let mut session = self.session()?;
        session.start(start).await?;
        let ended = async {
            while !matches!(session.receive_eventually().await?.0, Reply::Exited(_)) {}
            session.send(&Request::Forget, &[]).await
        };
        timeout(self.patience, ended).await.map_err(|_| silent(self.patience))??;
        self.keep(session);
        Ok(())
    }

    /// Waits until the agent answers. If it does not in time, the machine is ended.
    pub async fn await_agent(&self) -> Result<()> {
        let ping = Request::Stat { path: "/".into() };
        let answered = async {
            while !self.link.is_closed() {
                let mut session = self.new_session()?;
                if session.call(&ping).await.is_ok() {
                    self.keep(session);
                    return Ok(());
                }
                sleep(BOOT_POLL).await;
            }
            Err(self.failure().await)
        };
        match timeout(self.patience, answered).await {
            Ok(result) => result,
            Err(_) => Err(self.condemn(&silent(self.patience).to_string()).await),
        }
    }

    pub fn patience(&self) -> Duration {
        self.patience
    }
}

fn silent(patience: Duration) -> Error {
    let message = format!("the guest did not answer within {} s", patience.as_secs());
    Error::new(Code::SandboxFailed, message)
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
        _ => Error::new(Code::SandboxFailed, "the guest was stopped, or closed the connection"),
    }
}
