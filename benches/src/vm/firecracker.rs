//! The peer of the VM rows, with caisson's kernel, agent, image and sizes.
//!
//! It does less than our side: it has no jailer or records. Its restored guests have no network card
//! and share one writable disk, which is sound only because their commands write nothing to it.

use std::env;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use caisson_agent_protocol::Request;
use caisson_guest_tests::{DEADLINE, Ran, root};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::agent::Agent;
use super::{COMMAND, DISK_MIB, MEMORY_MIB};

const COMMAND_LINE: &str = "console=ttyS0 quiet panic=-1 reboot=k pci=off 8250.nr_uarts=1 \
    pty.legacy_count=0 swiotlb=noforce tsc=nowatchdog i8042.noaux i8042.nomux i8042.dumbkbd";
/// Lets the kernel finish what it does after a boot, so that no restored guest has to.
const SETTLING: Duration = Duration::from_millis(2500);

/// The program that `FIRECRACKER` names, or else the one on the path.
pub fn program() -> io::Result<PathBuf> {
    let advice = "Firecracker is not installed; get 1.16.1 from \
        github.com/firecracker-microvm/firecracker, and run `make bench FIRECRACKER=PATH`";
    let folders = env::var_os("PATH").unwrap_or_default();
    let installed =
        || env::split_paths(&folders).map(|it| it.join("firecracker")).find(|it| it.exists());
    let path = env::var_os("FIRECRACKER").map(PathBuf::from).or_else(installed);
    let path = path.and_then(|path| fs::canonicalize(path).ok());
    path.filter(|it| it.is_file()).ok_or_else(|| io::Error::new(io::ErrorKind::Unsupported, advice))
}

/// A folder with the program, the guest's parts, and a snapshot named `base`.
pub struct Firecracker {
    folder: TempDir,
    ca_pem: String,
}

/// A process, which is killed when this is dropped.
pub struct Vm {
    process: Child,
    folder: TempDir,
    api: Option<BufReader<UnixStream>>,
}

impl Firecracker {
    pub fn prepare(ca_pem: &str) -> io::Result<Self> {
        let this = Self { folder: tempfile::tempdir()?, ca_pem: ca_pem.into() };
        let assets = root().join("target/assets");
        fs::copy(program()?, this.path("firecracker"))?;
        for name in ["vmlinux", "agent.cpio", "empty-disk"] {
            let mut zstd = Command::new("zstd");
            zstd.args(["-dq", "--sparse"]).arg(assets.join(format!("{name}.zst")));
            zstd.arg("-o").arg(this.path(name));
            Ran::of(&mut zstd, b"").ok();
        }
        this.copy("empty-disk", "disk");
        File::options().write(true).open(this.path("disk"))?.set_len(DISK_MIB << 20)?;

        let (mut vm, mut agent) = this.boot("disk", None)?;
        agent.apply_layer(&fs::read(assets.join("busybox.tar.zst"))?)?;
        agent.set_up(ca_pem)?;
        agent.run(&COMMAND)?;
        std::thread::sleep(SETTLING);
        agent.call(&Request::Freeze { disk: true })?;
        this.copy("disk", "clean-disk");
        agent.call(&Request::Thaw)?;
        drop(agent);
        this.snapshot(&mut vm, "base")?;
        Ok(this)
    }

    /// Copies a file of the folder, with its holes.
    pub fn copy(&self, from: &str, to: &str) {
        Ran::of(Command::new("cp").args([from, to]).current_dir(&self.folder), b"").ok();
    }

    /// Boots from a disk in the folder, up to a guest that is ready for a command. With a TAP device,
    /// it has a network card.
    pub fn boot(&self, disk: &str, tap: Option<&str>) -> io::Result<(Vm, Agent)> {
        let cards = Vec::from_iter(tap.map(|tap| json!({ "iface_id": "0", "host_dev_name": tap })));
        let config = json!({
            "boot-source": {
                "kernel_image_path": self.path("vmlinux"),
                "initrd_path": self.path("agent.cpio"),
                "boot_args": COMMAND_LINE,
            },
            "drives": [{ "drive_id": "root", "path_on_host": self.path(disk), "is_root_device": false }],
            "machine-config": { "vcpu_count": 1, "mem_size_mib": MEMORY_MIB, "track_dirty_pages": true },
            "vsock": { "guest_cid": 3, "uds_path": "vsock" },
            "entropy": {},
            "network-interfaces": cards,
        });
        let path = self.path("config.json");
        fs::write(&path, config.to_string())?;
        let vm = self.spawn(&[Path::new("--config-file"), &path])?;
        self.greet(vm, Duration::from_millis(20))
    }

    /// Restores a snapshot in the folder, up to a guest that is ready for a command.
    pub fn restore(&self, name: &str) -> io::Result<(Vm, Agent)> {
        let mut vm = self.spawn(&[])?;
        let load = json!({
            "snapshot_path": self.path(name),
            "mem_backend": { "backend_type": "File", "backend_path": self.memory(name) },
            "track_dirty_pages": true,
            "resume_vm": true,
        });
        vm.request("PUT", "/snapshot/load", &load)?;
        self.greet(vm, Duration::from_millis(1))
    }

    /// Pauses, writes the changed pages over the memory file of that name, and resumes.
    pub fn snapshot(&self, vm: &mut Vm, name: &str) -> io::Result<()> {
        let (state, memory) = (self.path(name), self.memory(name));
        let diff =
            json!({ "snapshot_type": "Diff", "snapshot_path": state, "mem_file_path": memory });
        vm.request("PATCH", "/vm", &json!({ "state": "Paused" }))?;
        vm.request("PUT", "/snapshot/create", &diff)?;
        vm.request("PATCH", "/vm", &json!({ "state": "Resumed" }))
    }

    pub fn remove(&self, name: &str) -> io::Result<()> {
        fs::remove_file(self.path(name)).and_then(|()| fs::remove_file(self.memory(name)))
    }

    fn spawn(&self, arguments: &[&Path]) -> io::Result<Vm> {
        let folder = tempfile::tempdir()?;
        let log = File::create(folder.path().join("log"))?;
        let mut command = Command::new(self.path("firecracker"));
        command.args(["--api-sock", "api", "--level", "Error"]).args(arguments);
        command.current_dir(&folder).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        Ok(Vm { process: command.spawn()?, folder, api: None })
    }

    fn greet(&self, mut vm: Vm, pause: Duration) -> io::Result<(Vm, Agent)> {
        // A restored guest drops the connections that come before it has heard of the restore.
        let agent = vm.retry(pause, |folder| {
            let mut agent = Agent::connect(&folder.join("vsock"))?;
            agent.set_up(&self.ca_pem).map(|()| agent)
        })?;
        Ok((vm, agent))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn memory(&self, name: &str) -> PathBuf {
        self.path(name).with_extension("memory")
    }
}

impl Vm {
    /// A new connection to the agent, tried again after each `pause`. A snapshot ends the old ones.
    pub fn agent(&mut self, pause: Duration) -> io::Result<Agent> {
        self.retry(pause, |folder| Agent::connect(&folder.join("vsock")))
    }

    fn retry<T>(
        &mut self,
        pause: Duration,
        attempt: impl Fn(&Path) -> io::Result<T>,
    ) -> io::Result<T> {
        let start = Instant::now();
        loop {
            match attempt(self.folder.path()) {
                Err(error) if self.process.try_wait()?.is_some() || start.elapsed() > DEADLINE => {
                    let log = fs::read_to_string(self.folder.path().join("log"))?;
                    return Err(io::Error::other(format!("{error}; Firecracker said: {log}")));
                }
                Err(_) => std::thread::sleep(pause),
                done => return done,
            }
        }
    }

    /// Sends a request that must be answered with 204.
    fn request(&mut self, method: &str, path: &str, body: &Value) -> io::Result<()> {
        let connect = |folder: &Path| UnixStream::connect(folder.join("api")).map(BufReader::new);
        let mut api = match self.api.take() {
            Some(api) => api,
            None => self.retry(Duration::from_micros(500), connect)?,
        };
        let body = body.to_string();
        let head = format!("{method} {path} HTTP/1.1\r\nContent-Length: {}\r\n\r\n", body.len());
        api.get_mut().write_all((head + &body).as_bytes())?;
        let mut answer = String::new();
        while !answer.ends_with("\r\n\r\n") && api.read_line(&mut answer)? > 0 {}
        if !answer.starts_with("HTTP/1.1 204") {
            api.buffer().read_to_string(&mut answer)?;
            return Err(io::Error::other(format!("{method} {path}: {answer}")));
        }
        self.api = Some(api);
        Ok(())
    }
}

impl Drop for Vm {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}
