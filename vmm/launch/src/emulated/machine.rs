//! One boot of the emulated host, and the VMMs that its relay starts.

use std::io;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caisson_jail::{JailLayer, Limits, one_line};
use caisson_tunnel::{Deadline, GREETING, Outgoing, Passed, Side, Stream, connect, join};
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, watch};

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
        let Stream { outgoing, incoming } =
            self.control.open(&Passed::Vmm(limits)).map_err(LaunchError::Spawn)?;
        let stream =
            outgoing.open(&Passed::Socket { nonblocking: false }).map_err(LaunchError::Spawn)?;
        let exporter = Exporter::new(self.layers_dir.clone(), deadline);
        tokio::spawn(async move { join(link.into(), stream, &exporter).await });

        let (sender, ending) = watch::channel(None);
        let remote = Remote { kill_requested: Arc::default(), ending };
        let kill_requested = remote.kill_requested.clone();
        tokio::spawn(async move {
            let mut report = std::pin::pin!(incoming.read_to_end(MAX_TEXT));
            let report = tokio::select! {
                report = &mut report => report,
                () = kill_requested.notified() => {
                    drop(outgoing);
                    report.await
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
    kill_requested: Arc<Notify>,
    ending: watch::Receiver<Option<String>>,
}

impl Remote {
    pub fn kill(&self) {
        self.kill_requested.notify_one();
    }

    pub async fn wait(&self) -> String {
        await_cause(&self.ending).await
    }
}
