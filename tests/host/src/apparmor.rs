//! Plays Ubuntu's AppArmor, whose restriction of user namespaces no other kernel has.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::mpsc;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};

/// From now on the calling thread's children can make a user namespace, and inside one get EACCES
/// from `mount` and from running a memfd. Call it as root, or the children cannot be looked at.
pub fn refuse_memfds_in_user_namespaces() {
    // Started first, so that it is not bound itself.
    let (sender, listener) = mpsc::channel();
    std::thread::spawn(move || answer(&listener.recv().unwrap()));

    let step =
        |code: u32, k, jt| libc::sock_filter { code: code.try_into().unwrap(), k, jt, jf: 0 };
    let mut filter = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_execveat.try_into().unwrap(), 2),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_mount.try_into().unwrap(), 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
    ];
    let program = libc::sock_fprog { len: 5, filter: filter.as_mut_ptr() };
    rustix::thread::set_no_new_privs(true).unwrap();
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel reads the program, whose length is right.
    let listener = unsafe { libc::syscall(libc::SYS_seccomp, mode, flags, &raw const program) };
    assert!(listener >= 0, "{}", io::Error::last_os_error());
    // SAFETY: the kernel has just returned this descriptor.
    sender.send(unsafe { OwnedFd::from_raw_fd(listener.try_into().unwrap()) }).unwrap();
}

fn answer(listener: &OwnedFd) {
    let namespace = |process: &str| std::fs::read_link(format!("/proc/{process}/ns/user")).ok();
    loop {
        // SAFETY: it is plain numbers, and the kernel wants them zero.
        let mut call: libc::seccomp_notif = unsafe { std::mem::zeroed() };
        let fd = listener.as_raw_fd();
        // SAFETY: the kernel fills the structure that this request is for.
        if unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_RECV, &raw mut call) } != 0 {
            return;
        }
        let is_by_path = i64::from(call.data.nr) == libc::SYS_execveat
            && call.data.args[0] & 0xffff_ffff == u64::from(libc::AT_FDCWD.cast_unsigned());
        let (error, flags) =
            match is_by_path || namespace(&call.pid.to_string()) == namespace("self") {
                true => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE.try_into().unwrap()),
                false => (-libc::EACCES, 0),
            };
        let reply = libc::seccomp_notif_resp { id: call.id, val: 0, error, flags };
        // SAFETY: the kernel reads the structure that this request is for.
        unsafe { libc::ioctl(fd, libc::SECCOMP_IOCTL_NOTIF_SEND, &raw const reply) };
    }
}
