//! Accepts the daemon's vsock connections and gives each a thread.
//!
//! A few threads wait ready, and the one that accepts a connection serves it, so that a restored
//! guest answers without first making a thread or waking a second one.

use std::cell::RefCell;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::thread;

use caisson_agent_protocol::{Failure, PORT, Reply};
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};
use rustix::net::{AddressFamily, SocketFlags, SocketType};

use crate::fault::{self, About, Result};
use crate::link::{Link, Socket};
use crate::{Guest, session};

/// How many threads are kept waiting.
const READY_THREADS: u64 = 4;
const BACKLOG: i32 = 1024;
/// Wakes one thread for one connection.
const ONCE: EventFlags = EventFlags::IN.union(EventFlags::ONESHOT);

thread_local! {
    static SERVING: RefCell<Option<Arc<Socket>>> = const { RefCell::new(None) };
}

struct Server {
    guest: &'static Guest,
    listener: OwnedFd,
    epoll: OwnedFd,
    waiting: AtomicU64,
    connections: AtomicU64,
}

/// Starts to serve, on other threads.
pub fn start(guest: &'static Guest) -> Result {
    contain_panics();
    let (listener, epoll) = (listen()?, epoll::create(CreateFlags::CLOEXEC)?);
    epoll::add(&epoll, &listener, EventData::new_u64(0), ONCE)?;
    let server = Server { guest, listener, epoll, waiting: 0.into(), connections: 0.into() };
    let server: &Server = Box::leak(Box::new(server));
    (0..READY_THREADS).try_for_each(|_| server.add_thread())
}

/// A panic aborts once its hook returns, and that would end the guest. So a thread that panics
/// in a request closes its connection and never wakes again.
fn contain_panics() {
    std::panic::set_hook(Box::new(|panic| {
        fault::log(panic);
        if let Some(socket) = SERVING.take() {
            let _ = socket.shutdown(Shutdown::Both);
            loop {
                thread::park();
            }
        }
    }));
}

#[allow(clippy::cast_possible_truncation, clippy::cast_sign_loss, reason = "small constants")]
fn listen() -> Result<OwnedFd> {
    let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
    let socket = rustix::net::socket_with(AddressFamily::VSOCK, SocketType::STREAM, flags, None)?;
    let address = libc::sockaddr_vm {
        svm_family: libc::AF_VSOCK as u16,
        svm_reserved1: 0,
        svm_port: PORT,
        svm_cid: libc::VMADDR_CID_ANY,
        svm_zero: [0; 4],
    };
    let size = size_of_val(&address) as u32;
    // SAFETY: the pointer and the size describe `address`, which outlives the call.
    if unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size) } != 0 {
        return Err(io::Error::last_os_error().into());
    }
    rustix::net::listen(&socket, BACKLOG)?;
    Ok(socket)
}

impl Server {
    fn add_thread(&'static self) -> Result {
        self.waiting.fetch_add(1, SeqCst);
        let spawned = thread::Builder::new().spawn(|| self.work());
        if spawned.is_err() {
            self.waiting.fetch_sub(1, SeqCst);
        }
        spawned.map(drop).about("cannot make a thread")
    }

    fn work(&'static self) {
        let one_more = |waiting| (waiting < READY_THREADS).then_some(waiting + 1);
        loop {
            let Some(socket) = self.accept() else { continue };
            if self.waiting.fetch_sub(1, SeqCst) == 1 {
                fault::log_failure(self.add_thread());
            }
            self.serve(Arc::new(socket));
            if self.waiting.fetch_update(SeqCst, SeqCst, one_more).is_err() {
                return;
            }
        }
    }

    fn accept(&self) -> Option<Socket> {
        let mut events = [Event { flags: ONCE, data: EventData::new_u64(0) }];
        epoll::wait(&self.epoll, &mut events, None).ok()?;
        let accepted = rustix::net::accept_with(&self.listener, SocketFlags::CLOEXEC);
        let _ = epoll::modify(&self.epoll, &self.listener, EventData::new_u64(0), ONCE);
        // The kernel has no vsock loopback, so the peer can only be the host.
        accepted.ok().map(Socket::from)
    }

    fn serve(&self, socket: Arc<Socket>) {
        SERVING.set(Some(socket.clone()));
        let (link, limit) = (Link::new(socket), self.guest.limits.connections);
        if self.connections.fetch_add(1, SeqCst) < limit {
            session::serve(self.guest, link);
        } else {
            let message = format!("the guest already serves {limit} requests; wait for one to end");
            let _ = link.send(&Reply::Failed { kind: Failure::Exhausted, message });
        }
        self.connections.fetch_sub(1, SeqCst);
        SERVING.take();
    }
}
