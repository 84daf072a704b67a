//! The deadline in a real VMM, whose guest boots from an empty disk.

#![allow(clippy::unwrap_used)]

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use caisson_agent_protocol::Request;
use caisson_folder::Folder;
use caisson_launch::{Accel, JailConfig};
use caisson_layer::Kind;
use caisson_machine::{Local, Machine, Machines};
use caisson_model::Size;
use caisson_vmm_protocol::{CpuModel, Order};
use tokio::net::UnixStream;
use tokio::time::{Instant, sleep, timeout};

const SIZE: Size = Size { vcpus: 2, memory_mib: 128, disk_mib: 128 };
const LONG: Duration = Duration::from_secs(600);
/// A guest that has not answered in this time is taken to stand still.
const SILENCE: Duration = Duration::from_secs(2);

async fn start(machine: &Machine, folder: &Folder) {
    let (raw, disk) = (zstd::decode_all(caisson_assets::EMPTY_DISK_ZST), folder.layers().join("d"));
    caisson_layer_tools::from_raw(Kind::Disk, &raw.unwrap(), &mut File::create(&disk).unwrap())
        .unwrap();
    let files =
        [File::open(disk).unwrap()].into_iter().chain(caisson_assets::boot_files().unwrap());
    let size = caisson_vmm_protocol::Machine {
        vcpus: SIZE.vcpus,
        memory_mib: SIZE.memory_mib,
        disk_mib: SIZE.disk_mib,
        disk_bytes_per_second: None,
        network_bytes_per_second: None,
        cpu_model: CpuModel::Host,
        disk_lease_bytes: None,
    };
    let start = Order::Start {
        machine: size,
        disk_layers: 1,
        memory_layers: 0,
        volumes: Vec::new(),
        learn: false,
    };
    machine.send(start, files.map(Into::into).collect()).await.unwrap();
}

/// Takes a snapshot, and says how many pages the guest has written so far.
async fn pages_written(machine: &Machine) -> u64 {
    let [(mut disk, far_disk), (mut memory, far_memory)] =
        [(); 2].map(|()| UnixStream::pair().unwrap());
    let sockets = [far_disk, far_memory].map(|socket| socket.into_std().unwrap().into());
    let order = Order::Snapshot { memory: true, whole: false, resume: true, whole_volumes: false };
    let drain = async |socket| tokio::io::copy(socket, &mut tokio::io::sink()).await.unwrap();
    let (done, _, memory_bytes) =
        tokio::join!(machine.send(order, sockets.into()), drain(&mut disk), drain(&mut memory));
    done.unwrap();
    memory_bytes >> 12
}

#[tokio::test]
async fn a_guest_runs_only_while_it_is_within_its_deadline_and_not_paused() {
    let root = tempfile::tempdir().unwrap();
    let (folder, _lock) = Folder::open(root.path().into(), false, 0).unwrap();
    let folder = Arc::new(folder);
    let platform = Local::new(folder.clone(), Accel::Auto, JailConfig::default(), None);
    let machines = Machines::new(Arc::new(platform), folder.space().clone(), LONG);
    let lease_for = |time| machines.extend_lease(Instant::now() + time);

    lease_for(Duration::ZERO);
    let (machine, _) = machines.spawn(SIZE, false).await.unwrap();
    start(&machine, &folder).await;
    let at_start = pages_written(&machine).await;
    sleep(SILENCE).await;
    // The machine's saved state varies a little in length.
    assert!(pages_written(&machine).await.abs_diff(at_start) <= 1);
    lease_for(LONG);
    machine.await_agent().await.unwrap();

    // The VMM's own timer stops the guest. The answer to an order shows that it has the deadline.
    lease_for(SILENCE / 2);
    machine.order(Order::Console).await.unwrap();
    sleep(SILENCE).await;
    let ping = Request::Stat { path: "/".into() };
    let mut answer = Box::pin(machine.call(&ping));
    assert!(timeout(SILENCE, &mut answer).await.is_err());
    assert!(timeout(LONG, pages_written(&machine)).await.unwrap() > at_start + 1000);
    machine.order(Order::Resume).await.unwrap();
    assert!(timeout(SILENCE, &mut answer).await.is_err());

    machine.order(Order::Pause).await.unwrap();
    lease_for(LONG);
    assert!(timeout(SILENCE, &mut answer).await.is_err());
    machine.order(Order::Resume).await.unwrap();
    answer.await.unwrap();
    machines.close().await;
}
