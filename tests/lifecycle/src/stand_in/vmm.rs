//! One machine's state, which outlives a daemon, and what a test can do to it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use caisson_policy::Spend;
use caisson_vmm_protocol::{Answer, Ask, FromVmm};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;

use super::clock::Clock;
use super::disk::Disk;
use super::gateway::{ACCOUNT, Decision, Gateway};
use super::guest::Guest;
use super::volumes::Slot;

/// How long a VMM or an agent takes to read a message, so that other things can happen meanwhile.
pub const LATENCY: Duration = Duration::from_millis(1);

/// How the computer under the daemon behaves.
#[derive(Debug, Clone)]
pub struct Conditions {
    /// How long a machine takes to start.
    pub start: Duration,
    /// How long a snapshot takes.
    pub snapshot: Duration,
    /// The next guest that starts syncs, and never answers.
    pub next_guest_hangs: bool,
    /// All the memory that guests can have.
    pub memory_mib: u64,
}

impl Default for Conditions {
    fn default() -> Self {
        let (start, snapshot) = (Duration::from_millis(20), Duration::from_millis(20));
        Self { start, snapshot, next_guest_hangs: false, memory_mib: 65_536 }
    }
}

/// A stand-in for one VMM process.
#[derive(Debug)]
pub struct Vmm {
    state: watch::Sender<State>,
    pub(super) conditions: Arc<Mutex<Conditions>>,
    pub(super) exited: CancellationToken,
}

#[derive(Debug, Default)]
pub(super) struct State {
    /// The processor time that its process has used.
    pub cpu_ms: u64,
    pub power: Power,
    clock: Clock,
    pub deadline: Option<Duration>,
    pub memory_mib: u32,
    pub disk_mib: u32,
    pub disk: Disk,
    pub slots: Vec<Slot>,
    pub guest: Guest,
    pub gateway: Gateway,
    /// The sandbox as which its guest was set up.
    pub sandbox: Option<String>,
    pub hangs: bool,
    pub is_old: bool,
    pub mount_requests: usize,
    pub link: Option<mpsc::UnboundedSender<FromVmm>>,
    pub asks: HashMap<u64, oneshot::Sender<Answer>>,
    next_ask: u64,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Power {
    #[default]
    NotStarted,
    Running,
    Paused,
    Ended,
}

impl State {
    pub fn send(&self, message: FromVmm) {
        self.link.iter().zip([message]).for_each(|(link, message)| drop(link.send(message)));
    }

    pub fn report_end(&self) {
        let (reason, console) = ("the guest rebooted".into(), "reboot: Restarting system".into());
        self.send(FromVmm::Ended { reason, console });
    }

    pub fn flush(&mut self) {
        self.disk.write(&self.guest.files);
        self.guest.mounts.flush(&mut self.slots);
    }

    fn runs(&self) -> bool {
        self.power == Power::Running && self.deadline.is_none_or(|end| self.clock.now() < end)
    }

    pub fn answers(&self) -> bool {
        self.runs() && !self.hangs
    }
}

impl Vmm {
    pub(super) fn new(conditions: Arc<Mutex<Conditions>>, clock: Clock) -> Arc<Self> {
        let state = watch::Sender::new(State { clock, ..State::default() });
        Arc::new(Self { state, conditions, exited: Default::default() })
    }

    /// Whether its vCPUs run: it has started, is not paused or ended, and is within its deadline.
    pub fn is_running(&self) -> bool {
        !self.exited.is_cancelled() && self.read(State::runs)
    }

    /// The sandbox as which its guest was set up.
    pub fn sandbox(&self) -> Option<String> {
        self.read(|state| state.sandbox.clone())
    }

    /// Has its guest make a request, and says whether the gateway sent that.
    pub async fn request(&self, host: &str) -> bool {
        loop {
            if !self.is_running() {
                return false;
            }
            match self.change(|state| state.gateway.decide(host)) {
                Decision::Send(record) => {
                    self.read(|state| state.send(FromVmm::Trace(vec![*record])));
                    return true;
                }
                Decision::Refuse => return false,
                Decision::NeedsLease => {}
            }
            let need = Spend { requests: 1, bytes_out: 0 };
            match self.ask(Ask::Lease { account: ACCOUNT.into(), need }).await {
                Some(Answer::Leased(Spend { requests: requests @ 1.., .. })) => {
                    self.change(|state| state.gateway.leased_requests += requests);
                }
                _ => return false,
            }
        }
    }

    /// The secrets whose hosts its gateway masks for no other.
    pub fn shared_secrets(&self) -> Vec<String> {
        self.read(|state| state.gateway.config.shared.iter().cloned().collect())
    }

    /// The value that its gateway has for a secret.
    pub fn secret(&self, name: &str) -> Option<String> {
        self.read(|state| Some(state.gateway.config.secrets.get(name)?.as_ref()?.0.expose().into()))
    }

    /// Its guest syncs, and runs `reboot -f`.
    pub fn reboot(&self) {
        self.change(|state| {
            state.flush();
            state.power = Power::Ended;
            state.report_end();
        });
    }

    /// Its guest syncs, and never answers again.
    pub fn hang(&self) {
        self.change(|state| {
            state.flush();
            state.hangs = true;
        });
    }

    /// Its guest writes to this much memory.
    pub fn touch_memory(&self, mib: u64) {
        self.change(|state| state.guest.resident_mib += mib);
    }

    /// The process dies.
    pub fn kill(&self) {
        self.exited.cancel();
    }

    /// From now on it cannot read any policy but the empty one, like a VMM that lacks a field.
    pub fn make_old(&self) {
        self.change(|state| state.is_old = true);
    }

    /// From now on its memory is that of a machine from before volumes.
    pub fn remove_slots(&self) {
        self.change(|state| state.guest.lacks_slots = true);
    }

    /// How often its guest has been told to mount volumes.
    pub fn mount_requests(&self) -> usize {
        self.read(|state| state.mount_requests)
    }

    /// It no longer waits for its latest ask.
    pub fn withdraw(&self) {
        self.read(|state| state.send(FromVmm::Withdraw { id: state.next_ask }));
    }

    /// Asks its daemon, whatever its gateway would say.
    pub async fn ask(&self, ask: Ask) -> Option<Answer> {
        let (sender, answer) = oneshot::channel();
        self.change(|state| {
            state.next_ask += 1;
            state.asks.insert(state.next_ask, sender);
            state.send(FromVmm::Ask { id: state.next_ask, ask });
        });
        self.exited.run_until_cancelled(answer).await?.ok()
    }

    pub(super) fn read<T>(&self, look: impl FnOnce(&State) -> T) -> T {
        look(&self.state.borrow())
    }

    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut outcome = None;
        self.state.send_modify(|state| outcome = Some(change(state)));
        outcome.unwrap()
    }

    /// All tasks share one thread, so this still holds when the caller goes on.
    pub(super) async fn until(&self, holds: impl Fn(&State) -> bool) {
        self.state.subscribe().wait_for(holds).await.unwrap();
    }
}
