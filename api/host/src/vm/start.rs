//! Starts a machine from layers, or adopts one that runs.

use std::ops::Deref;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use caisson_catalog::records::{Attachment, Chains, Ledger, MachineRecord};
use caisson_machine::Machine;
use caisson_model::{Code, Result, Size};
use caisson_vmm_protocol::{Order, Outcome};
use parking_lot::Mutex;

use super::damage::InUse;
use super::{mounts, processor};
use crate::admission::Reservation;
use crate::resources::Resources;

/// Dropping it ends its VMM.
#[derive(Debug)]
pub struct Vm {
    machine: Machine,
    pub size: Size,
    /// The layers that it has open.
    pub mapped: Chains,
    /// Its volumes, as they were at its start.
    pub volumes: Vec<Attachment>,
    /// An earlier daemon started it, so its VMM may be of an earlier release.
    pub is_adopted: bool,
    /// Budget that its gateway has been given and could hand back.
    pub(crate) leased: Mutex<Ledger>,
    pub(super) in_use: Mutex<InUse>,
    pub(super) volumes_in_use: Mutex<InUse>,
    /// It is paused, and has not run since its disk was flushed.
    pub(super) flushed: AtomicBool,
    memory: Mutex<Option<Reservation>>,
}

impl Vm {
    /// Restores `chains`, whose commands stay frozen, or boots it if it has no memory.
    pub async fn start(resources: &Resources, size: Size, chains: &Chains) -> Result<Arc<Self>> {
        Self::start_with(resources, size, chains, &[]).await
    }

    /// Like [`Vm::start`], and then these volumes are mounted, and no others.
    pub async fn start_with(
        resources: &Resources,
        size: Size,
        chains: &Chains,
        volumes: &[Attachment],
    ) -> Result<Arc<Self>> {
        Self::launch(resources, size, chains, volumes, false).await
    }

    /// Like [`Vm::start`]. The machine's first snapshot says which pages its guest used until then.
    pub async fn start_learning(
        resources: &Resources,
        size: Size,
        chains: &Chains,
    ) -> Result<Arc<Self>> {
        Self::launch(resources, size, chains, &[], true).await
    }

    async fn launch(
        resources: &Resources,
        size: Size,
        chains: &Chains,
        volumes: &[Attachment],
        learn: bool,
    ) -> Result<Arc<Self>> {
        let (admission, config) = (&resources.admission, &resources.config);
        let memory = admission.reserve_memory(size.memory_mib, resources.platform().memory())?;
        resources.platform().prepare().await?;
        let turn = admission.turn().await?;
        let (mut files, mut in_use) = (Vec::new(), [InUse::default(), InUse::default()]);
        for (chains, in_use) in [&Attachment::all_layers(volumes), chains].iter().zip(&mut in_use) {
            let opened = resources.layers.open(chains).await?;
            *in_use = InUse::new(&resources.layers, chains, &opened)?;
            files.extend(opened);
        }
        let boots = chains.memory.is_empty();
        if boots {
            files.extend(tokio::task::spawn_blocking(caisson_assets::boot_files).await??);
        }
        // One scratch file takes the writes to all its disks.
        let disk_mib =
            volumes.iter().fold(size.disk_mib, |sum, it| sum.saturating_add(it.size_mib));
        let (machine, leased) =
            resources.machines.spawn(Size { disk_mib, ..size }, config.is_daemon).await?;
        let vm = Self::new(machine, size, (chains, volumes), in_use, memory, false);

        let bytes = |mib: Option<u64>| mib.map(|mib| mib.saturating_mul(1 << 20));
        let start = Order::Start {
            machine: caisson_vmm_protocol::Machine {
                vcpus: size.vcpus,
                memory_mib: size.memory_mib,
                disk_mib: size.disk_mib,
                disk_bytes_per_second: bytes(config.limits.disk_mib_per_second),
                network_bytes_per_second: bytes(config.limits.network_mib_per_second),
                cpu_model: config.cpu_model,
                disk_lease_bytes: Some(leased),
            },
            disk_layers: chains.disk.len(),
            memory_layers: chains.memory.len(),
            volumes: mounts::devices(chains, volumes),
            learn,
        };
        let outcome = vm.send(start, files.into_iter().map(OwnedFd::from).collect());
        if !boots {
            vm.connect_ahead();
        }
        let outcome = vm.in_time(outcome).await;
        drop(turn);
        if let Ok(Outcome::Started { in_use }) = &outcome {
            let in_use = &mut in_use.iter().copied();
            vm.volumes_in_use.lock().narrow(in_use);
            vm.in_use.lock().narrow(in_use);
        }
        let mut started = outcome.map(drop).map_err(|error| match error.code() {
            Code::Incompatible if boots => processor::lacks_model(error),
            Code::Incompatible => processor::cannot_restore(error),
            _ => error,
        });
        if started.is_ok() && boots {
            started = vm.await_agent().await;
        }
        if started.is_ok() {
            started = mounts::mount(&vm, chains, volumes).await;
        }
        if started.is_err() {
            vm.kill().await;
        }
        started.map(|()| vm)
    }

    /// Takes over a VMM that an earlier daemon started, if it still runs.
    pub async fn adopt(
        resources: &Resources,
        record: &MachineRecord,
        size: Size,
    ) -> Option<Arc<Self>> {
        let machine = resources.machines.adopt(&record.id, &record.process).await?;
        let in_use = [&Attachment::all_layers(&record.volumes), &record.mapped];
        let in_use = in_use.map(|chains| InUse::adopt(&resources.layers, chains));
        let memory = resources.admission.count_memory(size.memory_mib);
        Some(Self::new(machine, size, (&record.mapped, &record.volumes), in_use, memory, true))
    }

    fn new(
        machine: Machine,
        size: Size,
        (mapped, volumes): (&Chains, &[Attachment]),
        [volumes_in_use, in_use]: [InUse; 2],
        memory: Reservation,
        is_adopted: bool,
    ) -> Arc<Self> {
        Arc::new(Self {
            machine,
            size,
            mapped: mapped.clone(),
            volumes: volumes.into(),
            is_adopted,
            leased: Mutex::default(),
            in_use: in_use.into(),
            volumes_in_use: volumes_in_use.into(),
            flushed: false.into(),
            memory: Some(memory).into(),
        })
    }

    pub fn record(&self) -> MachineRecord {
        MachineRecord {
            id: self.id.clone(),
            process: self.process.clone(),
            mapped: self.mapped.clone(),
            volumes: self.volumes.clone(),
        }
    }

    pub async fn resume(&self) -> Result<()> {
        self.flushed.store(false, Ordering::Relaxed);
        self.order(Order::Resume).await.map(drop)
    }

    /// Ends the process and returns what it held.
    pub async fn kill(&self) {
        self.machine.kill().await;
        self.memory.lock().take();
        *self.in_use.lock() = InUse::default();
        *self.volumes_in_use.lock() = InUse::default();
    }
}

impl Deref for Vm {
    type Target = Machine;

    fn deref(&self) -> &Machine {
        &self.machine
    }
}
