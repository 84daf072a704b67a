//! One boot of the emulated host, and the VMMs that its relay starts.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use caisson_jail::{JailLayer, Limits, ProcessUsage, one_line};
use caisson_tunnel::{Deadline, GREETING, Outgoing, Passed, Side, Stream, connect, join};
use tokio::io::AsyncReadExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::await_cause;
use super::export::Exporter;
use super::qemu::{Qemu, Watcher};
use crate::LaunchError;

/// A boot takes seconds. This ends one that hangs.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
/// The longest text that is taken from the relay.
const MAX_TEXT: usize = 32 << 10;

#[derive(Debug)]
pub(super) struct Machine {
    qemu: Qemu,
    control: Outgoing,
    layers_dir: PathBuf,
    pub layers: Vec<JailLayer>,
}

impl Machine {
    /// Waits until the machine that `qemu` runs has booted. If it does not, this ends it and says why.
    pub async fn connect(
        qemu: Qemu,
        port: UnixStream,
        layers_dir: PathBuf,
    ) -> Result<Self, String> {
        match tokio::time::timeout(BOOT_TIMEOUT, handshake(port, &qemu)).await {
            Ok(Ok((control, layers))) => return Ok(Self { qemu, control, layers_dir, layers }),
            Ok(Err(error)) => qemu.watcher().end(&error).await,
            Err(_) => qemu.watcher().kill(format!("no answer in {} s", BOOT_TIMEOUT.as_secs())),
        }
        Err(qemu.watcher().ended().await)
    }

    pub fn watcher(&self) -> Watcher {
        self.qemu.watcher()
    }

    pub fn spawn(
        &self,
        link: UnixStream,
        limits: Limits,
        deadline: Deadline,
    ) -> Result<Remote, LaunchError> {
        let machine = self.qemu.watcher();
        let Stream { outgoing, incoming } = self
            .control
            .open(&Passed::Vmm { limits, now: UNIX_EPOCH.elapsed().unwrap_or_default() })
            .map_err(LaunchError::Spawn)?;
        let stream =
            outgoing.open(&Passed::Socket { nonblocking: false }).map_err(LaunchError::Spawn)?;
        let exporter = Exporter::new(self.layers_dir.clone(), deadline);
        tokio::spawn(async move { join(link.into(), stream, &exporter).await });

        let (sender, ending) = watch::channel(None);
        let (orders, mut queue) = mpsc::unbounded_channel();
        let remote = Remote { orders, ending };
        tokio::spawn(async move {
            let mut report = std::pin::pin!(incoming.read_to_end(MAX_TEXT));
            let report = loop {
                tokio::select! {
                    report = &mut report => break report,
                    Some(order) = queue.recv() => match order {
                        Order::Measure(reply) => {
                            drop(reply.send(outgoing.open(&Passed::Socket { nonblocking: false })));
                        }
                        Order::Kill => {
                            drop((outgoing, queue));
                            break report.await;
                        }
                    },
                }
            };
            sender.send_replace(Some(match report.is_empty() {
                true => {
                    machine.end(&io::ErrorKind::UnexpectedEof.into()).await;
                    LaunchError::HostEnded(machine.ended().await).to_string()
                }
                false => one_line(&report),
            }));
        });
        Ok(remote)
    }
}

/// Waits for the relay, and starts the tunnel. The machine ends if the tunnel does.
async fn handshake(port: UnixStream, qemu: &Qemu) -> io::Result<(Outgoing, Vec<JailLayer>)> {
    port.set_nonblocking(true)?;
    let (mut input, output) = tokio::net::UnixStream::from_std(port)?.into_split();
    if input.read_u8().await? != GREETING {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "the relay did not greet"));
    }
    let (Stream { outgoing, incoming }, running) = connect(input, output, Side::Daemon);
    let machine = qemu.watcher();
    tokio::spawn(async move { machine.end(&running.await).await });
    Ok((outgoing, serde_json::from_slice(&incoming.read_to_end(MAX_TEXT).await)?))
}

/// A VMM process on the emulated host.
#[derive(Debug, Clone)]
pub(crate) struct Remote {
    orders: mpsc::UnboundedSender<Order>,
    ending: watch::Receiver<Option<String>>,
}

enum Order {
    /// Opens a stream, on which the relay says what the VMM has used.
    Measure(oneshot::Sender<io::Result<Stream>>),
    Kill,
}

impl Remote {
    pub fn kill(&self) {
        let _ = self.orders.send(Order::Kill);
    }

    pub async fn usage(&self) -> Option<ProcessUsage> {
        let (reply, stream) = oneshot::channel();
        self.orders.send(Order::Measure(reply)).ok()?;
        let Stream { incoming, .. } = stream.await.ok()?.ok()?;
        serde_json::from_slice(&incoming.read_to_end(MAX_TEXT).await).ok()?
    }

    pub async fn wait(&self) -> String {
        await_cause(&self.ending).await
    }
}
