//! Each role's filter, on real system calls in a child process. The calls are given arguments with
//! which they could do nothing even if they were made.

#![allow(clippy::unwrap_used, clippy::cast_possible_wrap)]

use caisson_vmm::seccomp::{Role, VIOLATION_STATUS, filter, report_violations};
use libc::*;

type Call = (c_long, [c_long; 6]);

const BAD: c_long = -1;
const NOTHING: [c_long; 6] = [BAD; 6];

/// Whether a child that is confined to `role`, if any, gets to make `call`.
fn gets_through(role: Option<Role>, (number, [a, b, c, d, e, f]): Call) -> bool {
    let program = role.map(|role| filter(role).unwrap());
    // SAFETY: the child allocates nothing and takes no lock, and the calls touch no memory.
    let status = unsafe {
        let child = fork();
        if child == 0 {
            close(STDERR_FILENO);
            let confined =
                program.as_ref().is_none_or(|program| seccompiler::apply_filter(program).is_ok());
            if !confined {
                _exit(1);
            }
            syscall(number, a, b, c, d, e, f);
            _exit(0);
        }
        let mut status = 0;
        assert_eq!(waitpid(child, &mut status, 0), child);
        status
    };
    assert!(
        WIFEXITED(status) && [0, VIOLATION_STATUS].contains(&WEXITSTATUS(status)),
        "{status:#x}"
    );
    WEXITSTATUS(status) == 0
}

#[test]
fn no_thread_can_reach_beyond_its_descriptors() {
    report_violations().unwrap();
    let plain = [
        SYS_open,
        SYS_openat,
        SYS_openat2,
        SYS_open_by_handle_at,
        SYS_socket,
        SYS_socketpair,
        SYS_connect,
        SYS_bind,
        SYS_listen,
        SYS_sendmsg,
        SYS_sendmmsg,
        SYS_setsockopt,
        SYS_io_uring_setup,
        SYS_io_uring_enter,
        SYS_execve,
        SYS_execveat,
        SYS_ptrace,
        SYS_process_vm_writev,
        SYS_pidfd_send_signal,
        SYS_unshare,
        SYS_bpf,
        SYS_ftruncate,
    ];
    let (nobody, executable) = (c_long::from(i32::MAX), c_long::from(PROT_EXEC));
    let by_argument = [
        (SYS_kill, [nobody, 0, 0, 0, 0, 0]),
        (SYS_tgkill, [nobody, nobody, 0, 0, 0, 0]),
        (SYS_sendto, [BAD, 0, 0, 0, 1 << 32, 16]),
        (SYS_mmap, [0, 0, executable, 0, BAD, 0]),
        (SYS_mprotect, [1, 0, executable, 0, 0, 0]),
        (SYS_clone, [CLONE_SIGHAND.into(), 0, 0, 0, 0, 0]),
        (SYS_ioctl, [BAD, TIOCSTI as c_long, 0, 0, 0, 0]),
        (SYS_fcntl, [BAD, F_SETOWN.into(), 0, 0, 0, 0]),
        (SYS_pwrite64, [BAD, 0, 0, 0, 0, 0]),
    ];
    for call in plain.map(|number| (number, NOTHING)).into_iter().chain(by_argument) {
        assert!(gets_through(None, call), "{call:?}");
        for role in Role::ALL {
            assert!(!gets_through(Some(role), call), "{role:?} can make {call:?}");
        }
    }
}

#[test]
fn each_role_has_its_own_calls_and_not_the_others() {
    report_violations().unwrap();
    let allowed = |call| {
        Role::ALL.into_iter().filter(|role| gets_through(Some(*role), call)).collect::<Vec<_>>()
    };
    let kvm = |request| (SYS_ioctl, [BAD, request, 0, 0, 0, 0]);
    let (create_vm, run) = (0xae01, 0xae80);
    assert_eq!(allowed(kvm(create_vm)), [Role::Starter]);
    assert_eq!(allowed(kvm(run)), [Role::Starter, Role::Vcpu]);
    assert_eq!(allowed((SYS_recvmsg, NOTHING)), [Role::Network]);
    assert_eq!(
        allowed((SYS_pwrite64, [caisson_vmm_protocol::SCRATCH_FD.into(), 0, 0, BAD, 0, 0])),
        [Role::Devices]
    );
    assert_eq!(allowed((SYS_sendto, [BAD, 0, 0, 0, 0, 0])), Role::ALL[..4]);
}
