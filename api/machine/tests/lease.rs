//! The host's lease, with the test in the place of each VMM, and paused time.

#![allow(clippy::unwrap_used, clippy::panic)]

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use caisson_folder::Space;
use caisson_launch::{Deadline, EmulatedStatus, JailLayer};
use caisson_machine::{Machine, Machines, Memory, Platform, Spawned};
use caisson_model::{Code, MachineId, Result, Size};
use caisson_vmm_protocol::{FromVmm, Order, Refusal, ToVmm};
use caisson_wire::stream::{read, write};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

const LEASE: Duration = Duration::from_secs(10);
const TIMEOUT: Duration = Duration::from_secs(20);
const SPAWN_TIME: Duration = Duration::from_secs(1);
const SIZE: Size = Size { vcpus: 1, memory_mib: 64, disk_mib: 64 };

#[derive(Debug)]
struct Computer {
    booted: Instant,
    /// The far end of each VMM's link, until the test takes it.
    links: Mutex<HashMap<MachineId, UnixStream>>,
    running: Mutex<Vec<MachineId>>,
}

impl Computer {
    fn link(&self, id: &MachineId) -> std::os::unix::net::UnixStream {
        let (near, far) = UnixStream::pair().unwrap();
        self.links.lock().insert(id.clone(), far);
        near.into_std().unwrap()
    }

    fn vmm(&self, id: &MachineId) -> UnixStream {
        self.links.lock().remove(id).unwrap()
    }

    fn left_by_another_daemon(&self) -> MachineId {
        let id = MachineId::random().unwrap();
        self.running.lock().push(id.clone());
        id
    }
}

impl Platform for Computer {
    fn prepare(&self) -> BoxFuture<'_, Result<()>> {
        ready(Ok(())).boxed()
    }

    fn spawn<'a>(
        &'a self,
        id: &'a MachineId,
        _: Size,
        _: bool,
        _: Deadline,
    ) -> BoxFuture<'a, Result<Spawned>> {
        Box::pin(async {
            sleep(SPAWN_TIME).await;
            self.running.lock().push(id.clone());
            Ok(Spawned { link: self.link(id), process: None })
        })
    }

    fn usage<'a>(
        &'a self,
        _: &'a MachineId,
    ) -> BoxFuture<'a, Option<caisson_launch::ProcessUsage>> {
        ready(None).boxed()
    }

    fn left_running(&self) -> Result<Vec<MachineId>> {
        Ok(self.running.lock().clone())
    }

    fn adopt(&self, id: &MachineId, _: Option<&Value>) -> Option<std::os::unix::net::UnixStream> {
        self.running.lock().contains(id).then(|| self.link(id))
    }

    fn wait<'a>(&'a self, _: &'a MachineId) -> BoxFuture<'a, String> {
        ready(String::new()).boxed()
    }

    fn kill<'a>(&'a self, id: &'a MachineId) -> BoxFuture<'a, ()> {
        Box::pin(async move { self.running.lock().retain(|it| it != id) })
    }

    fn resident_mib(&self, _: &MachineId) -> Option<u64> {
        None
    }

    fn memory(&self) -> Memory {
        Memory { total_mib: 0, available_mib: 0 }
    }

    fn boot_time(&self) -> Duration {
        self.booted.elapsed()
    }

    fn emulated_status(&self) -> Option<EmulatedStatus> {
        None
    }

    fn jail(&self) -> Option<Vec<JailLayer>> {
        None
    }

    fn shutdown(&self) -> BoxFuture<'_, ()> {
        ready(()).boxed()
    }
}

fn host() -> (Arc<Machines>, Arc<Computer>, tempfile::TempDir) {
    let (folder, (links, running)) = (tempfile::tempdir().unwrap(), Default::default());
    let computer = Arc::new(Computer { booted: Instant::now(), links, running });
    let space = Space::open(folder.path(), 0).unwrap();
    (Machines::new(computer.clone(), space, TIMEOUT), computer, folder)
}

async fn spawn(machines: &Arc<Machines>) -> Machine {
    machines.spawn(SIZE, false).await.unwrap().0
}

/// The next order and its id, unless the link has closed.
async fn next(vmm: &mut UnixStream) -> Option<(u64, Order)> {
    match read(vmm).await.ok()?.0 {
        ToVmm::Order { id, order } => Some((id, order)),
        other => panic!("{other:?}"),
    }
}

#[tokio::test(start_paused = true)]
async fn each_vmm_gets_the_deadline_ahead_of_any_order_and_none_does_outside_a_fleet() {
    let (machines, computer, _folder) = host();
    let existing = spawn(&machines).await;
    let mut vmms = vec![computer.vmm(&existing.id)];
    drop(existing.send(Order::Resume, Vec::new()));
    assert!(matches!(next(&mut vmms[0]).await, Some((_, Order::Resume))));
    assert!(machines.has_lease());

    let until = Instant::now() + LEASE;
    machines.extend_lease(until);
    let left = computer.left_by_another_daemon();
    let adopted = machines.adopt(&left, &Some(true.into())).await.unwrap();
    let later = spawn(&machines).await;
    vmms.extend([computer.vmm(&left), computer.vmm(&later.id)]);
    for (machine, vmm) in [&existing, &adopted, &later].into_iter().zip(&mut vmms) {
        drop(machine.send(Order::Resume, Vec::new()));
        let deadline = until - computer.booted;
        assert!(matches!(next(vmm).await, Some((_, Order::RunUntil(at))) if at == deadline));
        assert!(matches!(next(vmm).await, Some((_, Order::Resume))));
    }
}

#[tokio::test(start_paused = true)]
async fn no_time_out_runs_while_the_lease_has_lapsed() {
    let (machines, _computer, _folder) = host();
    let machine = spawn(&machines).await;
    machines.extend_lease(Instant::now() + LEASE);
    assert!(machines.has_lease());
    let mut unanswered = Box::pin(machine.order(Order::Pause));
    assert!(timeout(10 * TIMEOUT, &mut unanswered).await.is_err());
    assert!(!machines.has_lease() && !machine.is_stopped());

    machines.extend_lease(Instant::now() + 10 * TIMEOUT);
    let failure = timeout(TIMEOUT, unanswered).await.unwrap().unwrap_err();
    assert_eq!(failure.code(), Code::SandboxFailed);
}

#[tokio::test(start_paused = true)]
async fn a_lost_host_ends_every_vmm_and_extends_the_deadline_only_of_later_ones() {
    let (machines, computer, _folder) = host();
    let until = Instant::now() + LEASE;
    machines.extend_lease(until);
    let (existing, left) = (spawn(&machines).await, computer.left_by_another_daemon());
    let (mut starting, mut queued) =
        (Box::pin(spawn(&machines)), machines.spawn(SIZE, false).boxed());
    assert!(timeout(SPAWN_TIME / 2, &mut starting).await.is_err());
    assert!((&mut queued).now_or_never().is_none());

    let mut killing = Box::pin(machines.kill_all());
    assert!((&mut killing).now_or_never().is_none());
    machines.extend_lease(Instant::now() + 100 * LEASE);
    killing.await;
    assert_eq!(*computer.running.lock(), []);
    assert_eq!(queued.await.unwrap_err().code(), Code::Unavailable);
    assert!(existing.failure().await.to_string().contains("lost its lease"));
    for id in [&existing.id, &starting.await.id, &left] {
        let mut vmm = computer.vmm(id);
        while let Some((_, order)) = next(&mut vmm).await {
            assert!(!matches!(order, Order::RunUntil(at) if at > until - computer.booted));
        }
    }

    let later = spawn(&machines).await;
    let first = next(&mut computer.vmm(&later.id)).await;
    assert!(matches!(first, Some((_, Order::RunUntil(at))) if at > 100 * LEASE));
}

#[tokio::test(start_paused = true)]
async fn a_vmm_that_knows_no_deadline_fails() {
    let (machines, computer, _folder) = host();
    machines.extend_lease(Instant::now() + LEASE);
    let machine = spawn(&machines).await;
    let mut vmm = computer.vmm(&machine.id);
    let (id, _) = next(&mut vmm).await.unwrap();
    let refusal = Refusal { incompatible: false, message: String::new() };
    for result in [Ok(caisson_vmm_protocol::Outcome::Done), Err(refusal)] {
        sleep(SPAWN_TIME).await;
        assert!(!machine.is_stopped());
        write(&mut vmm, &FromVmm::Done { id, result }, &[]).await.unwrap();
    }
    assert!(machine.failure().await.to_string().contains("too old"));
}
