//! The socket to a VMM. Whatever arrives on it is hostile: one malformed message closes it.

use std::collections::HashMap;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use caisson_folder::DiskLease;
use caisson_launch::mark_upstream;
use caisson_model::text::{clip, printable};
use caisson_model::{Code, Error, Result};
use caisson_policy::Record;
use caisson_vmm_protocol::{Answer, Ask, FromVmm, Order, Outcome, Refusal, ToVmm, VERSION};
use caisson_wire::stream;
use futures_util::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use tokio::io::BufReader;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot, watch};
use tokio::task::coop::unconstrained;
use tokio_util::sync::CancellationToken;

use crate::failure::{MAX_REASON, explain};
use crate::health::Health;
use crate::lease::MachineLease;

/// How many of a VMM's asks are worked on at once. Past that, the daemon stops reading from it.
const MAX_ASKS: usize = 4096;
/// The id of each order that gives a deadline. Nobody waits for the answer.
const DEADLINE_ORDER: u64 = u64::MAX;
/// The id of an order that is sent before the link is opened. Its answer is dropped.
pub const UNAWAITED_ORDER: u64 = u64::MAX - 1;
pub const LEASE_LOST: &str = "its host has lost its lease";

pub struct Link(Arc<Shared>);

/// Takes what a VMM's gateway sends.
pub trait Handler: Send + Sync {
    /// The VMM is not read until this returns.
    fn trace(&self, records: Vec<Record>) -> BoxFuture<'_, ()>;

    fn answer(&self, ask: Ask) -> BoxFuture<'_, Response>;
}

/// An answer to a VMM's ask, with what travels beside it.
#[derive(Debug)]
pub struct Response {
    pub answer: Answer,
    pub body: Vec<u8>,
    pub socket: Option<OwnedFd>,
}

impl From<Answer> for Response {
    fn from(answer: Answer) -> Self {
        Self { answer, body: Vec::new(), socket: None }
    }
}

struct Shared {
    outbox: mpsc::UnboundedSender<Outgoing>,
    orders: Mutex<HashMap<u64, oneshot::Sender<Result<Outcome, Refusal>>>>,
    next_order: AtomicU64,
    /// With none, all asks are refused.
    handler: watch::Sender<Option<Arc<dyn Handler>>>,
    closed: CancellationToken,
    health: Arc<Health>,
}

#[derive(Debug)]
struct Outgoing {
    message: ToVmm,
    body: Vec<u8>,
    descriptors: Vec<OwnedFd>,
    /// Held until the answer is written, so that a VMM that does not read cannot pile answers up.
    _ask: Option<OwnedSemaphorePermit>,
}

impl Outgoing {
    fn new(message: ToVmm, descriptors: Vec<OwnedFd>) -> Self {
        Self { message, body: Vec::new(), descriptors, _ask: None }
    }
}

impl Link {
    /// With `await_handler`, nothing is read until there is one, so that no record is dropped.
    pub fn open(
        socket: std::os::unix::net::UnixStream,
        health: Arc<Health>,
        lease: DiskLease,
        await_handler: bool,
    ) -> io::Result<Self> {
        socket.set_nonblocking(true)?;
        let (reader, writer) = tokio::net::UnixStream::from_std(socket)?.into_split();
        let (outbox, queue) = mpsc::unbounded_channel();
        let shared = Arc::new(Shared {
            outbox,
            orders: Mutex::default(),
            next_order: AtomicU64::new(0),
            handler: watch::Sender::new(None),
            closed: CancellationToken::new(),
            health,
        });
        let writing = write(writer, queue, shared.clone());
        tokio::spawn(shared.closed.clone().run_until_cancelled_owned(writing));
        // However the task ends, the link closes with it.
        let reading = Self(shared.clone());
        tokio::spawn(shared.closed.clone().run_until_cancelled_owned(async move {
            if await_handler {
                let _ = reading.0.handler.subscribe().wait_for(Option::is_some).await;
            }
            let why = read(reader, &reading.0, lease).await;
            reading.0.close(why);
        }));
        Ok(Self(shared))
    }

    pub fn set_handler(&self, handler: Arc<dyn Handler>) {
        self.0.handler.send_modify(|slot| *slot = Some(handler).filter(|_| !self.is_closed()));
    }

    /// Queues an order now, behind all earlier ones. The future gives its outcome.
    pub fn order(
        &self,
        order: Order,
        descriptors: Vec<OwnedFd>,
    ) -> impl Future<Output = Result<Outcome>> + use<> {
        let id = self.0.next_order.fetch_add(1, Ordering::Relaxed);
        let (sender, outcome) = oneshot::channel();
        self.0.orders.lock().insert(id, sender);
        self.send(ToVmm::Order { id, order }, descriptors);
        let closed = self.0.closed.clone();
        async move {
            let outcome = tokio::select! {
                biased;
                outcome = outcome => outcome.ok(),
                () = closed.cancelled() => None,
            };
            let stopped = || Error::new(Code::SandboxFailed, "the sandbox has stopped");
            outcome.ok_or_else(stopped)?.map_err(|Refusal { incompatible, message }| {
                let code = if incompatible { Code::Incompatible } else { Code::Internal };
                Error::new(code, printable(&clip(message, MAX_REASON)))
            })
        }
    }

    /// A stream to a vsock port of the guest. If the guest refuses, the stream ends.
    pub fn connect(&self, port: u32) -> io::Result<tokio::net::UnixStream> {
        let (ours, theirs) = tokio::net::UnixStream::pair()?;
        self.send(ToVmm::Connect { port }, vec![theirs.into_std()?.into()]);
        Ok(ours)
    }

    fn send(&self, message: ToVmm, descriptors: Vec<OwnedFd>) {
        let _ = self.0.outbox.send(Outgoing::new(message, descriptors));
    }

    /// Closes the link. The first reason given is the one that is kept.
    pub fn close(&self, reason: &str) {
        self.0.close(Some(reason.into()));
    }

    pub fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub async fn closed(&self) {
        self.0.closed.cancelled().await;
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.close(None);
    }
}

impl Shared {
    fn close(&self, reason: Option<String>) {
        self.health.stop(reason);
        self.closed.cancel();
        drop(self.handler.send_replace(None));
    }
}

async fn write(
    mut socket: OwnedWriteHalf,
    mut queue: mpsc::UnboundedReceiver<Outgoing>,
    shared: Arc<Shared>,
) {
    let mut lease = shared.health.lease.clone();
    loop {
        let deadline = OptionFuture::from(lease.as_mut().map(MachineLease::next_order));
        // A deadline goes ahead of all that is queued, and so of the order to start.
        let next = tokio::select! {
            biased;
            Some(order) = unconstrained(deadline) => match order {
                Some(order) => Outgoing::new(ToVmm::Order { id: DEADLINE_ORDER, order }, Vec::new()),
                None => return shared.close(Some(LEASE_LOST.into())),
            },
            Some(next) = queue.recv() => next,
            else => return,
        };
        if let Err(error) =
            stream::send(&mut socket, &next.message, &next.body, &next.descriptors).await
        {
            // Dropping the socket lets the VMM see the end, and so the reader will too.
            return tracing::debug!(%error, "cannot write to a VMM");
        }
    }
}

/// Serves the VMM's messages until it ends, and gives the reason if there is one.
async fn read(socket: OwnedReadHalf, shared: &Shared, mut lease: DiskLease) -> Option<String> {
    let mut socket = BufReader::new(socket);
    let asks = Arc::new(Semaphore::new(MAX_ASKS));
    // What ends the wait for each approval.
    let mut questions = HashMap::<u64, CancellationToken>::new();
    loop {
        let message = match stream::read(&mut socket).await {
            Ok((message, _)) => message,
            Err(error) => {
                let malformed = [io::ErrorKind::InvalidData, io::ErrorKind::InvalidInput];
                let why = || explain(&format!("its VMM broke the protocol: {error}"), "");
                return malformed.contains(&error.kind()).then(why);
            }
        };
        let handler = shared.handler.borrow().clone();
        match message {
            FromVmm::Hello { version } if version <= VERSION => {}
            FromVmm::Hello { version } => {
                return Some(format!("its VMM speaks protocol {version}; upgrade caisson"));
            }
            FromVmm::Done { id: DEADLINE_ORDER, result: Err(_) } => {
                return Some("its VMM is too old to run in a fleet".into());
            }
            FromVmm::Done { id, result } => {
                if let Some(waiter) = shared.orders.lock().remove(&id) {
                    let _ = waiter.send(result);
                }
            }
            FromVmm::Trace(records) => {
                if let Some(handler) = handler {
                    handler.trace(records).await;
                }
            }
            FromVmm::Ask { id, ask } => {
                let permit = asks.clone().acquire_owned().await.ok();
                let (outbox, mut space) = (shared.outbox.clone(), None);
                if let Ask::DiskSpace { used, need } = ask {
                    let limit = *space.insert(lease.renew(used, need));
                    shared.health.note_space(limit < used.saturating_add(need));
                }
                let mut ended = CancellationToken::new();
                if let Ask::Approve(_) = ask {
                    ended = shared.closed.child_token();
                    questions.retain(|_, it| !it.is_cancelled());
                    questions.insert(id, ended.clone());
                }
                tokio::spawn(async move {
                    let _ending = ended.clone().drop_guard();
                    let Response { answer, body, socket } = match (space, handler) {
                        (Some(limit), _) => Answer::DiskSpace { limit }.into(),
                        (_, Some(handler)) => (ended
                            .run_until_cancelled(handler.answer(ask))
                            .await)
                            .unwrap_or_else(|| Answer::Refused("it was withdrawn".into()).into()),
                        _ => Answer::Refused("this machine has no policy".into()).into(),
                    };
                    let socket = socket.filter(|socket| mark_upstream(socket).is_ok());
                    let (message, descriptors) =
                        (ToVmm::Answer { id, answer }, Vec::from_iter(socket));
                    let _ = outbox.send(Outgoing { message, body, descriptors, _ask: permit });
                });
            }
            FromVmm::Withdraw { id } => questions.remove(&id).iter().for_each(|it| it.cancel()),
            FromVmm::Ended { reason, console } => {
                shared.health.stop(Some(explain(&reason, &console)))
            }
        }
    }
}
