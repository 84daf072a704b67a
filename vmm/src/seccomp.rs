//! The system calls that each thread may make.
//!
//! The threads share their memory, so whoever takes over one can use the calls of all. No role can
//! open a file, make, connect, bind or address a socket, run a program, map executable memory,
//! trace or signal another process, or use io_uring. Any call not listed ends the process.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long, c_void};
use std::io::Write;

use caisson_vmm_protocol::{LISTENER_FD, SCRATCH_FD};
use kvm_bindings::*;
use libc::*;
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, TargetArch,
};
use vmm_sys_util::ioctl::{_IOC_NONE, _IOC_READ, _IOC_WRITE, ioctl_expr};

use crate::error::{Context, Error, Result};

/// The status with which the process ends after a forbidden call: a shell's for `SIGSYS`.
pub const VIOLATION_STATUS: i32 = 128 + SIGSYS;

/// What a thread is for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The first thread, while it makes the machine and the vCPUs' threads.
    Starter,
    /// The first thread from then on, when it pauses and saves the machine.
    Control,
    /// The link to the daemon, the network card and the gateway.
    Network,
    /// The other virtio devices.
    Devices,
    /// A vCPU.
    Vcpu,
}

impl Role {
    /// Every role.
    pub const ALL: [Self; 5] =
        [Self::Starter, Self::Control, Self::Network, Self::Devices, Self::Vcpu];
}

/// Limits the calling thread, and those it starts, to the calls of `role`, for good. A forbidden
/// call is not made, and raises `SIGSYS`.
pub fn confine(role: Role) -> Result<(), Error> {
    seccompiler::apply_filter(&filter(role)?).to("install a seccomp filter")
}

/// The filter of `role`, for the calling process.
pub fn filter(role: Role) -> Result<BpfProgram, Error> {
    let mut rules = BTreeMap::<c_long, Vec<SeccompRule>>::new();
    let mut allowed = Allowed::default();
    allowed.every_thread();
    match role {
        Role::Starter => allowed.starter(),
        Role::Control => allowed.control(),
        Role::Network => allowed.network(),
        Role::Devices => allowed.devices(),
        Role::Vcpu => allowed.vcpu(),
    }
    for (call, tests) in allowed.0 {
        let alternatives = rules.entry(call).or_default();
        let conditions = tests.into_iter().map(|(argument, width, operator, value)| {
            SeccompCondition::new(argument, width, operator, value)
        });
        let conditions = conditions.collect::<Result<Vec<_>, _>>().to("build a seccomp filter")?;
        if !conditions.is_empty() {
            alternatives.push(SeccompRule::new(conditions).to("build a seccomp filter")?);
        }
    }
    let listed =
        SeccompFilter::new(rules, SeccompAction::Trap, SeccompAction::Allow, TargetArch::x86_64);
    let listed: BpfProgram = listed.and_then(TryInto::try_into).to("build a seccomp filter")?;
    Ok([&NO_CLONE3[..], &listed].concat())
}

/// Fails `clone3`, whose flags a filter cannot see, as an old kernel does. glibc then uses `clone`.
const NO_CLONE3: [seccompiler::sock_filter; 3] = [
    // Load the call's number; unless it is 435, skip one; return ENOSYS.
    seccompiler::sock_filter { code: 0x20, jt: 0, jf: 0, k: 0 },
    seccompiler::sock_filter { code: 0x15, jt: 0, jf: 1, k: 435 },
    seccompiler::sock_filter { code: 0x06, jt: 0, jf: 0, k: SECCOMP_RET_ERRNO | ENOSYS as u32 },
];

/// A test of one argument.
type Test = (u8, SeccompCmpArgLen, SeccompCmpOp, u64);

/// Calls, each with the tests that its arguments must pass. A call listed twice may pass either.
#[derive(Default)]
struct Allowed(Vec<(c_long, Vec<Test>)>);

impl Allowed {
    fn every_thread(&mut self) {
        self.any(&[SYS_futex, SYS_write, SYS_close, SYS_brk, SYS_munmap, SYS_mremap]);
        self.any(&[SYS_clock_gettime, SYS_sched_yield, SYS_restart_syscall, SYS_exit_group]);
        self.any(&[SYS_rt_sigreturn, SYS_rt_sigprocmask, SYS_getpid, SYS_gettid]);
        self.only(SYS_mmap, [masked(2, PROT_EXEC, 0), masked(3, MAP_SHARED, 0)]);
        self.only(SYS_tgkill, [equals(0, std::process::id().cast_signed())]);
        // Rust checks a descriptor this way before closing it, in debug builds.
        self.only(SYS_fcntl, [equals(1, F_GETFD)]);
    }

    fn vcpu(&mut self) {
        self.ioctls(&[RUN, IRQ_LINE, KVMCLOCK_CTRL]);
    }

    fn devices(&mut self) {
        self.any(&[SYS_epoll_wait, SYS_epoll_ctl, SYS_timerfd_settime, SYS_getrandom, SYS_pread64]);
        self.only(SYS_pwrite64, [equals(0, SCRATCH_FD)]);
        self.only(SYS_fallocate, [equals(0, SCRATCH_FD)]);
        self.streams();
        self.ioctls(&[IRQ_LINE]);
    }

    fn network(&mut self) {
        self.any(&[SYS_epoll_wait, SYS_epoll_ctl, SYS_getrandom]);
        self.any(&[SYS_read, SYS_readv, SYS_writev, SYS_recvmsg]);
        self.only(SYS_accept4, [equals(0, LISTENER_FD)]);
        // To reset an upstream that a new policy denies, with what the kernel has not sent yet.
        self.only(SYS_setsockopt, [equals(1, SOL_SOCKET), equals(2, SO_LINGER)]);
        self.streams();
        self.ioctls(&[IRQ_LINE, FIONBIO]);
    }

    fn control(&mut self) {
        self.any(&[SYS_pread64, SYS_ppoll, SYS_poll]);
        self.only(SYS_madvise, [equals(2, MADV_POPULATE_READ)]);
        self.streams();
        self.ioctls(&[IRQ_LINE, GET_DIRTY_LOG, CLEAR_DIRTY_LOG]);
        self.ioctls(GET_STATE);
    }

    fn starter(&mut self) {
        self.any(&[
            SYS_read,
            SYS_pread64,
            SYS_lseek,
            SYS_fstat,
            SYS_ppoll,
            SYS_poll,
            SYS_getrandom,
        ]);
        self.any(&[SYS_eventfd2, SYS_epoll_create1, SYS_timerfd_create]);
        self.streams();
        // Each vCPU has a page that it shares with the kernel.
        self.only(SYS_mmap, [masked(2, PROT_EXEC, 0)]);
        // KVM's requests, by their type. Its later roles narrow them to a list.
        self.only(SYS_ioctl, [masked(1, 0xff00, KVMIO.cast_signed() << 8)]);

        // What it takes to start a thread, and for that thread to confine itself.
        self.only(SYS_clone, [masked(0, CLONE_THREAD, CLONE_THREAD)]);
        self.only(SYS_mprotect, [masked(2, PROT_EXEC, 0)]);
        self.any(&[SYS_rseq, SYS_set_robust_list, SYS_madvise, SYS_sched_getaffinity]);
        self.only(SYS_prctl, [equals(0, PR_SET_NAME)]);
        self.only(SYS_prctl, [equals(0, PR_SET_NO_NEW_PRIVS)]);
        self.only(SYS_seccomp, [equals(1, 0)]);
    }

    /// The use of connected sockets. Without an address `sendto` cannot connect one, as TCP Fast
    /// Open would; `sendmsg` keeps its address where a filter cannot look, and is never allowed.
    fn streams(&mut self) {
        self.any(&[SYS_recvfrom, SYS_shutdown]);
        self.only(SYS_sendto, [(4, SeccompCmpArgLen::Qword, SeccompCmpOp::Eq, 0)]);
    }

    fn any(&mut self, calls: &[c_long]) {
        self.0.extend(calls.iter().map(|call| (*call, Vec::new())));
    }

    fn only(&mut self, call: c_long, tests: impl Into<Vec<Test>>) {
        self.0.push((call, tests.into()));
    }

    fn ioctls(&mut self, requests: &[u64]) {
        for request in requests {
            self.only(SYS_ioctl, [(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, *request)]);
        }
    }
}

fn equals(argument: u8, value: c_int) -> Test {
    (argument, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, value.cast_unsigned().into())
}

fn masked(argument: u8, mask: c_int, value: c_int) -> Test {
    let operator = SeccompCmpOp::MaskedEq(mask.cast_unsigned().into());
    (argument, SeccompCmpArgLen::Dword, operator, value.cast_unsigned().into())
}

/// The number of a request to KVM, which kvm-ioctls keeps to itself.
#[allow(clippy::cast_possible_truncation, reason = "KVM's structures are a few KiB at most")]
const fn request<T>(direction: u32, number: u32) -> u64 {
    ioctl_expr(direction, KVMIO, number, size_of::<T>() as u32)
}

const RUN: u64 = request::<()>(_IOC_NONE, 0x80);
const IRQ_LINE: u64 = request::<kvm_irq_level>(_IOC_WRITE, 0x61);
const KVMCLOCK_CTRL: u64 = request::<()>(_IOC_NONE, 0xad);
const GET_DIRTY_LOG: u64 = request::<kvm_dirty_log>(_IOC_WRITE, 0x42);
pub(crate) const CLEAR_DIRTY_LOG: u64 =
    request::<kvm_clear_dirty_log>(_IOC_READ | _IOC_WRITE, 0xc0);
const GET_STATE: &[u64] = &[
    request::<kvm_irqchip>(_IOC_READ | _IOC_WRITE, 0x62),
    request::<kvm_clock_data>(_IOC_READ, 0x7c),
    request::<kvm_regs>(_IOC_READ, 0x81),
    request::<kvm_sregs>(_IOC_READ, 0x83),
    request::<kvm_msrs>(_IOC_READ | _IOC_WRITE, 0x88),
    request::<kvm_lapic_state>(_IOC_READ, 0x8e),
    request::<kvm_mp_state>(_IOC_READ, 0x98),
    request::<kvm_vcpu_events>(_IOC_READ, 0x9f),
    request::<kvm_debugregs>(_IOC_READ, 0xa1),
    request::<kvm_xsave>(_IOC_READ, 0xa4),
    request::<kvm_xcrs>(_IOC_READ, 0xa6),
];

/// Makes a forbidden call end the process with [`VIOLATION_STATUS`], and its number on stderr.
pub fn report_violations() -> Result<(), Error> {
    extern "C" fn report(_: c_int, info: *mut siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel passes a whole `siginfo_t`, whose seventh `int` is `si_syscall`.
        let call = unsafe { info.cast::<c_int>().add(6).read() };
        let mut line = std::io::Cursor::new([0; 64]);
        let _ = writeln!(line, "the VMM made a forbidden system call, number {call}");
        let length = caisson_devices::pages::index(line.position());
        // SAFETY: both calls are safe in a signal handler, and `length` is within the buffer.
        unsafe {
            write(STDERR_FILENO, line.get_ref().as_ptr().cast(), length);
            _exit(VIOLATION_STATUS);
        }
    }
    vmm_sys_util::signal::register_signal_handler(SIGSYS, report).to("catch SIGSYS")
}
