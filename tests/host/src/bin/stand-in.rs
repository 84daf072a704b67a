//! Takes the VMM's place, and tries what a test tells it to. It aims only at what the test names.

#![allow(clippy::unwrap_used, reason = "only tests use this")]

use std::fs::{self, File};
use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;

use caisson_host_tests::{ProcessInfo, Task, Way};
use caisson_vmm::seccomp::{Role, confine};
use caisson_vmm_protocol::{LINK_FD, SCRATCH_FD};
use caisson_wire::stream::{Receiver, write};
use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap, mprotect};
use rustix::process::{Pid, Signal, getpid, getuid, kill_process};
use rustix::thread::{capabilities, no_new_privs};

const MIB: usize = 1 << 20;

fn main() {
    // As QEMU does, whose place it can take too.
    if std::env::args().nth(1).is_some_and(|argument| argument == "-version") {
        return;
    }
    // As in the VMM: with more arenas, glibc makes system calls that the filters forbid.
    // SAFETY: there is no other thread yet.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
    // SAFETY: this only asks whether a descriptor is open.
    let is_open = |fd: &i32| unsafe { libc::fcntl(*fd, libc::F_GETFD) } >= 0;
    let descriptors: Vec<_> = (0..1024).filter(is_open).collect();
    // SAFETY: whoever started this program left its link there, and nothing else here owns it.
    let link = unsafe { UnixStream::from_raw_fd(LINK_FD) };
    link.set_nonblocking(true).unwrap();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    runtime.block_on(serve(link, descriptors));
}

async fn serve(link: UnixStream, descriptors: Vec<i32>) {
    let (input, mut output) = tokio::net::UnixStream::from_std(link).unwrap().into_split();
    let mut input = Receiver::new(input);
    let (mut kept, mut role) = (Vec::new(), None);
    while let Ok((task, _, mut passed)) = input.receive().await {
        let sent = match task {
            Task::Describe => write(&mut output, &describe(descriptors.clone()), &[]).await,
            Task::Sum => write(&mut output, &kept.iter().map(sum).collect::<Vec<_>>(), &[]).await,
            task => {
                match task {
                    Task::Keep => kept = passed.drain(..).map(File::from).collect(),
                    Task::Confine(index) => role = Some(Role::ALL[index]),
                    _ => {}
                }
                let result = match role {
                    Some(role) => attempt_as(role, task, passed.pop()),
                    None => attempt(task, passed.pop()),
                };
                let result = result.map_err(|error| error.to_string());
                write(&mut output, &result, &[]).await
            }
        };
        sent.unwrap();
    }
}

fn attempt_as(role: Role, task: Task, passed: Option<OwnedFd>) -> io::Result<()> {
    let (done, result) = std::sync::mpsc::sync_channel(1);
    std::thread::spawn(move || {
        confine(role).unwrap();
        done.send(attempt(task, passed)).unwrap();
        // The filters let no thread end alone.
        loop {
            std::thread::park();
        }
    });
    result.recv().unwrap()
}

fn attempt(task: Task, passed: Option<OwnedFd>) -> io::Result<()> {
    match task {
        Task::Describe | Task::Sum | Task::Keep | Task::Confine(_) => {}
        Task::Open(path) => drop(fs::read(path)?),
        Task::Overwrite(path) => fs::write(path, "X")?,
        Task::Dial(path) => drop(UnixStream::connect(path)?),
        Task::Connect(port) => drop(TcpStream::connect((Ipv4Addr::LOCALHOST, port))?),
        Task::Kill(pid) => kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL)?,
        Task::Change(way) => change(way, &passed.unwrap().into())?,
        Task::Echo => {
            let socket = UnixStream::from(passed.unwrap());
            std::thread::spawn(move || {
                io::copy(&mut &socket, &mut &socket)?;
                (&socket).write_all(b"bye")
            });
        }
        Task::WriteScratch(mib) => {
            let scratch = scratch()?;
            scratch.write_all_at(&vec![1; MIB], mib << 20)?;
            scratch.sync_all()?;
        }
        Task::Fill(mib) => {
            let (scratch, bytes) = (scratch()?, vec![1; MIB]);
            (0..mib).try_for_each(|place| scratch.write_all_at(&bytes, place << 20))?;
        }
        Task::Trim(mib) => {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            fallocate(scratch()?, hole, 0, mib << 20)?;
        }
        Task::UseMemory(mib) => {
            let mut memory = vec![0_u8; mib * MIB];
            memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
            std::hint::black_box(memory);
        }
        Task::StartThreads(threads) => {
            for _ in 0..threads {
                std::thread::Builder::new()
                    .spawn(|| std::thread::sleep(std::time::Duration::MAX))?;
            }
        }
        Task::Quit(words) => {
            eprintln!("{words}");
            std::process::exit(7);
        }
    }
    Ok(())
}

fn scratch() -> io::Result<File> {
    // SAFETY: the descriptor was open at the start, and nothing closes it.
    Ok(unsafe { BorrowedFd::borrow_raw(SCRATCH_FD) }.try_clone_to_owned()?.into())
}

fn change(way: Way, file: &File) -> io::Result<()> {
    match way {
        Way::Write => file.write_all_at(b"X", 0),
        Way::Truncate => file.set_len(0),
        Way::Chmod => Ok(rustix::fs::fchmod(file, rustix::fs::Mode::RWXU)?),
        Way::Reopen => {
            let path = format!("/proc/self/fd/{}", file.as_raw_fd());
            File::options().write(true).open(path)?.write_all(b"X")
        }
        // SAFETY: the mapping is new, and its first byte is within the file.
        Way::Map => unsafe {
            let page = mmap(std::ptr::null_mut(), 1, ProtFlags::READ, MapFlags::SHARED, file, 0)?;
            mprotect(page, 1, MprotectFlags::READ | MprotectFlags::WRITE)?;
            page.cast::<u8>().write_volatile(b'X');
            Ok(())
        },
    }
}

fn sum(file: &File) -> u32 {
    let length = usize::try_from(rustix::fs::fstat(file).unwrap().st_size).unwrap();
    // SAFETY: the mapping is new, covers the file, and is never unmapped.
    crc32fast::hash(unsafe {
        let start = mmap(std::ptr::null_mut(), length, ProtFlags::READ, MapFlags::PRIVATE, file, 0);
        std::slice::from_raw_parts(start.unwrap().cast(), length)
    })
}

fn describe(descriptors_at_start: Vec<i32>) -> ProcessInfo {
    let sets = capabilities(None).unwrap();
    ProcessInfo {
        descriptors_at_start,
        variables: std::env::vars().map(|(name, _)| name).collect(),
        pid: getpid().as_raw_pid(),
        // SAFETY: the call takes no pointer.
        leads_session: unsafe { libc::getsid(0) } == getpid().as_raw_pid(),
        uid: getuid().as_raw(),
        capabilities: (sets.effective | sets.permitted | sets.inheritable).bits(),
        no_new_privs: no_new_privs().unwrap(),
        host_name: rustix::system::uname().nodename().to_string_lossy().into(),
        entries_in_root: fs::read_dir("/").map_or(0, Iterator::count),
        may_use_first_processor: rustix::thread::sched_getaffinity(None).unwrap().is_set(0),
    }
}
