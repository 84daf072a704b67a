//! A socket whose futures the calling thread runs by itself.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, SocketAddr, TcpStream, ToSocketAddrs};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, sockopt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Keeps a NAT or a load balancer from forgetting an idle connection.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// Its reads and writes make progress only within [`Socket::run`].
#[derive(Clone)]
pub struct Socket(Arc<Shared>);

struct Shared {
    descriptor: OwnedFd,
    is_full: AtomicBool,
}

struct Woken(AtomicBool);

impl Socket {
    pub fn unix(path: &str) -> io::Result<Self> {
        Self::new(UnixStream::connect(path)?.into())
    }

    pub fn tcp(host: &str, port: u16, deadline: Instant) -> io::Result<Self> {
        let addresses = resolve(host, port, deadline)?;
        let mut outcome = Err(io::Error::other("the name has no address"));
        for (tried, address) in addresses.iter().enumerate() {
            // An address that stays silent must leave time for the others.
            let share = u32::try_from(addresses.len() - tried).unwrap_or(u32::MAX);
            outcome = TcpStream::connect_timeout(address, time_left(deadline)? / share);
            if outcome.is_ok() {
                break;
            }
        }
        let stream = outcome?;
        stream.set_nodelay(true)?;
        sockopt::set_socket_keepalive(&stream, true)?;
        sockopt::set_tcp_keepidle(&stream, KEEPALIVE)?;
        Self::new(stream.into())
    }

    fn new(descriptor: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&descriptor, true)?;
        Ok(Self(Arc::new(Shared { descriptor, is_full: false.into() })))
    }

    /// Runs a future that waits for nothing but this socket.
    pub fn run<T>(&self, deadline: Instant, future: impl Future<Output = T>) -> io::Result<T> {
        let (mut future, woken) = (pin!(future), Arc::new(Woken(false.into())));
        let waker = Waker::from(woken.clone());
        loop {
            if let Poll::Ready(value) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
                return Ok(value);
            }
            if !woken.0.swap(false, Relaxed) {
                self.wait(time_left(deadline)?)?;
            }
        }
    }

    fn wait(&self, timeout: Duration) -> io::Result<()> {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, self.0.is_full.swap(false, Relaxed));
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match poll(&mut [PollFd::new(&self.0.descriptor, events)], Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    deadline.checked_duration_since(Instant::now()).ok_or_else(|| ErrorKind::TimedOut.into())
}

fn resolve(host: &str, port: u16, deadline: Instant) -> io::Result<Vec<SocketAddr>> {
    if let Ok(ip) = host.parse::<IpAddr>() {
        return Ok(vec![(ip, port).into()]);
    }
    // The system's resolver takes no time-out.
    let ((done, found), name) = (mpsc::channel(), (host.to_owned(), port));
    std::thread::Builder::new().spawn(move || drop(done.send(name.to_socket_addrs())))?;
    Ok(found.recv_timeout(time_left(deadline)?).map_err(|_| ErrorKind::TimedOut)??.collect())
}

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        match rustix::io::read(&self.0.descriptor, buffer.initialize_unfilled()) {
            Err(Errno::AGAIN) => Poll::Pending,
            read => Poll::Ready(read.map(|length| buffer.advance(length)).map_err(Into::into)),
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        _: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        match rustix::net::send(&self.0.descriptor, bytes, SendFlags::NOSIGNAL) {
            Err(Errno::AGAIN) => {
                self.0.is_full.store(true, Relaxed);
                Poll::Pending
            }
            sent => Poll::Ready(sent.map_err(Into::into)),
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
