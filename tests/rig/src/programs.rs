//! Runs other programs: to their end, or as servers that cannot outlive this process.

mod servers;
mod web;

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::net::{AddressFamily, SocketFlags, SocketType};
use tempfile::TempDir;

pub use self::web::Offer;
use crate::TIME_LIMIT;

/// How a program ended, and what it printed.
#[derive(Debug)]
#[must_use]
pub struct Outcome {
    /// Its exit status; `None` if a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Outcome {
    /// Runs `command` to its end.
    #[track_caller]
    pub fn of(command: &mut Command) -> Self {
        let program = command.get_program().display().to_string();
        let output = command.output().unwrap_or_else(|error| panic!("{program}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (stdout, stderr) = (text(&output.stdout), text(&output.stderr));
        Self { code: output.status.code(), stdout, stderr }
    }

    /// The standard output of a program that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        let Self { code, stdout, stderr } = self;
        assert!(code == Some(0), "exit status {code:?}\n{stdout}\n{stderr}");
        stdout
    }

    /// The standard error of a program that must have failed, and not by running out of time.
    #[track_caller]
    pub fn failed(self) -> String {
        let Self { code, stdout, stderr } = self;
        assert!(matches!(code, Some(1..124 | 128 | 255)), "status {code:?}\n{stdout}\n{stderr}");
        stderr
    }
}

/// The `bin` folder that `tests/rig/setup` fills.
pub fn python_tools() -> PathBuf {
    let home = || Path::new(&std::env::var_os("HOME").unwrap()).join(".cache");
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|dir| !dir.is_empty());
    let tools = cache.map_or_else(home, PathBuf::from).join("caisson/venv/bin");
    assert!(tools.is_dir(), "{} is missing; run tests/rig/setup", tools.display());
    tools
}

/// A real server program on 127.0.0.1.
pub struct Server {
    child: Child,
    place: Place,
}

/// A folder and a port for a server that is about to start.
struct Place {
    dir: TempDir,
    port: u16,
    /// Bound but not listening: the kernel gives the port to nobody else, yet a server that sets
    /// `SO_REUSEADDR`, as all do, can take it by number.
    _reservation: OwnedFd,
}

impl Place {
    fn new() -> Self {
        let (family, kind) = (AddressFamily::INET, SocketType::STREAM);
        let socket = rustix::net::socket_with(family, kind, SocketFlags::CLOEXEC, None).unwrap();
        rustix::net::sockopt::set_socket_reuseaddr(&socket, true).unwrap();
        rustix::net::bind(&socket, &SocketAddrV4::new(Ipv4Addr::LOCALHOST, 0)).unwrap();
        let address = SocketAddrV4::try_from(rustix::net::getsockname(&socket).unwrap()).unwrap();
        Self { dir: tempfile::tempdir().unwrap(), port: address.port(), _reservation: socket }
    }

    /// Writes a file, and gives its path.
    fn write(&self, name: &str, content: &str) -> String {
        let path = self.dir.path().join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// Starts `argv`, and waits until its port is open and its log holds `ready`.
    fn start(self, argv: &[&str], ready: &str) -> Server {
        // The pipe closes when the server is dropped or this process dies, whichever way.
        const WATCHED: &str = r#"exec 3<&0; (read -r _ <&3; kill 0) & exec "$@" </dev/null 3<&-"#;
        let log = File::create(self.dir.path().join("log")).unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", WATCHED, "sh"]).args(argv).process_group(0).current_dir(&self.dir);
        command.env_clear().env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command.stdin(Stdio::piped()).stdout(log.try_clone().unwrap()).stderr(log);
        let mut server = Server { child: command.spawn().unwrap(), place: self };

        let deadline = Instant::now() + TIME_LIMIT;
        let address = (Ipv4Addr::LOCALHOST, server.port());
        while !server.log().contains(ready) || TcpStream::connect(address).is_err() {
            let alive = server.child.try_wait().unwrap().is_none() && Instant::now() < deadline;
            assert!(alive, "{} did not start; see tests/packages.txt\n{}", argv[0], server.log());
            std::thread::sleep(Duration::from_millis(20));
        }
        server
    }
}

impl Server {
    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.place.port
    }

    /// Its own folder.
    pub fn dir(&self) -> &Path {
        self.place.dir.path()
    }

    /// What it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap()).into_owned()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.child.wait();
    }
}
