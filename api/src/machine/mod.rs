//! One VMM process and its guest, from the daemon's side. Neither is trusted.

mod agent;
mod damage;
mod link;
mod processor;
mod save;

use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use agent::ByteStream;
pub(crate) use agent::Session;
use caisson_launch::{Process, Spawn};
use caisson_vmm_protocol::{Order, Outcome};
use damage::InUse;
pub(crate) use link::{Link, Response};
use parking_lot::Mutex;
pub(crate) use processor::describe_processor;
pub(crate) use save::{Flush, Saved, Saving};

use crate::engine::{Engine, Room};
use crate::error::{Code, Error, Result};
use crate::id;
use crate::model::Size;
use crate::store::records::{Running, Stack};

/// How long a VMM that has failed gets to hand over its console.
const LAST_WORDS: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) struct Machine {
    pub link: Link,
    /// What a later daemon needs to adopt it.
    pub running: Running,
    size: Size,
    process: Process,
    socket: PathBuf,
    /// How long the VMM or the agent may leave a request unanswered.
    patience: Duration,
    /// An idle connection to the agent, which saves the next request a round trip.
    spare: Mutex<Option<Session>>,
    room: Mutex<Option<Room>>,
    in_use: Mutex<InUse>,
    /// It is paused, and has not run since its disk was flushed.
    flushed: AtomicBool,
}

impl Machine {
    /// Restores `stack`, whose commands stay frozen, or boots it if it has no memory.
    pub async fn start(engine: &Engine, size: Size, stack: &Stack) -> Result<Arc<Self>> {
        let room = engine.admission.room(size.memory_mib)?;
        let launcher = engine.launcher().await?;
        let turn = engine.admission.turn().await?;
        let files = engine.layers.open(stack).await?;
        let mut in_use = InUse::new(engine, stack, &files)?;
        let mut files: Vec<_> = files.into_iter().map(OwnedFd::from).collect();
        if stack.memory.is_empty() {
            files.extend(engine.boot_files().await?);
        }

        let id = id::new("vmm")?;
        let adoptable = engine.folder.is_daemon() && launcher.emulated().is_none();
        let listener = adoptable.then(|| UnixListener::bind(engine.folder.socket_address(&id)));
        let limits = &engine.config.limits;
        let spawn = Spawn {
            scratch_dir: engine.folder.run(),
            listener: listener.transpose()?,
            memory_mib: size.memory_mib,
            disk_mib: size.disk_mib,
            vcpus: size.vcpus,
            cpu_percent: limits.cpu_percent,
        };
        let (socket, process) = launcher.spawn(spawn).await.map_err(|error| {
            let _ = std::fs::remove_file(engine.folder.socket(&id));
            Error::new(Code::Unavailable, error)
        })?;
        let running = Running { id, process: process.identity(), mapped: stack.clone() };
        let link = Link::open(socket, std::sync::Weak::new())?;
        let machine = Self::assemble(engine, link, running, size, process, room);

        let bytes = |mib: Option<u64>| mib.map(|mib| mib.saturating_mul(1 << 20));
        let start = Order::Start {
            machine: caisson_vmm_protocol::Machine {
                vcpus: size.vcpus,
                memory_mib: size.memory_mib,
                disk_mib: size.disk_mib,
                disk_bytes_per_second: bytes(limits.disk_mib_per_second),
                network_bytes_per_second: bytes(limits.network_mib_per_second),
                cpu_model: engine.config.cpu_model,
                disk_lease_bytes: None,
            },
            disk_layers: stack.disk.len(),
            memory_layers: stack.memory.len(),
        };
        let outcome = machine.link.order(start, files);
        if !stack.memory.is_empty() {
            machine.connect_ahead();
        }
        let outcome = machine.in_time(outcome).await;
        drop(turn);
        if let Ok(Outcome::Started { in_use: used }) = &outcome {
            in_use.narrow(used);
        }
        *machine.in_use.lock() = in_use;
        let mut started = outcome.map(drop).map_err(|error| match error.code() {
            Code::Incompatible if stack.memory.is_empty() => processor::lacks_model(&error),
            Code::Incompatible => processor::cannot_restore(&error),
            _ => error,
        });
        if started.is_ok() && stack.memory.is_empty() {
            started = machine.await_agent().await;
        }
        if started.is_err() {
            machine.kill().await;
        }
        started.map(|()| machine)
    }

    /// Takes over a VMM that an earlier daemon started, if it still runs.
    pub fn adopt(
        engine: &Engine,
        running: &Running,
        size: Size,
        warden: std::sync::Weak<crate::sandbox::Cell>,
    ) -> Option<Arc<Self>> {
        let process = Process::adopt(running.process.as_ref()?)?;
        let socket = UnixStream::connect(engine.folder.socket_address(&running.id)).ok()?;
        let link = Link::open(socket, warden).ok()?;
        let room = engine.admission.room_taken(size.memory_mib);
        let machine = Self::assemble(engine, link, running.clone(), size, process, room);
        *machine.in_use.lock() = InUse::adopt(engine, &running.mapped);
        Some(machine)
    }

    /// Ends a VMM that an earlier daemon started and no record names.
    pub async fn dismiss(engine: &Engine, id: &str) {
        let socket = UnixStream::connect(engine.folder.socket_address(id));
        if let Ok(link) = socket.and_then(|socket| Link::open(socket, std::sync::Weak::new())) {
            let _ = tokio::time::timeout(engine.patience(), link.order(Order::Exit, vec![])).await;
        }
        let _ = std::fs::remove_file(engine.folder.socket(id));
    }

    fn assemble(
        engine: &Engine,
        link: Link,
        running: Running,
        size: Size,
        process: Process,
        room: Room,
    ) -> Arc<Self> {
        Arc::new(Self {
            link,
            socket: engine.folder.socket(&running.id),
            running,
            size,
            process,
            patience: engine.patience(),
            spare: Mutex::new(None),
            room: Mutex::new(Some(room)),
            in_use: Mutex::default(),
            flushed: AtomicBool::new(false),
        })
    }

    /// Gives an order. A VMM that does not answer in time is ended.
    pub async fn order(&self, order: Order) -> Result<Outcome> {
        self.order_with(order, Vec::new()).await
    }

    pub async fn order_with(&self, order: Order, descriptors: Vec<OwnedFd>) -> Result<Outcome> {
        if matches!(order, Order::Resume) {
            self.flushed.store(false, Ordering::Relaxed);
        }
        self.in_time(self.link.order(order, descriptors)).await
    }

    /// Waits for an answer that the VMM owes.
    pub async fn in_time(&self, answer: impl Future<Output = Result<Outcome>>) -> Result<Outcome> {
        match tokio::time::timeout(self.patience, answer).await {
            Ok(Err(_)) if self.link.is_closed() => Err(self.failure().await),
            Ok(outcome) => outcome,
            Err(_) => Err(self.condemn("its VMM stopped answering").await),
        }
    }

    /// Ends a machine that cannot be relied on any more, and says why, with its console.
    pub async fn condemn(&self, reason: &str) -> Error {
        let console = self.link.order(Order::Console, Vec::new());
        let console = match tokio::time::timeout(LAST_WORDS, console).await {
            Ok(Ok(Outcome::Console(console))) => console,
            _ => String::new(),
        };
        self.link.close(reason, &console);
        self.kill().await;
        self.failure().await
    }

    /// Waits until the machine has stopped, and says why it did.
    pub async fn failure(&self) -> Error {
        let why = match self.link.closed().await {
            Some(why) => why,
            None => match tokio::time::timeout(LAST_WORDS, self.process.wait()).await {
                Ok(how) => format!("its VMM ended: {how}"),
                Err(_) => "its VMM closed the link".into(),
            },
        };
        Error::new(Code::SandboxFailed, format!("the sandbox failed: {why}"))
    }

    /// Ends the process and returns what it held.
    pub async fn kill(&self) {
        self.link.close("it was stopped", "");
        self.process.kill().await;
        self.spare.lock().take();
        self.room.lock().take();
        *self.in_use.lock() = InUse::default();
        match std::fs::remove_file(&self.socket) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                tracing::warn!(%error, "cannot remove a VMM's socket");
            }
            _ => {}
        }
    }
}
