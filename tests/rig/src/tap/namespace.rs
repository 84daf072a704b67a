//! Where clients run: private network, mount and PID namespaces, with an `/etc` of their own.
//!
//! The only interface beside loopback is the TAP device, so a client can reach nothing but the
//! gateway. None of this machine's proxies, roots or registries is known there.

use std::fs;
use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::Ipv4Addr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Mutex;

use caisson_guest_link::{GUEST_ADDRESS, GUEST_MAC, MTU, ROUTER_ADDRESS};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketFlags,
    SocketType,
};
use tempfile::TempDir;

use crate::{Outcome, python_tools};

/// What programs need of the machine's `/etc` in order to start.
const HOST_ETC_FILES: &str = "alternatives group java* ld.so.cache maven os-release passwd protocols services \
                        ssl/openssl.cnf ssl/certs/java/cacerts";

pub(super) struct Namespace {
    holder: Child,
    channel: Mutex<OwnedFd>,
    /// Holds `etc`, `home`, and `trust` for what `caisson_trust` leaves.
    root: TempDir,
}

impl Namespace {
    /// Makes the namespaces, in which `ca_pem` is trusted, and gives the TAP device's descriptor.
    pub(super) fn create(ca_pem: &str) -> (Self, OwnedFd) {
        let root = tempfile::tempdir().unwrap();
        populate_etc(root.path(), ca_pem);
        let (family, kind) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let (ours, its) =
            rustix::net::socketpair(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        let mut holder = Command::new("unshare");
        if !rustix::process::geteuid().is_root() {
            holder.arg("--map-root-user");
        }
        holder.args(["--net", "--mount", "--pid", "--fork", "--mount-proc", "sh", "-c"]);
        holder.arg(r#"mount --bind "$0" /etc && exec /usr/bin/python3 -ISc "$1""#);
        holder.arg(root.path().join("etc")).arg(include_str!("holder.py")).stdin(its);
        holder.env_clear().env("PATH", "/usr/bin:/bin");
        let child = holder.spawn().expect("cannot run unshare");
        drop(holder);
        let namespace = Self { holder: child, channel: Mutex::new(ours), root };

        let tap = namespace.descriptor("tap");
        let mac = GUEST_MAC.map(|byte| format!("{byte:02x}")).join(":");
        // A TAP device drops what does not fit its queue, where a guest's card would wait.
        let script = format!(
            "link set lo up\nlink set eth0 addrgenmode none
            link set eth0 address {mac} mtu {MTU} txqueuelen 16384 up
            address add {GUEST_ADDRESS}/24 dev eth0\nroute add default via {ROUTER_ADDRESS}\n"
        );
        fs::write(namespace.home().join(".network"), script).unwrap();
        Outcome::of(namespace.command("ip").args(["-batch", ".network"])).ok();
        (namespace, tap)
    }

    pub(super) fn home(&self) -> PathBuf {
        self.root.path().join("home")
    }

    pub(super) fn etc(&self) -> PathBuf {
        self.root.path().join("etc")
    }

    pub(super) fn command(&self, program: &str) -> Command {
        let pid = self.holder.id();
        let mut command = Command::new("nsenter");
        if !rustix::process::geteuid().is_root() {
            command.args(["--user", "--preserve-credentials"]);
        }
        command.args([format!("--target={pid}"), format!("--pid=/proc/{pid}/ns/pid_for_children")]);
        command.args(["--net", "--mount", "env", "-C"]).arg(self.home()).arg(program);
        // The toolchain itself: rustup's stand-ins would look for it under the new home.
        let toolchain = Path::new(env!("CARGO")).parent().unwrap().display();
        let (tools, path) = (python_tools(), std::env::var("PATH").unwrap());
        let path = format!("{}:{toolchain}:/usr/bin:/usr/sbin:{path}", tools.display());
        command.env_clear().env("PATH", path).env("HOME", self.home()).env("LANG", "C.UTF-8");
        // Where these keep the machine's settings depends on how they were built.
        command.env("GIT_CONFIG_SYSTEM", "/etc/gitconfig");
        command.env("npm_config_globalconfig", "/etc/npmrc");
        // Newer Go compiles its own library at first use, which no test should repeat.
        command.env("GOCACHE", tools.join("../../go"));
        command.envs(caisson_trust::environment(&self.root.path().join("trust")));
        command
    }

    /// A new `tcp` or `udp` socket inside, or the `tap` device.
    pub(super) fn descriptor(&self, kind: &str) -> OwnedFd {
        let (answer, descriptor) = self.ask(kind);
        descriptor.unwrap_or_else(|| {
            panic!("no {kind} ({answer}); the rig needs /dev/net/tun, and root or user namespaces")
        })
    }

    /// What glibc's resolver finds inside.
    pub(super) fn lookup(&self, name: &str) -> io::Result<Ipv4Addr> {
        let (answer, _) = self.ask(&format!("lookup {name}"));
        answer.parse().map_err(|_| io::Error::new(io::ErrorKind::NotFound, answer))
    }

    fn ask(&self, request: &str) -> (String, Option<OwnedFd>) {
        let channel = self.channel.lock().unwrap();
        let (mut text, mut space) = ([0; 1024], [MaybeUninit::uninit(); 64]);
        let mut passed = RecvAncillaryBuffer::new(&mut space);
        let received = rustix::net::send(&*channel, request.as_bytes(), SendFlags::NOSIGNAL)
            .and_then(|_| {
                let into = &mut [IoSliceMut::new(&mut text)];
                rustix::net::recvmsg(&*channel, into, &mut passed, RecvFlags::CMSG_CLOEXEC)
            });
        let descriptor = passed.drain().find_map(|message| match message {
            RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
            _ => None,
        });
        let length = received.map_or(0, |received| received.bytes);
        (String::from_utf8_lossy(&text[..length]).into_owned(), descriptor)
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        if let Ok(channel) = self.channel.get_mut()
            && rustix::net::shutdown(&*channel, rustix::net::Shutdown::Both).is_ok()
        {
            let _ = self.holder.wait();
        }
    }
}

fn populate_etc(root: &Path, ca_pem: &str) {
    let etc = root.join("etc");
    for dir in ["home", "etc/apt/apt.conf.d", "etc/apt/sources.list.d", "etc/apt/preferences.d"] {
        fs::create_dir_all(root.join(dir)).unwrap();
    }
    // What the machine lacks, its programs do not need.
    let copy = format!(r#"cp -RP --parents $(ls -d {HOST_ETC_FILES} 2>/dev/null) "$0""#);
    Outcome::of(Command::new("sh").args(["-c", &copy]).arg(&etc).current_dir("/etc")).ok();
    fs::write(etc.join("resolv.conf"), format!("nameserver {ROUTER_ADDRESS}\n")).unwrap();
    fs::write(etc.join("hosts"), "127.0.0.1 localhost\n").unwrap();
    fs::write(etc.join("nsswitch.conf"), "passwd: files\ngroup: files\nhosts: files dns\n")
        .unwrap();
    caisson_trust::install(root, &root.join("trust"), ca_pem).unwrap();
}
