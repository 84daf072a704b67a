//! The machine: making it, by a boot or from a snapshot, and pausing it.

use std::fs::File;
use std::ops::RangeInclusive;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use caisson_layer::{Chain, Kind, Layer, LayerError};
use caisson_vmm_protocol::{CpuModel, MAX_VOLUMES, Machine as Size, Volume};
use kvm_bindings::KVMIO;
use kvm_ioctls::{Cap, Kvm, VcpuFd, VmFd};
use tokio::sync::mpsc::UnboundedSender;
use vmm_sys_util::ioctl::{_IOC_NONE, ioctl_expr, ioctl_with_val};

use crate::boot::boot;
use crate::bus::{Bus, DeviceLoop, Doorbells};
use crate::cpu::{self, Ending, Model, MsrList, SavedVcpu, VcpuThread, Vcpus};
use crate::disks::Disks;
use crate::error::{Context, Error, Result};
use crate::layout::{DISK_MIB, MAX_VCPUS, MEMORY_MIB, TASK_STATE};
use crate::memory::{Changes, Ram, Stage};
use crate::saved::SavedMachine;
use crate::snapshot::Uncommitted;

/// The number of a request that kvm-ioctls makes only of a vCPU.
const KVM_SET_TSC_KHZ: u32 = 0xa2;

/// As much of a machine as can be made before its size is known.
pub struct PreparedVm {
    vm: VmFd,
    ram: Option<Ram>,
    first_vcpu: VcpuFd,
    first_thread: VcpuThread,
    doorbells: Doorbells,
    host: Model,
    scales_tsc: bool,
    msrs: MsrList,
    scratch: File,
    device_loop: DeviceLoop,
    ended: UnboundedSender<Ending>,
}

/// The order to start.
pub struct Start {
    pub size: Size,
    pub disk_layers: usize,
    pub memory_layers: usize,
    pub volumes: Vec<Volume>,
    pub descriptors: Vec<OwnedFd>,
    /// If so, the vCPUs wait until it has been checked.
    pub has_deadline: bool,
    pub learn: bool,
}

/// What the network's thread needs of a machine that has started.
pub struct Started {
    pub bus: Arc<Bus>,
    pub vcpus: Arc<Vcpus>,
    pub gateway: Option<caisson_netstack::Saved>,
    /// For each layer, whether the machine goes on reading its file.
    pub in_use: Vec<bool>,
}

/// A machine that has started.
pub struct Machine {
    pub size: Size,
    pub vm: Arc<VmFd>,
    pub ram: Arc<Ram>,
    pub bus: Arc<Bus>,
    pub vcpus: Arc<Vcpus>,
    pub model: Model,
    pub msrs: MsrList,
    pub changes: Changes,
    /// What a commit would cover.
    pub uncommitted: Uncommitted,
    /// Copies of changed pages, for the next snapshot.
    pub staged: Option<Stage>,
}

enum Origin {
    Boot { kernel: File, initramfs: File },
    Snapshot { saved: Box<SavedMachine>, mapped: Vec<bool> },
}

pub fn create_vm(kvm: &Kvm) -> Result<VmFd> {
    let vm = loop {
        match kvm.create_vm() {
            Err(error) if error.errno() == libc::EINTR => {}
            other => break other.to("create a virtual machine")?,
        }
    };
    vm.set_tss_address(TASK_STATE).to("place KVM's task state")?;
    Ok(vm)
}

fn create_vcpu(vm: &VmFd, id: u8) -> Result<VcpuFd> {
    // Zero asks for the host's present TSC frequency. KVM's default can be an earlier, lower
    // estimate; if it cannot scale down to that, it takes the guest's TSC to stand still, and each
    // timer fires as late as the guest is old. Old kernels refuse this request.
    // SAFETY: the request takes a number, and touches no memory.
    unsafe { ioctl_with_val(vm, ioctl_expr(_IOC_NONE, KVMIO, KVM_SET_TSC_KHZ, 0), 0) };
    vm.create_vcpu(id.into()).to("create a vCPU")
}

impl PreparedVm {
    pub fn new(
        kvm: &Kvm,
        scratch: File,
        device_loop: DeviceLoop,
        ended: UnboundedSender<Ending>,
    ) -> Result<Self> {
        let vm = create_vm(kvm)?;
        cpu::protect_host(&vm)?;
        vm.create_irq_chip().to("create the interrupt controllers")?;
        let first_vcpu = create_vcpu(&vm, 0)?;
        let (host, msrs) = (Model::of_host(kvm, &first_vcpu)?, MsrList::of_host(kvm)?);
        let scales_tsc = kvm.check_extension(Cap::TscControl);
        let (first_thread, doorbells) = (VcpuThread::spawn(0)?, Doorbells::new(&vm)?);
        Ok(Self {
            vm,
            ram: None,
            first_vcpu,
            first_thread,
            doorbells,
            host,
            scales_tsc,
            msrs,
            scratch,
            device_loop,
            ended,
        })
    }

    pub fn with_memory(mut self, memory_mib: u32) -> Result<Self> {
        self.ram = Some(self.take_memory(memory_mib)?);
        Ok(self)
    }

    /// Zeros that KVM has been given.
    fn take_memory(&mut self, memory_mib: u32) -> Result<Ram> {
        check("MiB of memory", memory_mib, MEMORY_MIB)?;
        let size = (memory_mib as usize) << 20;
        match self.ram.take() {
            Some(ram) if ram.size() == size => Ok(ram),
            Some(_) => Err("another size is reserved").to("give the guest its memory"),
            None => Ram::new(size).and_then(|ram| ram.attach(&self.vm).map(|()| ram)),
        }
    }

    /// The processor that a guest would get if it booted as `model`.
    pub fn describe_processor(&self, model: CpuModel) -> Result<String> {
        Ok(self.host.for_new_guest(model)?.describe())
    }
}

impl Machine {
    /// Makes the machine and lets it run.
    pub fn start(mut prepared: PreparedVm, start: Start) -> Result<(Self, Started)> {
        let Start { size, disk_layers, memory_layers, volumes, descriptors, has_deadline, learn } =
            start;
        check("vCPUs", size.vcpus.into(), 1..=MAX_VCPUS.into())?;
        let mut ram = prepared.take_memory(size.memory_mib)?;
        check("MiB of disk", size.disk_mib, DISK_MIB)?;
        if volumes.len() > MAX_VOLUMES {
            return Err(Error::Failed(format!("a machine has at most {MAX_VOLUMES} volumes")));
        }
        volumes.iter().try_for_each(|volume| check("MiB of volume", volume.size_mib, DISK_MIB))?;
        let expected = (volumes.iter().map(|volume| volume.layers))
            .chain([disk_layers, if memory_layers == 0 { 2 } else { memory_layers }])
            .fold(0, usize::saturating_add);
        if descriptors.len() != expected {
            return Err(format!("it came with {} descriptors, not {expected}", descriptors.len()))
                .to("follow the order to start");
        }
        let (mut files, mut in_use) = (descriptors.into_iter().map(File::from), Vec::new());
        let mut open = |count| {
            let chain = open_chain(files.by_ref().take(count).collect(), Kind::Disk);
            chain.inspect(|chain| in_use.extend(chain.layers_in_use()))
        };
        let chains: Vec<_> = volumes.iter().map(|it| open(it.layers)).collect::<Result<_>>()?;
        let mut disks = Disks::new(open(disk_layers)?, prepared.scratch, &size)?;
        chains.into_iter().zip(&volumes).try_for_each(|(chain, it)| disks.add(chain, it))?;
        let rest: Vec<_> = files.collect();

        let origin = match <[File; 2]>::try_from(rest) {
            Ok([kernel, initramfs]) if memory_layers == 0 => Origin::Boot { kernel, initramfs },
            Ok(two) => restore_memory(&mut ram, two.into(), &size, &prepared.host, learn)?,
            Err(layers) => restore_memory(&mut ram, layers, &size, &prepared.host, learn)?,
        };
        let (vm, ram) = (Arc::new(prepared.vm), Arc::new(ram));

        let model = match &origin {
            Origin::Boot { .. } => prepared.host.for_new_guest(size.cpu_model)?,
            Origin::Snapshot { saved, .. } => saved.model.clone().sanitized(),
        };
        let mut vcpus = vec![prepared.first_vcpu];
        for id in 1..size.vcpus {
            vcpus.push(create_vcpu(&vm, id)?);
        }
        for (id, vcpu) in (0..).zip(&vcpus) {
            vcpu.set_cpuid2(&model.cpuid(id, size.vcpus.into())?).to("set a vCPU's features")?;
            // Unscaled, the guest's timers are off by the ratio, and its clock is still right.
            if let Some(frequency) =
                model.other_tsc_khz(&prepared.host).filter(|_| prepared.scales_tsc)
            {
                vcpu.set_tsc_khz(frequency).to("set the TSC's frequency")?;
            }
        }

        let (bus, gateway) = match origin {
            Origin::Boot { kernel, initramfs } => {
                boot(&ram, &vcpus, kernel, initramfs)?;
                (Bus::new(&vm, &ram, disks, prepared.doorbells, None)?, None)
            }
            Origin::Snapshot { saved, mapped } => {
                in_use.extend(mapped);
                SavedVcpu::write_all(&saved.vcpus, &vcpus)?;
                ram.prefault(&vcpus[0]);
                saved.chipset.write(&vm)?;
                (
                    Bus::new(&vm, &ram, disks, prepared.doorbells, Some(&saved.devices))?,
                    Some(saved.gateway),
                )
            }
        };
        let bus = Arc::new(bus);
        let vcpus = Arc::new(Vcpus::spawn(vcpus, prepared.first_thread, &bus, &prepared.ended)?);
        vcpus.set_in_time(!has_deadline);
        prepared.device_loop.serve(&bus);

        let started = Started { bus: Arc::clone(&bus), vcpus: Arc::clone(&vcpus), gateway, in_use };
        let (changes, uncommitted, msrs) =
            (Changes::new(&ram), Uncommitted::Nothing, prepared.msrs);
        let machine =
            Self { size, vm, ram, bus, vcpus, model, msrs, changes, uncommitted, staged: None };
        machine.resume();
        Ok((machine, started))
    }

    pub fn pause(&self) {
        self.vcpus.pause();
        self.bus.virtio().for_each(|device| device.pause());
    }

    /// Does nothing once the guest has ended.
    pub fn resume(&self) {
        if !self.vcpus.have_ended() {
            self.vcpus.resume();
            self.bus.virtio().for_each(|device| device.resume());
        }
    }

    /// Stops the machine for good. Its disk can still be saved.
    pub fn end(&self) {
        self.vcpus.mark_ended();
        self.pause();
        self.bus.vsock.close();
    }
}

fn check(what: &str, asked: u32, allowed: RangeInclusive<u32>) -> Result<()> {
    if allowed.contains(&asked) {
        return Ok(());
    }
    let (least, most) = allowed.into_inner();
    Err(Error::Failed(format!("a machine cannot have {asked} {what}; ask for {least} to {most}")))
}

fn open_chain(files: Vec<File>, kind: Kind) -> Result<Chain> {
    let chain = files.into_iter().map(Layer::open).collect::<Result<_, _>>().and_then(Chain::new);
    match chain {
        Ok(chain) if chain.layers().iter().all(|layer| layer.kind() == kind) => Ok(chain),
        Ok(_) => {
            Err(Error::Failed("memory and disk layers were given in each other's place".into()))
        }
        Err(error @ LayerError::NewerVersion(_)) if kind == Kind::Memory => {
            Err(Error::Incompatible(error.to_string()))
        }
        Err(error) => Err(Error::Failed(error.to_string())),
    }
}

fn restore_memory(
    ram: &mut Ram,
    layers: Vec<File>,
    size: &Size,
    host: &Model,
    learn: bool,
) -> Result<Origin> {
    let chain = open_chain(layers, Kind::Memory)?;
    let mut saved =
        SavedMachine::decode(chain.layers().last().map(Layer::attachment).unwrap_or_default())?;
    let (vcpus, memory, disk) = (saved.vcpus.len(), saved.memory_mib, saved.disk_mib);
    if (vcpus, memory, disk) != (size.vcpus.into(), size.memory_mib, size.disk_mib) {
        return Err(Error::Failed(format!(
            "the snapshot is of a machine with {vcpus} vCPUs, {memory} MiB of memory and {disk} MiB \
             of disk; ask for that size, or boot its disk"
        )));
    }
    saved.model.check(host)?;
    let mapped = ram.restore(chain, std::mem::take(&mut saved.working_set), learn)?;
    Ok(Origin::Snapshot { mapped, saved: Box::new(saved) })
}
