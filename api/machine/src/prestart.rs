//! Starts and jails VMMs ahead of need, so that a create, a fork or a resume does not wait for that.
//!
//! Each VMM that is asked for is replaced by one with the same limits, so as many wait as were lately
//! needed at once. One that waits has no guest, no secret and no file, and ends with its daemon.

use std::collections::VecDeque;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use caisson_launch::{Deadline, Process};
use caisson_model::Size;
use caisson_vmm_protocol::{Order, ToVmm};
use futures_util::future::join_all;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout, timeout_at};

use crate::link::UNAWAITED_ORDER;
use crate::spawner::Spawner;

/// The most VMMs that wait.
const MAX_WAITING: usize = 32;
/// Replacing waits this long for each one that was asked for, so that it delays no first command.
const DELAY: Duration = Duration::from_millis(250);
/// It begins after this long, however many were.
const MAX_DELAY: Duration = Duration::from_secs(2);
/// When none has been asked for in this time, only the newest stays.
const UNUSED: Duration = Duration::from_secs(600);
const BACKLOG: i32 = 128;

#[derive(Debug)]
pub struct Prestarter {
    waiting: Arc<Mutex<VecDeque<Waiting>>>,
    /// The sizes that were asked for, and are not yet replaced. Closing it ends the task.
    owed: Mutex<Option<(mpsc::Sender<Size>, JoinHandle<()>)>>,
}

#[derive(Debug)]
struct Waiting {
    size: Size,
    link: UnixStream,
    process: Process,
    /// The VMM has it too. It gets its address with its guest, so no other daemon finds it before.
    listener: OwnedFd,
}

struct Starter {
    spawner: Spawner,
    waiting: Arc<Mutex<VecDeque<Waiting>>>,
}

impl Prestarter {
    /// `spawner` must start its VMMs on this host.
    pub fn new(spawner: Spawner) -> Self {
        let (waiting, (owe, owed)) = (Arc::<Mutex<_>>::default(), mpsc::channel(MAX_WAITING));
        let starter = Starter { spawner, waiting: waiting.clone() };
        Self { waiting, owed: Some((owe, tokio::spawn(starter.run(owed)))).into() }
    }

    /// A VMM for a machine of this size, if one waits. A later daemon can adopt it at `address`.
    pub fn take(&self, size: Size, address: &Path) -> io::Result<Option<(UnixStream, Process)>> {
        let _ = self.owed.lock().as_ref().map(|(owe, _)| owe.try_send(size));
        let mut waiting = self.waiting.lock();
        waiting.retain(Waiting::is_alive);
        let found = waiting.iter().position(|it| it.size == size).and_then(|at| waiting.remove(at));
        drop(waiting);
        let Some(Waiting { link, process, listener, .. }) = found else { return Ok(None) };
        rustix::net::bind(&listener, &SocketAddrUnix::new(address)?)?;
        rustix::net::listen(&listener, BACKLOG)?;
        Ok(Some((link, process)))
    }

    /// Ends those that wait, and starts no more.
    pub async fn close(&self) {
        let Some((owe, task)) = self.owed.lock().take() else { return };
        drop(owe);
        let _ = task.await;
    }
}

impl Waiting {
    fn is_alive(&self) -> bool {
        let mut link = [PollFd::new(&self.link, PollFlags::RDHUP)];
        poll(&mut link, Some(&Timespec::default())) == Ok(0)
    }
}

impl Starter {
    async fn run(self, mut owed: mpsc::Receiver<Size>) {
        loop {
            let mut sizes = match timeout(UNUSED, owed.recv()).await {
                Ok(Some(size)) => vec![size],
                Ok(None) => return self.keep_newest(0).await,
                Err(_) => {
                    self.keep_newest(1).await;
                    continue;
                }
            };
            let began = Instant::now();
            let mut delay = DELAY;
            while sizes.len() < MAX_WAITING
                && let Ok(Some(size)) = timeout_at(began + delay, owed.recv()).await
            {
                sizes.push(size);
                delay = MAX_DELAY.min(delay + DELAY);
            }
            for size in sizes.into_iter().take_while(|_| !owed.is_closed()) {
                self.keep_newest(MAX_WAITING - 1).await;
                match self.start(size).await {
                    Ok(started) => self.waiting.lock().push_back(started),
                    // The next caller starts its own, and is told why if that fails too.
                    Err(error) => tracing::debug!(%error, "cannot start a VMM ahead of need"),
                }
            }
        }
    }

    async fn start(&self, size: Size) -> io::Result<Waiting> {
        let (family, kind) = (AddressFamily::UNIX, SocketType::STREAM);
        let listener = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None)?;
        let spawn =
            self.spawner.spawn(size, Some(listener.try_clone()?.into()), Deadline::default());
        let (mut link, process) = spawn.await.map_err(io::Error::other)?;
        let order = Order::ReserveMemory { memory_mib: size.memory_mib };
        caisson_wire::write(&mut link, &ToVmm::Order { id: UNAWAITED_ORDER, order }, &[])?;
        Ok(Waiting { size, link, process, listener })
    }

    async fn keep_newest(&self, count: usize) {
        let surplus: Vec<_> = {
            let mut waiting = self.waiting.lock();
            let surplus = waiting.len().saturating_sub(count);
            waiting.drain(..surplus).collect()
        };
        join_all(surplus.iter().map(|it| it.process.kill())).await;
    }
}
