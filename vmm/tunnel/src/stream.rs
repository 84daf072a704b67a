//! Streams and their flow control. A sender spends credit, which the receiver returns as it
//! consumes; so the tunnel is always read, and a stream that stalls holds up no other.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{Notify, Semaphore, mpsc};

use crate::Passed;
use crate::frame::{self, Kind, MAX_PAYLOAD, violation};

/// The most that one stream has under way in one direction.
const WINDOW: usize = 512 << 10;
/// Credit goes back in steps of this, so that small messages cause no traffic of their own.
const CREDIT_STEP: usize = WINDOW / 4;
/// Charged for each frame beside its bytes, so that tiny frames cannot fill the receiver's memory.
const FRAME_COST: usize = 128;
/// The most data, of all streams, that waits to be written. It bounds what a short message queues
/// behind.
const BACKLOG: usize = 128 << 10;

/// Which end of the tunnel this is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// The end that opens streams.
    Daemon,
    /// The end that accepts them.
    Relay,
}

/// Both directions of a stream.
#[derive(Debug)]
pub struct Stream {
    /// To the other end.
    pub outgoing: Outgoing,
    /// From the other end.
    pub incoming: Incoming,
}

/// What arrives on a stream.
#[derive(Debug)]
pub enum Item {
    /// Bytes.
    Data(Vec<u8>),
    /// Another stream.
    Opened(Passed, Stream),
}

/// Starts a tunnel, and returns its first stream and the future that runs it. When that future
/// ends, with the cause, or is dropped, every stream ends.
pub fn connect(
    input: impl AsyncRead + Unpin,
    output: impl AsyncWrite + Unpin,
    side: Side,
) -> (Stream, impl Future<Output = io::Error>) {
    let tunnel = Arc::new(Tunnel {
        state: Mutex::default(),
        backlog: Semaphore::new(BACKLOG),
        queued: Notify::new(),
    });
    let first = tunnel.add(0);
    let running = Running(tunnel);
    (first, async move {
        let Err(error) = tokio::select! {
            result = running.read(input, side) => result,
            result = running.write(output) => result,
        };
        error
    })
}

/// The sending side of a stream. Dropping it ends that direction, after what was sent.
#[derive(Debug)]
pub struct Outgoing {
    tunnel: Arc<Tunnel>,
    id: u64,
    credit: Arc<Credit>,
}

impl Outgoing {
    /// Sends `bytes`, waiting for credit. Fails once the other end reads no more.
    pub async fn send(&self, bytes: &[u8]) -> io::Result<()> {
        for payload in bytes.chunks(MAX_PAYLOAD) {
            let cost = payload.len() + FRAME_COST;
            spend(&self.credit.left, cost).await?;
            spend(&self.tunnel.backlog, cost).await?;
            self.tunnel.queue(self.id, Kind::Data, payload);
        }
        Ok(())
    }

    /// Opens a stream, which the other end finds after the bytes sent so far.
    pub fn open(&self, passed: &Passed) -> io::Result<Stream> {
        let id = {
            let mut state = self.tunnel.state();
            state.last_id += 1;
            state.last_id
        };
        let mut payload = id.to_le_bytes().to_vec();
        serde_json::to_writer(&mut payload, passed)?;
        let stream = self.tunnel.add(id);
        self.tunnel.queue(self.id, Kind::Open, &payload);
        Ok(stream)
    }

    /// Waits until the other end reads no more.
    pub async fn stopped(&self) {
        let stopped = self.credit.stopped.notified();
        if !self.credit.left.is_closed() {
            stopped.await;
        }
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if self.tunnel.state().credits.remove(&self.id).is_some() {
            self.tunnel.queue(self.id, Kind::Finish, &[]);
        }
    }
}

/// The receiving side of a stream. Dropping it makes the other end's sends fail.
#[derive(Debug)]
pub struct Incoming {
    tunnel: Arc<Tunnel>,
    id: u64,
    items: mpsc::UnboundedReceiver<Item>,
    consumed: usize,
}

impl Incoming {
    /// The next item, or `None` once this direction or the tunnel has ended. Cancel-safe.
    pub async fn next(&mut self) -> Option<Item> {
        let item = self.items.recv().await?;
        if let Item::Data(bytes) = &item {
            self.consumed += bytes.len() + FRAME_COST;
        }
        if self.consumed >= CREDIT_STEP {
            let step = std::mem::take(&mut self.consumed);
            if let Some(inbox) = self.tunnel.state().inboxes.get_mut(&self.id) {
                inbox.allowance += step;
            }
            self.tunnel.queue(self.id, Kind::Credit, &step.to_le_bytes()[..4]);
        }
        Some(item)
    }

    /// All the bytes up to the end of this direction, or the first `limit` of them.
    pub async fn read_to_end(mut self, limit: usize) -> Vec<u8> {
        let mut all = Vec::new();
        while all.len() < limit
            && let Some(Item::Data(bytes)) = self.next().await
        {
            all.extend(bytes);
        }
        all.truncate(limit);
        all
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let inbox = self.tunnel.state().inboxes.remove(&self.id);
        if inbox.is_some() {
            self.tunnel.queue(self.id, Kind::Stop, &[]);
        }
    }
}

async fn spend(semaphore: &Semaphore, amount: usize) -> io::Result<()> {
    let amount = u32::try_from(amount).map_err(io::Error::other)?;
    semaphore.acquire_many(amount).await.map_err(|_| io::ErrorKind::BrokenPipe)?.forget();
    Ok(())
}

#[derive(Debug)]
struct Tunnel {
    state: Mutex<State>,
    backlog: Semaphore,
    queued: Notify,
}

/// Dropping an [`Item`] may drop a stream, which takes this lock: never do so while holding it.
#[derive(Debug, Default)]
struct State {
    inboxes: HashMap<u64, Inbox>,
    credits: HashMap<u64, Arc<Credit>>,
    /// Encoded frames, and how much of the backlog they hold.
    unwritten: (Vec<u8>, usize),
    last_id: u64,
    ended: bool,
}

#[derive(Debug)]
struct Inbox {
    items: mpsc::UnboundedSender<Item>,
    allowance: usize,
}

#[derive(Debug)]
struct Credit {
    left: Semaphore,
    stopped: Notify,
}

impl Credit {
    fn stop(&self) {
        self.left.close();
        self.stopped.notify_waiters();
    }
}

impl Tunnel {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn add(self: &Arc<Self>, id: u64) -> Stream {
        let (sender, items) = mpsc::unbounded_channel();
        let credit = Arc::new(Credit { left: Semaphore::new(WINDOW), stopped: Notify::new() });
        let mut state = self.state();
        if state.ended {
            credit.stop();
        } else {
            state.inboxes.insert(id, Inbox { items: sender, allowance: WINDOW });
            state.credits.insert(id, credit.clone());
        }
        Stream {
            outgoing: Outgoing { tunnel: self.clone(), id, credit },
            incoming: Incoming { tunnel: self.clone(), id, items, consumed: 0 },
        }
    }

    fn queue(&self, id: u64, kind: Kind, payload: &[u8]) {
        let mut state = self.state();
        if !state.ended {
            frame::append(&mut state.unwritten.0, id, kind, payload);
            state.unwritten.1 += if kind == Kind::Data { payload.len() + FRAME_COST } else { 0 };
            self.queued.notify_one();
        }
    }

    /// Hands `item` to a stream. One that this end has dropped may still be sent to for a while.
    fn deliver(&self, id: u64, item: Item, cost: usize) -> io::Result<()> {
        let items = self.state().inboxes.get_mut(&id).map(|inbox| {
            inbox.allowance = inbox.allowance.checked_sub(cost)?;
            Some(inbox.items.clone())
        });
        if let Some(items) = items {
            let _ = items.ok_or_else(|| violation("more than its credit"))?.send(item);
        }
        Ok(())
    }
}

/// Moves frames, and ends every stream when it is dropped.
struct Running(Arc<Tunnel>);

type Failure = io::Result<std::convert::Infallible>;

impl Running {
    async fn read(&self, input: impl AsyncRead + Unpin, side: Side) -> Failure {
        let (tunnel, mut input) = (&self.0, BufReader::with_capacity(2 * MAX_PAYLOAD, input));
        loop {
            let (id, kind, payload) = frame::read(&mut input).await?;
            match kind {
                Kind::Data => {
                    let cost = payload.len() + FRAME_COST;
                    tunnel.deliver(id, Item::Data(payload), cost)?;
                }
                Kind::Open => {
                    let parts = payload.split_first_chunk().filter(|_| side == Side::Relay);
                    let (new, passed) = parts.ok_or_else(|| violation("a stream of its own"))?;
                    let passed = serde_json::from_slice(passed)?;
                    let stream = tunnel.add(u64::from_le_bytes(*new));
                    tunnel.deliver(id, Item::Opened(passed, stream), 0)?;
                }
                Kind::Credit => {
                    let step = payload.try_into().map_err(|_| violation("malformed credit"))?;
                    let step = u32::from_le_bytes(step) as usize;
                    if let Some(credit) = tunnel.state().credits.get(&id) {
                        if credit.left.available_permits() + step > WINDOW {
                            return Err(violation("credit that was never spent"));
                        }
                        credit.left.add_permits(step);
                    }
                }
                Kind::Finish => {
                    let _inbox = tunnel.state().inboxes.remove(&id);
                }
                Kind::Stop => {
                    if let Some(credit) = tunnel.state().credits.remove(&id) {
                        credit.stop();
                    }
                }
            }
        }
    }

    async fn write(&self, mut output: impl AsyncWrite + Unpin) -> Failure {
        loop {
            self.0.queued.notified().await;
            let (frames, held) = std::mem::take(&mut self.0.state().unwritten);
            output.write_all(&frames).await?;
            self.0.backlog.add_permits(held);
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let ended = State { ended: true, ..State::default() };
        let state = std::mem::replace(&mut *self.0.state(), ended);
        state.credits.values().for_each(|credit| credit.stop());
        self.0.backlog.close();
    }
}
