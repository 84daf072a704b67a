//! What a seed does: calls that overlap, with failures and restarts between them.

use std::sync::Arc;
use std::time::Duration;

use caisson_lifecycle_tests::DataDisk;
use caisson_model::{Code, SnapshotKind, Time};
use fastrand::Rng;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::calls::{Call, Client};
use super::state::Creation;

const FOR_EVER: u64 = 1_000_000;
pub const PLENTY_MIB: u64 = 4096;

/// A seed has only some kinds of failure, so that the others cannot excuse a wrong answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Failure {
    SlowSnapshots,
    Reboot,
    Hang,
    HangAtStart,
    KilledVmm,
    FullDisk,
    ShortOfMemory,
}

pub struct Script {
    pub random: Rng,
    failures: Vec<Failure>,
    disk: Arc<DataDisk>,
}

impl Script {
    pub fn new(seed: u64, disk: Arc<DataDisk>) -> Self {
        use Failure::*;
        let mut random = Rng::with_seed(seed);
        let all = [SlowSnapshots, Reboot, Hang, HangAtStart, KilledVmm, FullDisk, ShortOfMemory];
        let failures = all.into_iter().filter(|_| random.u8(..4) == 0).collect();
        Self { random, failures, disk }
    }

    /// Starts a call or causes a failure, and lets some time pass.
    pub async fn step(&mut self, client: &Client, calls: &mut JoinSet<()>) {
        let (sandboxes, snapshots) = {
            let model = client.model.borrow();
            (model.sandboxes.len(), model.snapshots.len())
        };
        // Most calls go to the newest few, and so meet each other.
        let sandbox = self.random.choice(sandboxes.saturating_sub(2)..sandboxes);
        let sandbox =
            if self.random.u8(..8) == 0 { self.random.choice(0..sandboxes) } else { sandbox };
        let (snapshot, client) = (self.random.choice(0..snapshots), client.clone());
        match (self.random.u8(..100), sandbox, snapshot) {
            (..6, ..) | (_, None, _) => {
                let creation = self.creation(&client, snapshot);
                calls.spawn_local(async move { client.create(creation).await });
            }
            (6..8, _, Some(snapshot)) => {
                calls.spawn_local(async move { client.delete_snapshot(snapshot).await });
            }
            (8..18, Some(sandbox), _) => self.fail(&client, sandbox),
            (_, Some(sandbox), _) => {
                let call = self.call(snapshot);
                calls.spawn_local(async move { _ = client.call(sandbox, call).await });
            }
        }
        let longest = match self.random.u8(..20) {
            _ if sandbox.is_none() => 100,
            ..10 => 10,
            10..17 => 100,
            17..19 => 3_000,
            _ => 25_000,
        };
        sleep(Duration::from_millis(self.random.u64(..longest))).await;
    }

    fn creation(&mut self, client: &Client, snapshot: Option<usize>) -> Creation {
        let (ttl_seconds, disk_only) = (self.ttl(), self.random.bool());
        let began = client.note(format!("create from {snapshot:?} for {ttl_seconds} s"));
        let expiry = Time::after_seconds(ttl_seconds);
        let creation = Creation { began, snapshot, disk_only, ttl_seconds, expiry };
        client.model.borrow_mut().unanswered.push(creation.clone());
        creation
    }

    fn call(&mut self, snapshot: Option<usize>) -> Call {
        let kind = if self.random.u8(..3) == 0 { SnapshotKind::Disk } else { SnapshotKind::Full };
        let snapshot_call = Call::Snapshot { kind, whole: self.random.u8(..6) == 0 };
        let weighted = [
            (3, Call::Info),
            (6, Call::Read),
            (8, Call::Write),
            (2, Call::Run),
            (3, Call::Start { seconds: self.random.u64(..15) }),
            (8, Call::Request),
            (3, Call::Update { ttl_seconds: self.ttl() }),
            (3, Call::SetPolicy { host: self.random.usize(..3) }),
            (1, Call::Taint),
            (2, Call::Pause),
            (3, Call::Resume),
            (5, Call::Suspend),
            (2, Call::Boot),
            (5, snapshot_call),
            (4, snapshot.map_or(snapshot_call, |snapshot| Call::Rollback { snapshot })),
            (2, Call::Fork { count: self.random.u32(1..3), ttl_seconds: self.ttl() }),
            (1, Call::Delete),
        ];
        let calls = weighted.into_iter().flat_map(|(weight, call)| [call].repeat(weight));
        self.random.choice(calls.collect::<Vec<_>>()).unwrap()
    }

    fn ttl(&mut self) -> u64 {
        if self.random.u8(..4) == 0 { self.random.u64(1..30) } else { FOR_EVER }
    }

    fn fail(&mut self, client: &Client, index: usize) {
        let Some(&failure) = self.random.choice(&self.failures) else { return };
        let (is_over, machines) = (self.random.bool(), &client.machines);
        let vmm = machines.vmm_of(&client.known(index).id);
        let excuse = |code| client.model.borrow_mut().excuse(code);
        match (failure, vmm) {
            (Failure::SlowSnapshots, _) => {
                let milliseconds = if is_over { 20 } else { 30_000 };
                machines.conditions().snapshot = Duration::from_millis(milliseconds);
            }
            (Failure::HangAtStart, _) => {
                machines.conditions().next_guest_hangs = true;
                excuse(Code::SandboxFailed);
            }
            (Failure::FullDisk, _) => {
                let free = if is_over { PLENTY_MIB } else { self.random.u64(..4) * 2 };
                client.note(format!("{free} MiB are free"));
                self.disk.leave_free(free);
                excuse(Code::DiskFull);
            }
            (Failure::ShortOfMemory, Some(vmm)) => {
                vmm.touch_memory(machines.conditions().memory_mib);
                excuse(Code::LimitReached);
            }
            (Failure::Reboot | Failure::Hang | Failure::KilledVmm, Some(vmm)) => {
                let mut known = client.known(index);
                known.may_fail = true;
                match failure {
                    Failure::Reboot => vmm.reboot(),
                    Failure::Hang => vmm.hang(),
                    _ => {
                        (known.may_lose_disk, known.traced) = (true, 0);
                        vmm.kill();
                    }
                }
            }
            (_, None) => return,
        }
        client.note(format!("#{index} {failure:?}, over: {is_over}"));
    }
}
