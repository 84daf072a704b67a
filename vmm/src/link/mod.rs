//! The network's thread, and on it the link to the daemon.
//!
//! The daemon may die at any moment. The orders that it had sent are still carried out, and their
//! replies go nowhere. Then the machine runs on alone, until another daemon adopts it.
//!
//! A machine that has ended stays too, so that its disk can be saved, and each daemon is told why.

mod asks;
mod deadline;
mod orders;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use caisson_netstack::EVENTS_PER_TURN;
use caisson_policy::Record;
use caisson_vmm_protocol::{FromVmm, Order, Refusal, ToVmm, VERSION};
use caisson_wire::stream::{Receiver, write};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};

use self::orders::{Sandbox, is_immediate};
use crate::control::Control;
use crate::cpu::Ending;
use crate::error::{Context, Result};
use crate::seccomp::{self, Role};

/// The most records in a frame, which then fits even if all their text must be escaped.
const RECORDS_PER_FRAME: usize = caisson_wire::MAX_HEAD / caisson_netstack::RECORD_JSON_BYTES;

/// Messages for one daemon. There are only as many as it gave orders, or the gateway has asks.
type Outbox = UnboundedSender<FromVmm>;

/// What must wait for the orders before it.
enum QueuedWork {
    Order {
        id: u64,
        order: Box<Order>,
        descriptors: Vec<OwnedFd>,
        outbox: Outbox,
    },
    Connect {
        port: u32,
        socket: OwnedFd,
    },
    /// A daemon has gone, and only a machine that has started may outlive it.
    EndUnlessStarted,
}

struct Link {
    sandbox: Rc<Sandbox>,
    work_queue: UnboundedSender<QueuedWork>,
    endings: UnboundedReceiver<Ending>,
    /// Why the machine has ended, if it has.
    ending: Option<Ending>,
    /// Records that were taken from the gateway, and that no daemon has been sent yet.
    unsent_traces: VecDeque<FromVmm>,
}

/// The body of the network's thread. The process ends when it returns.
pub fn serve(
    socket: OwnedFd,
    listener: Option<OwnedFd>,
    control: Control,
    (ended, endings): (UnboundedSender<Ending>, UnboundedReceiver<Ending>),
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_io()
        .enable_time()
        .max_io_events_per_tick(EVENTS_PER_TURN)
        .build()
        .to("start the network's runtime")?;
    seccomp::confine(Role::Network)?;

    let sandbox = Rc::new(Sandbox::new(control, ended));
    let (work_queue, queue) = unbounded_channel();
    let link = Link::new(Rc::clone(&sandbox), work_queue, endings);
    // Never dropped: the process is about to end, and that closes every connection sooner.
    let tasks = Box::leak(Box::new(LocalSet::new()));
    tasks.block_on(Box::leak(Box::new(runtime)), async {
        let (link, work_queue) =
            (spawn_local(link.run(socket, listener)), spawn_local(run_queue(sandbox, queue)));
        tokio::select! {
            ended = link => ended.to("serve the daemon")?.to("serve the daemon"),
            ended = work_queue => ended.to("carry out an order"),
        }
    })
}

/// Returns when the process is to end.
async fn run_queue(sandbox: Rc<Sandbox>, mut work_queue: UnboundedReceiver<QueuedWork>) {
    while let Some(work) = work_queue.recv().await {
        match work {
            QueuedWork::Order { id, order, descriptors, outbox } => {
                if carry_out(&sandbox, id, *order, descriptors, &outbox).await.is_none() {
                    return;
                }
            }
            QueuedWork::Connect { port, socket } => {
                if let Ok(running) = sandbox.running() {
                    running.bus.vsock.connect(socket, port);
                }
            }
            QueuedWork::EndUnlessStarted if sandbox.running().is_err() => return,
            QueuedWork::EndUnlessStarted => {}
        }
    }
}

/// Carries out an order and answers it. Gives nothing for [`Order::Exit`].
async fn carry_out(
    sandbox: &Sandbox,
    id: u64,
    order: Order,
    descriptors: Vec<OwnedFd>,
    outbox: &Outbox,
) -> Option<()> {
    let result = sandbox.execute(order, descriptors, outbox).await.transpose()?;
    let _ = outbox.send(FromVmm::Done { id, result: result.map_err(Refusal::from) });
    Some(())
}

impl Link {
    fn new(
        sandbox: Rc<Sandbox>,
        work_queue: UnboundedSender<QueuedWork>,
        endings: UnboundedReceiver<Ending>,
    ) -> Self {
        Self { sandbox, work_queue, endings, ending: None, unsent_traces: VecDeque::new() }
    }

    /// Serves one daemon after another. Returns when the process is to end.
    async fn run(mut self, socket: OwnedFd, mut listener: Option<OwnedFd>) -> io::Result<()> {
        rustix::io::ioctl_fionbio(&socket, true)?;
        let mut socket = UnixStream::from_std(socket.into())?;
        loop {
            let (reading, writing) = socket.into_split();
            let (outbox, mut messages) = unbounded_channel();
            self.sandbox.asks.set_outbox(Some(outbox.clone()));
            let mut reader = spawn_local(read_from_daemon(
                reading,
                Rc::clone(&self.sandbox),
                self.work_queue.clone(),
                outbox,
            ));
            tokio::select! {
                // Its last orders may still be unread.
                _ = self.write_to_daemon(writing, &mut messages) => drop(reader.await),
                _ = &mut reader => {}
            }
            self.sandbox.asks.set_outbox(None);
            // The records of a `Settle` that it did not stay for go to the next daemon.
            let unsent = std::iter::from_fn(|| messages.try_recv().ok());
            self.unsent_traces.extend(unsent.filter(|it| matches!(it, FromVmm::Trace(_))));

            let Some(waiting) = listener else { return Ok(()) };
            let _ = self.work_queue.send(QueuedWork::EndUnlessStarted);
            let (adopter, waiting) = self.await_adoption(waiting).await?;
            (socket, listener) = (adopter, Some(waiting));
        }
    }

    /// The listener is watched only now. It may not have listened at the start, and tokio would take
    /// that for a hang-up, for good.
    async fn await_adoption(&mut self, listener: OwnedFd) -> io::Result<(UnixStream, OwnedFd)> {
        rustix::io::ioctl_fionbio(&listener, true)?;
        let listener = UnixListener::from_std(listener.into())?;
        loop {
            tokio::select! {
                accepted = listener.accept() => return Ok((accepted?.0, listener.into_std()?.into())),
                Some(ending) = self.endings.recv() => self.end(ending),
            }
        }
    }

    /// Writes to one daemon, until it has gone.
    async fn write_to_daemon(
        &mut self,
        mut socket: OwnedWriteHalf,
        messages: &mut UnboundedReceiver<FromVmm>,
    ) -> io::Result<Infallible> {
        write(&mut socket, &FromVmm::Hello { version: VERSION }, &[]).await?;
        let mut knows_ending = false;
        loop {
            while let Some(trace) = self.unsent_traces.front() {
                write(&mut socket, trace, &[]).await?;
                self.unsent_traces.pop_front();
            }
            if !knows_ending && let Some(Ending { reason, console }) = self.ending.clone() {
                write(&mut socket, &FromVmm::Ended { reason, console }, &[]).await?;
                knows_ending = true;
            }
            // Records are taken only while they can be sent. Otherwise the gateway folds them.
            let records = async { self.sandbox.started().await.gateway.records().await };
            tokio::select! {
                biased;
                Some(message) = messages.recv() => match message {
                    FromVmm::Trace(_) => self.unsent_traces.push_back(message),
                    _ => write(&mut socket, &message, &[]).await?,
                },
                Some(ending) = self.endings.recv() => self.end(ending),
                records = records => self.unsent_traces.extend(traces(records)),
            }
        }
    }

    /// Each vCPU may report an ending, and the first is the cause.
    fn end(&mut self, ending: Ending) {
        if let Ok(running) = self.sandbox.running() {
            self.unsent_traces.extend(traces(running.gateway.flush_records()));
        }
        self.ending.get_or_insert(ending);
        let control = self.sandbox.control.clone();
        spawn_local(async move { control.call(|machine| machine.end()).await });
    }
}

/// Reads from one daemon, until it has gone.
async fn read_from_daemon(
    socket: OwnedReadHalf,
    sandbox: Rc<Sandbox>,
    work_queue: UnboundedSender<QueuedWork>,
    outbox: Outbox,
) {
    let mut receiver = Receiver::new(socket);
    loop {
        let work = match receiver.receive::<Message>().await {
            Ok((Message(Ok(ToVmm::Order { id, order })), _, descriptors)) => {
                if is_immediate(&order) {
                    carry_out(&sandbox, id, order, descriptors, &outbox).await;
                    continue;
                }
                QueuedWork::Order { id, order: order.into(), descriptors, outbox: outbox.clone() }
            }
            Ok((Message(Ok(ToVmm::Answer { id, answer })), body, descriptors)) => {
                sandbox.asks.answer(id, (answer, body, descriptors));
                continue;
            }
            Ok((Message(Ok(ToVmm::Connect { port })), _, mut sockets)) => {
                match (sockets.pop(), sandbox.running()) {
                    (None, _) => continue,
                    (Some(socket), Err(_)) => QueuedWork::Connect { port, socket },
                    // Not behind a snapshot that is still being sent.
                    (Some(socket), Ok(running)) => {
                        running.bus.vsock.connect(socket, port);
                        continue;
                    }
                }
            }
            Ok((Message(Err(unknown)), ..)) => {
                unknown.refuse(&sandbox, &outbox);
                continue;
            }
            Err(error) if error.kind() == io::ErrorKind::InvalidInput => continue,
            Err(_) => return,
        };
        let _ = work_queue.send(work);
    }
}

/// A message, or the numbering of one that only a later release knows.
struct Message(Result<ToVmm, Unknown>);

#[derive(serde::Deserialize)]
#[serde(rename_all = "snake_case")]
enum Unknown {
    Order { id: u64 },
    Answer { id: u64 },
}

impl<'de> serde::Deserialize<'de> for Message {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let head = serde_json::Value::deserialize(deserializer)?;
        match ToVmm::deserialize(&head) {
            Ok(message) => Ok(Self(Ok(message))),
            Err(_) => Unknown::deserialize(&head)
                .map(|unknown| Self(Err(unknown)))
                .map_err(serde::de::Error::custom),
        }
    }
}

impl Unknown {
    /// Leaves nobody waiting. It quotes nothing, since an order may hold secrets.
    fn refuse(self, sandbox: &Sandbox, outbox: &Outbox) {
        let message =
            "the sandbox's VMM is older than the daemon; suspend and resume the sandbox".into();
        match self {
            Self::Order { id } => {
                let _ = outbox.send(FromVmm::Done {
                    id,
                    result: Err(Refusal { incompatible: false, message }),
                });
            }
            Self::Answer { id } => {
                sandbox.asks.answer(
                    id,
                    (caisson_vmm_protocol::Answer::Refused(message), Vec::new(), Vec::new()),
                );
            }
        }
    }
}

fn traces(records: Vec<Record>) -> impl Iterator<Item = FromVmm> {
    let mut records = records.into_iter();
    std::iter::from_fn(move || {
        let frame: Vec<_> = records.by_ref().take(RECORDS_PER_FRAME).collect();
        (!frame.is_empty()).then_some(FromVmm::Trace(frame))
    })
}
