//! The network's thread, and on it the link to the daemon.
//!
//! The daemon may die at any moment. The orders that it had sent are still carried out, and their
//! replies go nowhere. Then the machine runs on alone, until another daemon adopts it.

mod asks;
mod orders;

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::rc::Rc;

use caisson_policy::Record;
use caisson_vmm_protocol::{FromVmm, Order, Refusal, ToVmm, VERSION};
use caisson_wire::stream::{Receiver, write};
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::{LocalSet, spawn_local};

use self::orders::Sandbox;
use crate::control::Control;
use crate::cpu::Ending;
use crate::error::{Attempt, Result};
use crate::seccomp::{self, Role};

/// The most records in a frame, which then fits even if all their text must be escaped.
const RECORDS_PER_FRAME: usize = caisson_wire::MAX_HEAD / caisson_netstack::RECORD_JSON_BYTES;

/// Messages for one daemon. There are only as many as it gave orders, or the gateway has asks.
type Outbox = UnboundedSender<FromVmm>;

/// What must wait for the orders before it.
enum Errand {
    Order {
        id: u64,
        order: Order,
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
    errands: UnboundedSender<Errand>,
    endings: UnboundedReceiver<Ending>,
    /// What any daemon should hear, and none has been sent yet.
    news: VecDeque<FromVmm>,
}

/// The body of the network's thread. The process ends when it returns.
pub fn serve(
    socket: OwnedFd,
    listener: Option<OwnedFd>,
    control: Control,
    (ended, endings): (UnboundedSender<Ending>, UnboundedReceiver<Ending>),
) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().enable_time().build();
    let runtime = runtime.to("start the network's runtime")?;
    seccomp::confine(Role::Network)?;

    let sandbox = Rc::new(Sandbox::new(control, ended));
    let (errands, queue) = unbounded_channel();
    let link = Link { sandbox: Rc::clone(&sandbox), errands, endings, news: VecDeque::new() };
    // Never dropped: the process is about to end, and that closes every connection sooner.
    let tasks = Box::leak(Box::new(LocalSet::new()));
    tasks.block_on(Box::leak(Box::new(runtime)), async {
        let (link, errands) =
            (spawn_local(link.run(socket, listener)), spawn_local(run_errands(sandbox, queue)));
        tokio::select! {
            ended = link => ended.to("serve the daemon")?.to("serve the daemon"),
            ended = errands => ended.to("carry out an order"),
        }
    })
}

/// Returns when the process is to end.
async fn run_errands(sandbox: Rc<Sandbox>, mut errands: UnboundedReceiver<Errand>) {
    while let Some(errand) = errands.recv().await {
        match errand {
            Errand::Order { id, order, descriptors, outbox } => {
                let Some(result) = sandbox.obey(order, descriptors, &outbox).await.transpose()
                else {
                    return;
                };
                let _ = outbox.send(FromVmm::Done { id, result: result.map_err(Refusal::from) });
            }
            Errand::Connect { port, socket } => {
                if let Ok(running) = sandbox.running() {
                    running.bus.vsock.connect(socket, port);
                }
            }
            Errand::EndUnlessStarted if sandbox.running().is_err() => return,
            Errand::EndUnlessStarted => {}
        }
    }
}

impl Link {
    /// Serves one daemon after another. Returns when the process is to end.
    async fn run(mut self, socket: OwnedFd, listener: Option<OwnedFd>) -> io::Result<()> {
        let nonblocking =
            |socket: OwnedFd| rustix::io::ioctl_fionbio(&socket, true).map(|()| socket);
        let mut socket = UnixStream::from_std(nonblocking(socket)?.into())?;
        let listener = listener
            .map(|listener| UnixListener::from_std(nonblocking(listener)?.into()))
            .transpose()?;
        loop {
            let (reading, writing) = socket.into_split();
            let (outbox, messages) = unbounded_channel();
            self.sandbox.asks.direct_to(Some(outbox.clone()));
            let mut listening = spawn_local(listen(
                reading,
                Rc::clone(&self.sandbox),
                self.errands.clone(),
                outbox,
            ));
            tokio::select! {
                spoken = self.speak(writing, messages) => match spoken {
                    Ok(()) => return Ok(()),
                    // Its last orders may still be unread.
                    Err(_) => drop(listening.await),
                },
                _ = &mut listening => {}
            }
            self.sandbox.asks.direct_to(None);

            let Some(listener) = &listener else { return Ok(()) };
            let _ = self.errands.send(Errand::EndUnlessStarted);
            socket = self.await_adoption(listener).await?;
        }
    }

    async fn await_adoption(&mut self, listener: &UnixListener) -> io::Result<UnixStream> {
        loop {
            tokio::select! {
                accepted = listener.accept() => return Ok(accepted?.0),
                // The next daemon is told why, so the process stays.
                Some(ending) = self.endings.recv() => self.end(ending),
            }
        }
    }

    /// Writes to one daemon. Succeeds only once it has been told that the machine has ended.
    async fn speak(
        &mut self,
        mut socket: OwnedWriteHalf,
        mut messages: UnboundedReceiver<FromVmm>,
    ) -> io::Result<()> {
        write(&mut socket, &FromVmm::Hello { version: VERSION }, &[]).await?;
        loop {
            while let Some(news) = self.news.front() {
                write(&mut socket, news, &[]).await?;
                if let Some(FromVmm::Ended { .. }) = self.news.pop_front() {
                    return Ok(());
                }
            }
            // Records are taken only while they can be sent. Otherwise the gateway folds them.
            let records = async { self.sandbox.started().await.gateway.records().await };
            tokio::select! {
                biased;
                Some(message) = messages.recv() => write(&mut socket, &message, &[]).await?,
                Some(ending) = self.endings.recv() => self.end(ending),
                records = records => self.news.extend(traces(records)),
            }
        }
    }

    fn end(&mut self, Ending { reason, console }: Ending) {
        if let Ok(running) = self.sandbox.running() {
            self.news.extend(traces(running.gateway.settle().0));
        }
        self.news.push_back(FromVmm::Ended { reason, console });
        let control = self.sandbox.control.clone();
        spawn_local(async move { control.call(|machine| machine.pause()).await });
    }
}

/// Reads from one daemon, until it has gone.
async fn listen(
    socket: OwnedReadHalf,
    sandbox: Rc<Sandbox>,
    errands: UnboundedSender<Errand>,
    outbox: Outbox,
) {
    let mut receiver = Receiver::new(socket);
    loop {
        let errand = match receiver.receive::<Message>().await {
            Ok((Message(Ok(ToVmm::Order { id, order })), _, descriptors)) => {
                Errand::Order { id, order, descriptors, outbox: outbox.clone() }
            }
            Ok((Message(Ok(ToVmm::Answer { id, answer })), body, descriptors)) => {
                sandbox.asks.answer(id, (answer, body, descriptors));
                continue;
            }
            Ok((Message(Ok(ToVmm::Connect { port })), _, mut sockets)) => {
                match (sockets.pop(), sandbox.running()) {
                    (None, _) => continue,
                    (Some(socket), Err(_)) => Errand::Connect { port, socket },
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
        let _ = errands.send(errand);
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
