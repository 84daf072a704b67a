//! What QEMU is given: its jail, its options and the files that it boots.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use caisson_jail::{Bounds, EmulatorJail, Installation};
use caisson_tunnel::{LAYERS_TAG, VMM_PATH};
use rustix::fs::{Access, MemfdFlags, access, memfd_create};

use super::disk;
use crate::{LaunchError, Programs};

pub(super) const PORT_FD: RawFd = 3;
pub(super) const KERNEL_FD: RawFd = 4;
pub(super) const INITRAMFS_FD: RawFd = 5;
pub(super) const DISK_FD: RawFd = 6;

/// The machine gets three quarters of this host's memory, within these bounds. Pages are taken
/// only when used, but each GiB costs 16 MiB of tables and some time at boot.
const MEMORY_MIB: std::ops::RangeInclusive<u64> = 1024..=8192;
const MAX_PROCESSORS: usize = 8;
/// Memory that QEMU may use beside its machine's. Translated code takes up to 1 GiB.
const SPARE_MEMORY_MIB: u64 = 1536;
/// QEMU has a thread for each processor, and up to 64 for files.
const MAX_THREADS: u64 = 256;

/// Where distributions keep QEMU's libraries and firmware, beneath each of [`PREFIXES`] and beneath
/// QEMU's own. Not all of `share`: in `~/.local` that holds the data folder.
const PARTS: [&str; 5] = ["lib", "lib64", "share/qemu", "share/qemu-firmware", "share/seabios"];
const PREFIXES: [&str; 3] = ["/", "/usr", "/usr/local"];
const OTHER_FILES: [&str; 4] =
    ["/etc/ld.so.cache", "/etc/alternatives", "/nix/store", "/gnu/store"];
/// The variables that QEMU inherits. The daemon's others may hold tokens.
const VARIABLES: [&str; 3] = ["PATH", "LD_LIBRARY_PATH", "QEMU_MODULE_DIR"];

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

/// A jail in which QEMU can read its own files and the layers, and write its disk. This blocks.
pub(super) fn jail(executable: PathBuf, layers_dir: &Path) -> io::Result<EmulatorJail> {
    let disk = disk::create(layers_dir).map_err(|error| {
        io::Error::other(format!("cannot make its disk in {}: {error}", layers_dir.display()))
    })?;
    let real = executable.canonicalize()?;
    let prefixes = PREFIXES.into_iter().map(Path::new).chain(real.ancestors().nth(2));
    let parts = prefixes.flat_map(|prefix| PARTS.map(|part| prefix.join(part)));
    let variable = |name: &str| {
        let mut variable = OsString::from(format!("{name}="));
        variable.push(std::env::var_os(name)?);
        Some(variable)
    };
    EmulatorJail::new(Installation {
        executable,
        trial_argument: "-version",
        environment: VARIABLES.into_iter().filter_map(variable).collect(),
        readable: parts.chain(OTHER_FILES.map(PathBuf::from)).collect(),
        shared: layers_dir.into(),
        bounds: Bounds {
            memory_mib: memory_mib() + SPARE_MEMORY_MIB,
            threads: MAX_THREADS,
            cpu_percent: None,
            file_mib: disk.metadata()?.len() >> 20,
            // Short of descriptors, 9p closes files and reopens them by name, which they may have lost.
            descriptors: u64::MAX,
        },
        disk,
    })
}

/// QEMU's arguments. Its working folder is `layers_dir`.
pub(super) fn arguments(layers_dir: &Path, tsc_khz: u128) -> Vec<OsString> {
    let path = |number: RawFd| format!("/proc/self/fd/{number}");
    let processors =
        std::thread::available_parallelism().map_or(1, |n| n.get().min(MAX_PROCESSORS));
    // By default a full host disk would pause the whole machine.
    let drive = "file.locking=off,format=raw,if=virtio,cache=unsafe,discard=unmap,werror=report";
    let share = "path=.,security_model=none,readonly=on,multidevs=remap";
    let options: &[[&str; 2]] = &[
        ["-display", "none"],
        ["-nic", "none"],
        ["-serial", "stdio"],
        ["-sandbox", "on,obsolete=deny,elevateprivileges=deny,spawn=deny"],
        ["-accel", "tcg,thread=multi"],
        ["-machine", "q35,sata=off,smbus=off"],
        // With erms, programs copy with `rep movsb`, which QEMU does a byte at a time.
        ["-cpu", "max,-erms"],
        ["-smp", &(1 + processors).to_string()],
        ["-m", &memory_mib().to_string()],
        ["-kernel", &path(KERNEL_FD)],
        ["-initrd", &path(INITRAMFS_FD)],
        ["-append", &format!("{COMMAND_LINE} tsc_early_khz={tsc_khz}")],
        ["-device", "virtio-balloon-pci,free-page-reporting=on"],
        ["-device", "virtio-rng-pci"],
        ["-device", "virtio-serial-pci,max_ports=2"],
        ["-chardev", &format!("socket,id=tunnel,fd={PORT_FD}")],
        ["-device", "virtserialport,chardev=tunnel"],
        ["-drive", &format!("file={},{drive}", path(DISK_FD))],
        ["-virtfs", &format!("local,mount_tag={LAYERS_TAG},{share}")],
    ];
    let flags = ["-nodefaults", "-no-user-config", "-no-reboot"];
    let rest = flags.iter().chain(options.as_flattened()).map(OsString::from);
    ["-name".into(), name(layers_dir)].into_iter().chain(rest).collect()
}

/// The kernel, and an initramfs with the relay and the VMM.
pub(super) fn boot_files(programs: Programs) -> io::Result<[File; 2]> {
    let initramfs = unpack(programs.relay_cpio_zst)?;
    append_to_cpio(&initramfs, VMM_PATH, programs.vmm)?;
    Ok([unpack(programs.vmlinux_zst)?, initramfs])
}

fn memory_mib() -> u64 {
    let host = rustix::system::sysinfo();
    let host_mib = host.totalram.saturating_mul(host.mem_unit.into()) >> 20;
    (host_mib / 4 * 3).clamp(*MEMORY_MIB.start(), *MEMORY_MIB.end())
}

/// Shows in `ps` which folder the machine serves. In QEMU's options a comma is written twice.
fn name(folder: &Path) -> OsString {
    let parts: Vec<_> = folder.as_os_str().as_bytes().split(|&byte| byte == b',').collect();
    OsString::from_vec([b"guest=caisson:".to_vec(), parts.join(&b",,"[..])].concat())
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
