//! VMMs inside one machine that QEMU emulates, where the relay starts them.
//!
//! That machine runs hostile guests, so what it says is bounded and is believed no more than a VMM.

mod clock;
mod disk;
mod export;
mod qemu;

use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use caisson_jail::{JailLayer, Limits, one_line};
use caisson_tunnel::{GREETING, Outgoing, Passed, Side, Stream, connect, join};
pub use qemu::find_qemu;
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, watch};

use self::export::Exporter;
use self::qemu::Qemu;
use crate::{LaunchError, Programs, unblock};

/// A boot takes seconds. This ends one that hangs.
const BOOT_TIMEOUT: Duration = Duration::from_secs(180);
/// The longest text that is taken from the relay.
const MAX_TEXT: usize = 32 << 10;

#[derive(Debug)]
pub(crate) struct Emulated {
    qemu: Qemu,
    control: Outgoing,
    exporter: Arc<Exporter>,
    layers: Vec<JailLayer>,
}

impl Emulated {
    pub async fn start(programs: Programs, layers_dir: &Path) -> Result<Self, LaunchError> {
        let executable = find_qemu()?;
        let failed = |error: io::Error| LaunchError::HostDidNotStart(error.to_string());
        let layers_dir = layers_dir
            .canonicalize()
            .map_err(|source| LaunchError::Scratch { folder: layers_dir.into(), source })?;
        let exporter = Arc::new(Exporter::new(layers_dir.clone()));
        let start = move || Qemu::start(&executable, programs, &layers_dir);
        let (qemu, port) = unblock(start).await.map_err(failed)?;

        match tokio::time::timeout(BOOT_TIMEOUT, greet(port, &qemu)).await {
            Ok(Ok((control, layers))) => return Ok(Self { qemu, control, exporter, layers }),
            Ok(Err(error)) => qemu.watcher().end(&error).await,
            Err(_) => qemu.watcher().kill(format!("no answer in {} s", BOOT_TIMEOUT.as_secs())),
        }
        Err(LaunchError::HostDidNotStart(qemu.watcher().ended().await))
    }

    pub fn layers(&self) -> &[JailLayer] {
        &self.layers
    }

    pub fn spawn(&self, link: UnixStream, limits: Limits) -> Result<Remote, LaunchError> {
        let machine = self.qemu.watcher();
        if let Some(cause) = machine.cause() {
            return Err(LaunchError::HostEnded(cause));
        }
        let Stream { outgoing, incoming } =
            self.control.open(&Passed::Vmm(limits)).map_err(LaunchError::Spawn)?;
        let stream =
            outgoing.open(&Passed::Socket { nonblocking: false }).map_err(LaunchError::Spawn)?;
        let exporter = self.exporter.clone();
        tokio::spawn(async move { join(link.into(), stream, &*exporter).await });

        let (sender, ending) = watch::channel(None);
        let remote = Remote { doomed: Arc::default(), ending };
        let doomed = remote.doomed.clone();
        tokio::spawn(async move {
            let mut report = std::pin::pin!(incoming.read_to_end(MAX_TEXT));
            let report = tokio::select! {
                report = &mut report => report,
                () = doomed.notified() => {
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

    pub async fn shutdown(&self) {
        self.qemu.watcher().kill("it was shut down".into());
        self.qemu.watcher().ended().await;
    }
}

/// Waits for the relay, and starts the tunnel. The machine ends if the tunnel does.
async fn greet(port: UnixStream, qemu: &Qemu) -> io::Result<(Outgoing, Vec<JailLayer>)> {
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
    doomed: Arc<Notify>,
    ending: watch::Receiver<Option<String>>,
}

impl Remote {
    pub fn kill(&self) {
        self.doomed.notify_one();
    }

    pub async fn wait(&self) -> String {
        settled(&self.ending).await
    }
}

/// Waits for the cause of an end.
async fn settled(cause: &watch::Receiver<Option<String>>) -> String {
    let mut cause = cause.clone();
    let found = cause.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
    found.unwrap_or_else(|| "the runtime that watched it has stopped".into())
}
