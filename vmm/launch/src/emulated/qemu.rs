//! Runs QEMU. Everything that it is given is a nameless file, and the kernel kills it when this
//! process ends, so that even SIGKILL leaves nothing behind.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, PipeReader, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use caisson_jail::one_line;
use caisson_tunnel::{LAYERS_TAG, VMM_PATH};
use rustix::fs::{Access, MemfdFlags, access, memfd_create};
use rustix::io::{Errno, FdFlags, fcntl_setfd};
use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};
use tokio::sync::watch;

use super::clock::Reading;
use super::{disk, settled};
use crate::{LaunchError, Programs};

/// The machine gets three quarters of this host's memory, within these bounds. Pages are taken
/// only when used, but each GiB costs 16 MiB of tables and some time at boot.
const MEMORY_MIB: std::ops::RangeInclusive<u64> = 1024..=8192;
const MAX_PROCESSORS: usize = 8;
/// How much of the end of QEMU's messages and of the machine's console is kept, to explain a death.
const MAX_OUTPUT: usize = 2048;
/// How long a QEMU that has closed the tunnel may take to exit and say why.
const EXIT_TIMEOUT: Duration = Duration::from_secs(10);

/// The emulator's clock is this host's, on every processor, so the kernel need not doubt it. Nor
/// may it refine that clock's rate, as the initcall named here would: KVM keeps the first figure,
/// and if the second is higher, a guest's counter stands still.
///
/// The first processor is left idle. Whenever another restores its FPU, QEMU's `cpu_clear_ignne`
/// rewrites the first one's `hflags2` with no lock, which can undo an entry to a guest or an exit.
const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 reboot=t mitigations=off tsc=reliable \
    no_timer_check pty.legacy_count=0 rcupdate.rcu_expedited=1 \
    initcall_blacklist=init_tsc_clocksource isolcpus=managed_irq,domain,0 irqaffinity=1-N";

/// Finds QEMU's x86-64 system emulator on `PATH`.
pub fn find_qemu() -> Result<PathBuf, LaunchError> {
    let path = std::env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    std::env::split_paths(&path)
        .map(|folder| folder.join("qemu-system-x86_64"))
        .find(|file| file.is_absolute() && file.is_file() && access(file, Access::EXEC_OK).is_ok())
        .ok_or(LaunchError::NoQemu)
}

/// The running machine. Dropping this kills it.
#[derive(Debug)]
pub(super) struct Qemu(Watcher);

/// Can end the machine and learn of its end, and does not keep it alive.
#[derive(Debug, Clone)]
pub(super) struct Watcher {
    pidfd: Arc<OwnedFd>,
    killed_for: Arc<OnceLock<String>>,
    cause: watch::Receiver<Option<String>>,
}

impl Qemu {
    /// Starts the machine, and returns this end of its virtio-serial port. This blocks briefly.
    pub fn start(
        executable: &Path,
        programs: Programs,
        layers_dir: &Path,
    ) -> io::Result<(Self, UnixStream)> {
        let (port, far_end) = UnixStream::pair()?;
        let (output, writer) = io::pipe()?;
        let mut command = command(executable, programs, layers_dir, far_end)?;
        command.stdin(Stdio::null()).stdout(writer.try_clone()?).stderr(writer);

        let (started, pidfd) = mpsc::channel();
        let (ended, cause) = watch::channel(None);
        let killed_for = Arc::new(OnceLock::new());
        let reason = killed_for.clone();
        // The kernel ties a child's life to the thread that made it, so that one must stay.
        std::thread::Builder::new().name("caisson-qemu".into()).spawn(move || {
            let spawned = command.spawn();
            drop(command);
            match spawned {
                Err(error) => drop(started.send(Err(error))),
                Ok(child) => {
                    let pidfd = process::pidfd_open(Pid::from_child(&child), PidfdFlags::empty());
                    if started.send(pidfd.map_err(Into::into)).is_ok() {
                        ended.send_replace(Some(attend(child, output, &reason)));
                    }
                }
            }
        })?;
        let pidfd = Arc::new(pidfd.recv().map_err(io::Error::other)??);
        Ok((Self(Watcher { pidfd, killed_for, cause }), port))
    }

    pub fn watcher(&self) -> Watcher {
        self.0.clone()
    }
}

impl Drop for Qemu {
    fn drop(&mut self) {
        self.0.kill("its owner is gone".into());
    }
}

impl Watcher {
    pub fn kill(&self, reason: String) {
        let _ = self.killed_for.set(reason);
        let _ = process::pidfd_send_signal(&self.pidfd, Signal::KILL);
    }

    /// Ends the machine because its tunnel failed. If that was QEMU's doing, its own words are best.
    pub async fn end(&self, error: &io::Error) {
        if error.kind() == io::ErrorKind::InvalidData
            || tokio::time::timeout(EXIT_TIMEOUT, self.ended()).await.is_err()
        {
            self.kill(error.to_string());
        }
    }

    /// Why the machine ended, if it has.
    pub fn cause(&self) -> Option<String> {
        self.cause.borrow().clone()
    }

    /// Waits until the machine has ended, and says why.
    pub async fn ended(&self) -> String {
        settled(&self.cause).await
    }
}

/// Waits for QEMU to end, and describes that.
fn attend(mut child: Child, mut output: PipeReader, killed_for: &OnceLock<String>) -> String {
    let (mut tail, mut chunk) = (Vec::new(), [0; MAX_OUTPUT]);
    loop {
        match output.read(&mut chunk) {
            Ok(length @ 1..) => tail.extend_from_slice(&chunk[..length]),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => break,
        }
        tail.drain(..tail.len().saturating_sub(MAX_OUTPUT));
    }
    let status = child.wait().map_or_else(|error| error.to_string(), |status| status.to_string());
    let how = killed_for.get().cloned().unwrap_or_else(|| format!("QEMU ended with {status}"));
    match one_line(&tail) {
        words if words.is_empty() => how,
        words => format!("{how}, after saying: {words}"),
    }
}

fn command(
    executable: &Path,
    programs: Programs,
    layers_dir: &Path,
    port: UnixStream,
) -> io::Result<Command> {
    let start = Reading::now();
    let kernel = unpack(programs.vmlinux_zst)?;
    let initramfs = unpack(programs.relay_cpio_zst)?;
    append_to_cpio(&initramfs, VMM_PATH, programs.vmm)?;
    let disk = disk::create(layers_dir).map_err(|error| {
        io::Error::other(format!("cannot make its disk in {}: {error}", layers_dir.display()))
    })?;
    let path = |file: &File| format!("/proc/self/fd/{}", file.as_raw_fd());

    let host = rustix::system::sysinfo();
    let host_mib = host.totalram.saturating_mul(host.mem_unit.into()) >> 20;
    let memory_mib = (host_mib / 4 * 3).clamp(*MEMORY_MIB.start(), *MEMORY_MIB.end());
    let processors =
        std::thread::available_parallelism().map_or(1, |n| n.get().min(MAX_PROCESSORS));

    let mut command = Command::new(executable);
    command
        .args(["-name", "caisson", "-nodefaults", "-no-user-config", "-no-reboot"])
        .args(["-display", "none", "-nic", "none", "-serial", "stdio"])
        .args(["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"])
        .args(["-accel", "tcg,thread=multi", "-machine", "q35,sata=off,smbus=off"])
        // With erms, programs copy with `rep movsb`, which QEMU does a byte at a time.
        .args(["-cpu", "max,-erms"])
        .args(["-smp", &(1 + processors).to_string(), "-m", &memory_mib.to_string()])
        .args(["-kernel", &path(&kernel), "-initrd", &path(&initramfs)])
        .args(["-append", &format!("{COMMAND_LINE} tsc_early_khz={}", start.khz_since())])
        .args(["-device", "virtio-balloon-pci,free-page-reporting=on"])
        .args(["-device", "virtio-rng-pci"])
        .args(["-device", "virtio-serial-pci,max_ports=2"])
        .args(["-chardev", &format!("socket,id=tunnel,fd={}", port.as_raw_fd())])
        .args(["-device", "virtserialport,chardev=tunnel"])
        // By default a full host disk would pause the whole machine.
        .arg("-drive")
        .arg(format!(
            "file={},file.locking=off,format=raw,if=virtio,cache=unsafe,discard=unmap,werror=report",
            path(&disk)
        ))
        .arg("-virtfs")
        .arg(share(layers_dir));

    let inherited: [OwnedFd; 4] = [kernel.into(), initramfs.into(), disk.into(), port.into()];
    let parent = process::getpid();
    let prepare = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(parent) {
            return Err(Errno::SRCH.into());
        }
        // Ctrl-C must not reach QEMU: the daemon needs it to suspend the sandboxes.
        process::setsid()?;
        // Short of descriptors, 9p closes files and reopens them by name, which they may have lost.
        let most = process::getrlimit(Resource::Nofile).maximum;
        process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
        Ok(inherited.iter().try_for_each(|fd| fcntl_setfd(fd, FdFlags::empty()))?)
    };
    // SAFETY: `prepare` makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(prepare) };
    Ok(command)
}

/// The option that shares `folder`. In QEMU's options a comma is written twice.
fn share(folder: &Path) -> OsString {
    let options = "security_model=none,readonly=on,multidevs=remap";
    let parts: Vec<_> = folder.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    let mut option = format!("local,mount_tag={LAYERS_TAG},{options},path=").into_bytes();
    option.extend(parts.join(&b",,"[..]));
    OsString::from_vec(option)
}

fn unpack(compressed: &[u8]) -> io::Result<File> {
    let file = File::from(memfd_create(c"caisson-boot", MemfdFlags::CLOEXEC)?);
    zstd::stream::copy_decode(compressed, &file)?;
    Ok(file)
}

/// Adds a file to an initramfs. The kernel reads on past an archive's end, and needs no last entry.
fn append_to_cpio(mut archive: &File, path: &str, contents: &[u8]) -> io::Result<()> {
    // Inode, mode, owner, group, links, time, size, two devices, length of the name, checksum.
    let fields = [1, 0o100400, 0, 0, 1, 0, contents.len(), 0, 0, 0, 0, path.len() + 1, 0];
    let header = format!("070701{}{path}\0", fields.map(|field| format!("{field:08x}")).concat());
    for part in [&[], header.as_bytes(), contents] {
        io::Write::write_all(&mut archive, part)?;
        let padding = (4 - archive.metadata()?.len() % 4) % 4;
        io::copy(&mut io::repeat(0).take(padding), &mut archive)?;
    }
    Ok(())
}
