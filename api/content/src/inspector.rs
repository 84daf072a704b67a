//! Serves one sandbox's gateway, on a socket for each request.
//!
//! The gateway sends a frame with an [`Inspection`], and then the body. It gets a frame with the
//! verdict. If that says so, it goes on to send the response's body until it closes its half, and
//! gets that back filtered, in frames. The last has no bytes, and its head is the error, if any.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use caisson_policy::{Denial, Inspected, Inspection, MAX_JUDGED_BODY, Reason};
use caisson_wire::MAX_BODY;
use caisson_wire::stream::{read, write};
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::timeout;

use crate::judge::judge;
use crate::limits;
use crate::mcp::ListFilter;

/// What is read of a response at a time.
const PIECE: usize = 16 << 10;

// These bound the process, however many sandboxes it has. Waiters are served in order.
static BODY_BYTES: Semaphore = Semaphore::const_new(limits::ALL_BODY_BYTES);
static PARSERS: Semaphore = Semaphore::const_new(limits::PARSERS);

/// What one sandbox may have under way.
#[derive(Debug, Clone)]
pub struct Inspector {
    requests: Arc<Semaphore>,
    filters: Arc<Semaphore>,
    filtered_bytes: Arc<Semaphore>,
}

impl Default for Inspector {
    fn default() -> Self {
        let [requests, filters, filtered_bytes] =
            [limits::REQUESTS, limits::FILTERS, limits::FILTERED_BYTES]
                .map(|limit| Arc::new(Semaphore::new(limit)));
        Self { requests, filters, filtered_bytes }
    }
}

impl Inspector {
    /// Waits for the sandbox's turn, and gives the socket on which one request is judged.
    pub async fn open(&self) -> io::Result<OwnedFd> {
        let turn = self.requests.clone().acquire_owned().await.map_err(io::Error::other)?;
        let (ours, theirs) = UnixStream::pair()?;
        // An error closes the socket, and the gateway then fails the request.
        tokio::spawn(self.clone().serve(ours, turn));
        Ok(theirs.into_std()?.into())
    }

    async fn serve(self, mut socket: UnixStream, turn: OwnedSemaphorePermit) -> io::Result<()> {
        let mut question = (&mut socket).take(limits::QUESTION_BYTES);
        let (head, _): (Inspection, _) = timeout(limits::TRANSFER, read(&mut question)).await??;
        let length = u32::try_from(head.length).ok().filter(|_| head.length <= MAX_JUDGED_BODY);
        let room = BODY_BYTES.acquire_many(length.ok_or(io::ErrorKind::InvalidData)?).await;
        let mut body = vec![0; head.length];
        timeout(limits::TRANSFER, socket.read_exact(&mut body)).await??;
        let (mut verdict, filter) = on_thread(move || {
            let verdict = judge(&head, &body);
            (verdict, ListFilter::new(head.rules.into_iter().filter_map(|it| it.mcp).collect()))
        })
        .await?;
        drop(room);

        let slot = verdict.filters.then(|| self.filters.try_acquire());
        if let Some(Err(_)) = slot {
            let detail = format!(
                "a sandbox may have at most {} lists and streams of MCP servers open",
                limits::FILTERS
            );
            let denial = Some(Denial { reason: Reason::Limit, detail, rule: None });
            verdict = Inspected { denial, filters: false, ..verdict };
        }
        timeout(limits::TRANSFER, write(&mut socket, &verdict, &[])).await??;
        drop(turn);
        if verdict.filters {
            let error = self.filter(&mut socket, filter).await?.err();
            write(&mut socket, &error, &[]).await?;
        }
        Ok(())
    }

    /// The inner error is the response's.
    async fn filter(
        &self,
        socket: &mut UnixStream,
        mut filter: ListFilter,
    ) -> io::Result<Result<(), String>> {
        let mut room = None;
        loop {
            socket.readable().await?;
            let mut piece = Vec::with_capacity(PIECE);
            let is_last = socket.read_buf(&mut piece).await? == 0;
            if !self.resize(&mut room, filter.held() + piece.len()) {
                let most = limits::FILTERED_BYTES;
                return Ok(Err(format!("its messages under way come to more than {most} bytes")));
            }
            let passed;
            (passed, filter) = on_thread(move || {
                (if is_last { filter.finish() } else { filter.push(&piece) }, filter)
            })
            .await?;
            let passed = match passed {
                Ok(passed) => passed,
                Err(error) => return Ok(Err(error)),
            };
            for piece in passed.chunks(MAX_BODY) {
                write(socket, &None::<String>, piece).await?;
            }
            if is_last {
                return Ok(Ok(()));
            }
            self.resize(&mut room, filter.held());
        }
    }

    /// Makes `room` hold `bytes` of the sandbox's share, if so many are left.
    fn resize(&self, room: &mut Option<OwnedSemaphorePermit>, bytes: usize) -> bool {
        *room = None;
        let take = |bytes| self.filtered_bytes.clone().try_acquire_many_owned(bytes).ok();
        *room = u32::try_from(bytes).ok().and_then(take);
        room.is_some()
    }
}

/// Runs `work` in its turn. Judging may take a second, which no async worker can spare.
pub async fn on_thread<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> io::Result<T> {
    let turn = PARSERS.acquire().await;
    Ok(tokio::task::spawn_blocking(move || (work(), turn).0).await?)
}
