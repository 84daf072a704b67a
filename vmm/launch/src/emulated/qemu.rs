//! Runs QEMU in its jail. Everything that it is given is a nameless file, and the kernel kills it
//! when this process ends, so that even SIGKILL leaves nothing behind.

use std::io::{self, PipeReader, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use caisson_jail::{Emulator, EmulatorJail, one_line};
use rustix::process::{self, Signal};
use tokio::sync::watch;

use super::clock::Reading;
use super::setup::{self, DISK_FD, INITRAMFS_FD, KERNEL_FD, PORT_FD};
use super::{await_cause, disk};
use crate::Programs;

/// How much of the end of QEMU's messages and of the machine's console is kept, to explain a death.
const MAX_OUTPUT: usize = 2048;
/// How long a QEMU that has closed the tunnel may take to exit and say why.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// The running machine. Dropping this kills it.
#[derive(Debug)]
pub(super) struct Qemu(Watcher);

/// Can end the machine and learn of its end, and does not keep it alive.
#[derive(Debug, Clone)]
pub(super) struct Watcher {
    pidfd: Arc<OwnedFd>,
    killed_for: Arc<OnceLock<String>>,
    tunnel_failed: Arc<AtomicBool>,
    cause: watch::Receiver<Option<String>>,
}

impl Qemu {
    /// Starts the machine, and returns this end of its virtio-serial port. This blocks briefly.
    pub fn start(
        jail: Arc<EmulatorJail>,
        programs: Programs,
        layers_dir: &Path,
    ) -> io::Result<(Self, UnixStream)> {
        let reading = Reading::now();
        let [kernel, initramfs] = setup::boot_files(programs)?;
        disk::erase(jail.disk())?;
        let arguments = setup::arguments(layers_dir, reading.khz_since());
        let (port, far_end) = UnixStream::pair()?;
        let (output, writer) = io::pipe()?;
        let start = move || {
            let null = std::fs::File::open("/dev/null")?;
            let descriptors = [
                (0, null.as_fd()),
                (1, writer.as_fd()),
                (2, writer.as_fd()),
                (PORT_FD, far_end.as_fd()),
                (KERNEL_FD, kernel.as_fd()),
                (INITRAMFS_FD, initramfs.as_fd()),
                (DISK_FD, jail.disk().as_fd()),
            ];
            jail.start(&arguments, &descriptors)
        };

        let (started, pidfd) = mpsc::channel();
        let (ended, cause) = watch::channel(None);
        let killed_for = Arc::new(OnceLock::new());
        let reason = killed_for.clone();
        // The kernel ties a child's life to the thread that made it, so that one must stay.
        std::thread::Builder::new().name("caisson-qemu".into()).spawn(move || {
            let spawned = start();
            // Its copies of the pipe and the socket would hide QEMU's end.
            drop(start);
            match spawned {
                Err(error) => drop(started.send(Err(error))),
                Ok(child) => {
                    if started.send(child.pidfd()).is_ok() {
                        ended.send_replace(Some(supervise(child, output, &reason)));
                    }
                }
            }
        })?;
        let pidfd = Arc::new(pidfd.recv().map_err(io::Error::other)??);
        Ok((Self(Watcher { pidfd, killed_for, tunnel_failed: Arc::default(), cause }), port))
    }

    pub fn watcher(&self) -> Watcher {
        self.0.clone()
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.0.kill("its owner is gone".into());
    }
}

impl Watcher {
    pub fn kill(&self, reason: String) {
        let _ = self.killed_for.set(reason);
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Ends the machine because its tunnel failed. If that was QEMU's doing, its own words are best.
    pub async fn end(&self, error: &io::Error) {
        self.tunnel_failed.store(true, Ordering::Relaxed);
        if error.kind() == io::ErrorKind::InvalidData
            || tokio::time::timeout(EXIT_TIMEOUT, self.ended()).await.is_err()
        {
            self.kill(error.to_string());
        }
    }

    /// Whether the machine has ended, or is about to.
    pub fn is_ending(&self) -> bool {
        self.tunnel_failed.load(Ordering::Relaxed) || self.cause.borrow().is_some()
    }

    /// Waits until the machine has ended, and says why.
    pub async fn ended(&self) -> String {
        await_cause(&self.cause).await
    }
}

/// Waits for QEMU to end, and describes that.
fn supervise(child: Emulator, mut output: PipeReader, killed_for: &OnceLock<String>) -> String {
    let (mut tail, mut chunk) = (Vec::new(), [0; MAX_OUTPUT]);
    loop {
        match output.read(&mut chunk) {
            Ok(length @ 1..) => tail.extend_from_slice(&chunk[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => break,
        }
        tail.drain(..tail.len().saturating_sub(MAX_OUTPUT));
    }
    let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
    let how = killed_for.get().cloned().unwrap_or_else(|| format!("QEMU ended with {status}"));
    match one_line(&tail) {
        words if words.is_empty() => how,
        words => format!("{how}, after saying: {words}"),
    }
}
