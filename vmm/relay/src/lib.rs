//! PID 1 of the emulated host. It starts jailed VMMs for the daemon outside, and gives them the
//! sockets and files that the daemon passes. It trusts the daemon, and ends with the tunnel.

#![forbid(unsafe_code)]

mod boot;
mod import;
mod port;

use std::fs::File;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use caisson_jail::{Descriptors, Jail, Jailed, Limits};
use caisson_tunnel::{Incoming, Item, Passed, Side, Stream, VMM_PATH, connect, join};
use rustix::system::{RebootCommand, reboot};

use crate::import::Importer;
use crate::port::Port;

/// Runs the machine, and stops it when the daemon is gone or something fails.
pub fn run() {
    if !rustix::process::getpid().is_init() {
        eprintln!("caisson-relay runs only as the first process of the emulated host");
        std::process::exit(2);
    }
    if let Err(error) = boot_and_serve() {
        eprintln!("relay: {error}");
    }
    // QEMU is told to exit in place of restarting.
    let _ = reboot(RebootCommand::Restart);
}

fn boot_and_serve() -> io::Result<()> {
    let vmm = std::fs::read(VMM_PATH)?;
    boot::prepare()?;
    let jail = Jail::new(&vmm)?;
    drop(vmm);
    let kvm = File::options().read(true).write(true).open("/dev/kvm");
    let kvm = kvm.map_err(|error| io::Error::other(format!("/dev/kvm: {error}")))?;
    let host = Arc::new(Host { jail, kvm, importer: Importer::default() });

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let port = Port::open()?;
        let (control, running) = connect(&port, &port, Side::Relay);
        tokio::select! {
            error = running => Err(error),
            result = host.serve(control) => result,
        }
    })
}

struct Host {
    jail: Jail,
    kvm: File,
    importer: Importer,
}

impl Host {
    async fn serve(self: Arc<Self>, control: Stream) -> io::Result<()> {
        let Stream { outgoing, mut incoming } = control;
        outgoing.send(&serde_json::to_vec(self.jail.layers())?).await?;
        drop(outgoing);
        while let Some(Item::Opened(Passed::Vmm { limits, now }, stream)) = incoming.next().await {
            boot::advance_clock(now);
            let host = self.clone();
            tokio::spawn(async move {
                let Stream { outgoing, incoming } = stream;
                let report = host.supervise(limits, incoming).await;
                let report = report.unwrap_or_else(|error| format!("cannot run a VMM: {error}"));
                outgoing.send(report.as_bytes()).await
            });
        }
        Ok(())
    }

    /// Runs one VMM, and says how it ended.
    async fn supervise(
        self: Arc<Self>,
        limits: Limits,
        mut orders: Incoming,
    ) -> io::Result<String> {
        let Some(Item::Opened(_, stream)) = orders.next().await else {
            return Err(io::Error::other("it was given no link"));
        };
        let (link, far_end) = UnixStream::pair()?;
        let host = self.clone();
        // Started first, so that layers are opened while the jail is built.
        let mut joined =
            tokio::spawn(async move { join(link.into(), stream, &host.importer).await });
        let vmm = tokio::task::spawn_blocking(move || self.start(far_end, limits)).await??;

        let fault = tokio::select! {
            ending = vmm.wait() => return Ok(ending.to_string()),
            () = report_usage(&vmm, orders) => None,
            Ok(Err(error)) = &mut joined => Some(error),
        };
        vmm.kill();
        let ending = vmm.wait().await;
        fault.map_or(Ok(ending.to_string()), Err)
    }

    fn start(&self, link: UnixStream, limits: Limits) -> io::Result<Jailed> {
        let given = Descriptors {
            link: Some(link.into()),
            kvm: Some(self.kvm.try_clone()?.into()),
            scratch: Some(boot::scratch_file()?.into()),
            listener: None,
        };
        self.jail.start(None, &given, limits)
    }
}

/// Answers each stream that the daemon opens with what the VMM has used, until the daemon wants its end.
async fn report_usage(vmm: &Jailed, mut orders: Incoming) {
    while let Some(Item::Opened(_, Stream { outgoing, .. })) = orders.next().await {
        let _ = outgoing.send(&serde_json::to_vec(&vmm.usage()).unwrap_or_default()).await;
    }
}
