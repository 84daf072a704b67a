//! VMMs inside one machine that QEMU emulates, where the relay starts them. When that machine ends,
//! another is started.
//!
//! It runs hostile guests, so what it says is bounded and is believed no more than a VMM.

mod clock;
mod disk;
mod export;
mod machine;
mod qemu;
mod setup;

use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use caisson_jail::{EmulatorJail, JailLayer, Limits};
use caisson_tunnel::Deadline;
pub use export::mark_upstream;
pub(crate) use machine::Remote;
pub use setup::find_qemu;
use tokio::sync::watch;

use self::machine::Machine;
use self::qemu::{Qemu, Watcher};
use crate::{LaunchError, Programs, run_blocking};

/// The pause after a machine fails to start. It doubles each time, up to the second value.
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(60));

/// How the emulated host is.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EmulatedStatus {
    /// It has booted, and can start VMMs.
    pub running: bool,
    /// How many machines have booted in the place of one that ended.
    pub restarts: u64,
}

#[derive(Debug)]
pub(crate) struct Emulated {
    state: watch::Receiver<State>,
    /// Setting this ends the machine for good, and so does dropping it.
    stop: watch::Sender<()>,
    jail: Arc<EmulatorJail>,
    layers: Vec<JailLayer>,
}

#[derive(Debug)]
struct State {
    phase: Phase,
    restarts: u64,
}

#[derive(Debug)]
enum Phase {
    Booting,
    Running(Machine),
    /// The last attempt failed for this cause, and the next has not begun.
    Failed(String),
}

impl Emulated {
    pub async fn start(programs: Programs, layers_dir: &Path) -> Result<Self, LaunchError> {
        let executable = find_qemu()?;
        let layers_dir = layers_dir
            .canonicalize()
            .map_err(|source| LaunchError::Scratch { folder: layers_dir.into(), source })?;
        let folder = layers_dir.clone();
        let jail = run_blocking(move || setup::jail(executable, &folder)).await;
        let jail = Arc::new(jail.map_err(|error| LaunchError::HostDidNotStart(error.to_string()))?);

        let mut supervisor = Supervisor { jail: jail.clone(), programs, layers_dir, latest: None };
        let machine = supervisor.boot().await.map_err(LaunchError::HostDidNotStart)?;
        let layers = machine.layers.clone();
        let (report, state) = watch::channel(State { phase: Phase::Running(machine), restarts: 0 });
        let (stop, stopped) = watch::channel(());
        tokio::spawn(supervisor.run(report, stopped));
        Ok(Self { state, stop, jail, layers })
    }

    pub fn layers(&self) -> &[JailLayer] {
        &self.layers
    }

    pub fn qemu_layers(&self) -> &[JailLayer] {
        self.jail.layers()
    }

    pub fn status(&self) -> EmulatedStatus {
        let state = self.state.borrow();
        EmulatedStatus { running: state.machine().is_some(), restarts: state.restarts }
    }

    pub async fn spawn(
        &self,
        link: UnixStream,
        limits: Limits,
        deadline: Deadline,
    ) -> Result<Remote, LaunchError> {
        let mut state = self.state.clone();
        loop {
            {
                let state = state.borrow_and_update();
                if let Some(machine) = state.machine() {
                    return machine.spawn(link, limits, deadline);
                } else if let Phase::Failed(cause) = &state.phase {
                    return Err(LaunchError::HostDidNotStart(cause.clone()));
                }
            }
            state.changed().await.map_err(|_| LaunchError::HostEnded("it was shut down".into()))?;
        }
    }

    pub async fn shutdown(&self) {
        self.stop.send_replace(());
        self.stop.closed().await;
    }
}

impl State {
    fn machine(&self) -> Option<&Machine> {
        match &self.phase {
            Phase::Running(machine) if !machine.watcher().is_ending() => Some(machine),
            _ => None,
        }
    }
}

/// Boots one machine after another, each in the same jail.
struct Supervisor {
    jail: Arc<EmulatorJail>,
    programs: Programs,
    layers_dir: PathBuf,
    latest: Option<Watcher>,
}

impl Supervisor {
    async fn run(mut self, report: watch::Sender<State>, mut stopped: watch::Receiver<()>) {
        tokio::select! {
            biased;
            _ = stopped.changed() => {}
            () = self.replace_each_that_ends(&report) => {}
        }
        if let Some(machine) = self.latest {
            machine.kill("it was shut down".into());
            machine.ended().await;
        }
    }

    async fn replace_each_that_ends(&mut self, report: &watch::Sender<State>) {
        while let Some(machine) = &self.latest {
            let cause = machine.ended().await;
            tracing::warn!("the emulated host has ended ({cause}); starting another");
            let mut pause = RETRY_PAUSES.0;
            let machine = loop {
                report.send_modify(|state| state.phase = Phase::Booting);
                match self.boot().await {
                    Ok(machine) => break machine,
                    Err(cause) => {
                        tracing::warn!("the emulated host did not start ({cause}); trying again");
                        report.send_modify(|state| state.phase = Phase::Failed(cause));
                    }
                }
                tokio::time::sleep(pause).await;
                pause = (pause * 2).min(RETRY_PAUSES.1);
            };
            report.send_modify(|state| {
                *state = State { phase: Phase::Running(machine), restarts: state.restarts + 1 };
            });
        }
    }

    async fn boot(&mut self) -> Result<Machine, String> {
        let (jail, programs, folder) = (self.jail.clone(), self.programs, self.layers_dir.clone());
        let started = run_blocking(move || Qemu::start(jail, programs, &folder)).await;
        let (qemu, port) = started.map_err(|error| error.to_string())?;
        self.latest = Some(qemu.watcher());
        Machine::connect(qemu, port, self.layers_dir.clone()).await
    }
}

/// Waits for the cause of an end.
async fn await_cause(cause: &watch::Receiver<Option<String>>) -> String {
    let mut cause = cause.clone();
    let found = cause.wait_for(Option::is_some).await.ok().and_then(|found| found.clone());
    found.unwrap_or_else(|| "the runtime that watched it has stopped".into())
}
