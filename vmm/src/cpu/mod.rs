//! The vCPUs' threads: running the guest, and stopping it.

mod features;
mod isolation;
mod model;
mod state;

use std::ffi::{c_int, c_void};
use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread::{self, JoinHandle};

pub use isolation::{protect_host, protect_process};
use kvm_ioctls::{VcpuExit, VcpuFd};
pub use model::Model;
pub use state::{MSR_MTRR_DEFAULT_TYPE, MsrList, SavedVcpu};
use tokio::sync::mpsc::UnboundedSender;
use vmm_sys_util::signal::{Killable, SIGRTMIN, register_signal_handler};

use crate::bus::{Bus, Halt};
use crate::error::{Context, Error, Result};
use crate::seccomp::{self, Role};

/// A vCPU's thread calls little but KVM.
const STACK: usize = 256 << 10;

/// Why the machine has stopped for good.
#[derive(Clone)]
pub struct Ending {
    pub reason: String,
    pub console: String,
}

/// All vCPUs of a machine.
pub struct Vcpus {
    each: Vec<Vcpu>,
    gate: Arc<RunGate>,
}

struct Vcpu {
    /// Its thread holds the lock while the vCPU runs, and until its last I/O is complete.
    fd: &'static Mutex<VcpuFd>,
    /// KVM's flag that makes it return in place of running the guest.
    immediate_exit: &'static AtomicU8,
    thread: JoinHandle<()>,
}

/// A confined thread that waits for its vCPU. It is told if it could not be confined.
pub struct VcpuThread {
    handle: JoinHandle<()>,
    job: mpsc::Sender<Box<dyn FnOnce(Result<()>) + Send>>,
}

#[derive(Default)]
struct RunGate {
    state: Mutex<GateState>,
    opened: Condvar,
    ended: AtomicBool,
}

/// The gate is open while both hold.
#[derive(Default)]
struct GateState {
    is_resumed: bool,
    is_in_time: bool,
}

/// Makes the signal with which a vCPU is stopped do nothing but interrupt KVM.
pub fn install_kick_handler() -> Result<()> {
    extern "C" fn ignore(_: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {}
    register_signal_handler(SIGRTMIN(), ignore).to("catch a signal")
}

impl VcpuThread {
    pub fn spawn(id: usize) -> Result<Self> {
        let (job, jobs) = mpsc::channel::<Box<dyn FnOnce(_) + Send>>();
        let body = move || {
            let confined = seccomp::confine(Role::Vcpu);
            jobs.recv().map(|job| job(confined)).ok();
            // The thread must still be there to be signalled.
            loop {
                thread::park();
            }
        };
        let builder = thread::Builder::new().name(format!("vcpu{id}")).stack_size(STACK);
        Ok(Self { handle: builder.spawn(body).to("start a vCPU's thread")?, job })
    }
}

impl Vcpus {
    /// Gives each vCPU a thread, which waits for [`Vcpus::resume`] and [`Vcpus::set_in_time`].
    pub fn spawn(
        fds: Vec<VcpuFd>,
        first: VcpuThread,
        bus: &Arc<Bus>,
        ended: &UnboundedSender<Ending>,
    ) -> Result<Self> {
        let (gate, mut first) = (Arc::new(RunGate::default()), Some(first));
        let spawn = |(id, mut fd): (usize, VcpuFd)| {
            let flag = &raw mut fd.get_kvm_run().immediate_exit;
            let fd = &*Box::leak(Box::new(Mutex::new(fd)));
            // SAFETY: the flag is in the vCPU's mapping, which was just leaked and so stays. KVM
            // only reads it, and nothing here touches it but through this reference.
            let immediate_exit = unsafe { AtomicU8::from_ptr(flag) };
            let (gate, bus, ended) = (Arc::clone(&gate), Arc::clone(bus), ended.clone());
            let body = move |confined: Result<()>| {
                let reason = match confined {
                    Ok(()) => run(id, fd, immediate_exit, &gate, &bus),
                    Err(error) => error.to_string(),
                };
                gate.ended.store(true, Ordering::SeqCst);
                let _ = ended.send(Ending { reason, console: bus.console() });
            };
            let thread = first.take().map_or_else(|| VcpuThread::spawn(id), Ok)?;
            let _ = thread.job.send(Box::new(body));
            Ok(Vcpu { fd, immediate_exit, thread: thread.handle })
        };
        let each = fds.into_iter().enumerate().map(spawn).collect::<Result<_>>()?;
        Ok(Self { each, gate })
    }

    /// Once this returns, no vCPU runs, and none has I/O half done.
    pub fn pause(&self) {
        if std::mem::replace(&mut lock(&self.gate.state).is_resumed, false) {
            self.interrupt();
            self.each.iter().for_each(|vcpu| drop(lock(vcpu.fd)));
        }
    }

    pub fn resume(&self) {
        lock(&self.gate.state).is_resumed = true;
        self.gate.opened.notify_all();
    }

    /// Stops the vCPUs when the deadline has passed, or undoes that. It does not wait for them.
    pub fn set_in_time(&self, is_in_time: bool) {
        let was_in_time = std::mem::replace(&mut lock(&self.gate.state).is_in_time, is_in_time);
        match (was_in_time, is_in_time) {
            (true, false) => self.interrupt(),
            (false, true) => self.gate.opened.notify_all(),
            _ => {}
        }
    }

    /// Sends each vCPU back to the gate.
    fn interrupt(&self) {
        for vcpu in &self.each {
            // The flag stops a thread that is about to enter the guest, the signal one that has.
            vcpu.immediate_exit.store(1, Ordering::SeqCst);
            let _ = vcpu.thread.kill(SIGRTMIN());
        }
    }

    /// Whether the guest has stopped for good.
    pub fn have_ended(&self) -> bool {
        self.gate.ended.load(Ordering::SeqCst)
    }

    pub fn mark_ended(&self) {
        self.gate.ended.store(true, Ordering::SeqCst);
    }

    /// The state of the paused vCPUs.
    pub fn save(&self, msrs: &MsrList) -> Result<Vec<SavedVcpu>> {
        if self.have_ended() {
            return Err(Error::Failed(
                "the guest has stopped for good, and only its disk can be saved".into(),
            ));
        }
        self.each.iter().map(|vcpu| SavedVcpu::read(&lock(vcpu.fd), msrs)).collect()
    }
}

/// Runs a vCPU whenever the gate is open, and says why it can run no more.
fn run(
    id: usize,
    fd: &Mutex<VcpuFd>,
    immediate_exit: &AtomicU8,
    gate: &RunGate,
    bus: &Bus,
) -> String {
    loop {
        let open =
            gate.opened.wait_while(lock(&gate.state), |it| !(it.is_resumed && it.is_in_time));
        // Both before the gate is let go, so that a pause cannot slip in between.
        let mut fd = lock(fd);
        immediate_exit.store(0, Ordering::SeqCst);
        drop(open);
        // Tells the guest that it was stopped, not hung. This fails until it uses KVM's clock.
        let _ = fd.kvmclock_ctrl();
        let halt = loop {
            match fd.run() {
                Ok(VcpuExit::MmioRead(address, data)) => bus.read_memory(address, data),
                Ok(VcpuExit::MmioWrite(address, data)) => bus.write_memory(address, data),
                Ok(VcpuExit::IoIn(port, data)) => bus.read_port(port, data),
                Ok(VcpuExit::IoOut(port, data)) => {
                    if let Some(halt) = bus.write_port(port, data) {
                        break Some(halt);
                    }
                }
                Ok(VcpuExit::Shutdown) => break Some(Halt::Reset),
                Ok(exit) => return format!("KVM cannot go on running the guest: {exit:?}"),
                // KVM starts a thread of its own when a vCPU first runs.
                Err(error) if error.errno() == libc::EAGAIN && id == 0 => {
                    return "KVM cannot start a thread: the host is at its limit on threads; raise \
                            `pids.max`, `TasksMax` or `ulimit -u`"
                        .into();
                }
                // One of the other vCPUs, which waited for the first to start it, has been.
                Err(error) if error.errno() == libc::EAGAIN => {}
                Err(error) if error.errno() == libc::EINTR => break None,
                Err(error) => return format!("KVM cannot go on running the guest: {error}"),
            }
        };
        match halt {
            None => {}
            Some(Halt::PowerOff) => return "the guest powered off".into(),
            Some(Halt::Reset) if bus.console().contains("Kernel panic") => {
                return "the guest's kernel panicked".into();
            }
            Some(Halt::Reset) => return "the guest rebooted".into(),
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
