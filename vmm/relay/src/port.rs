//! The virtio-serial port that leads to the daemon.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use caisson_tunnel::{GREETING, register};
use rustix::io::{read, write};
use tokio::io::unix::AsyncFd;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub(crate) struct Port(AsyncFd<OwnedFd>);

impl Port {
    /// Blocks until the port is connected. The daemon bounds how long that may take.
    pub fn open() -> io::Result<Self> {
        // The driver adds the port some time after it has found the device.
        let path = loop {
            let mut devices = fs::read_dir("/dev")?.flatten();
            match devices.find(|entry| entry.file_name().as_encoded_bytes().starts_with(b"vport")) {
                Some(entry) => break entry.path(),
                None => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        let mut file = File::options().read(true).write(true).open(path)?;
        // Until it is connected a port reads as closed, but a write waits.
        file.write_all(&[GREETING])?;
        rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::NONBLOCK)?;
        Ok(Self(register(file.into())?))
    }
}

impl AsyncRead for &Port {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        loop {
            let mut guard = ready!(self.0.poll_read_ready(context))?;
            if let Ok(result) = guard.try_io(|port| Ok(read(port, buffer.initialize_unfilled())?)) {
                return Poll::Ready(result.map(|length| buffer.advance(length)));
            }
        }
    }
}

impl AsyncWrite for &Port {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        loop {
            let mut guard = ready!(self.0.poll_write_ready(context))?;
            if let Ok(written) = guard.try_io(|port| Ok(write(port, bytes)?)) {
                return Poll::Ready(written);
            }
        }
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
