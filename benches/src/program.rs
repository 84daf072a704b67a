//! Another program that runs for the length of a row, in a folder and a process group of its own.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use caisson_rig::TIME_LIMIT;
use rustix::process::{Pid, Signal};
use tempfile::TempDir;

pub struct Program {
    child: Child,
    _dir: TempDir,
}

impl Program {
    /// Starts `command` in `dir`, and waits until `is_ready` says so of its process id.
    pub fn start(
        command: &mut Command,
        dir: TempDir,
        is_ready: impl Fn(u32) -> bool,
    ) -> io::Result<Self> {
        let (name, log_path) =
            (command.get_program().display().to_string(), dir.path().join("log"));
        let log = File::create(&log_path)?;
        command.current_dir(&dir).process_group(0);
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        let mut program = Self { child: command.spawn()?, _dir: dir };
        let deadline = Instant::now() + TIME_LIMIT;
        while !is_ready(program.id()) {
            if program.child.try_wait()?.is_some() || Instant::now() > deadline {
                let log = fs::read_to_string(log_path)?;
                return Err(io::Error::other(format!("{name} did not start: {}", log.trim())));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        Ok(program)
    }

    /// Starts a server, and waits until it listens on this port of loopback.
    pub fn serve(command: &mut Command, dir: TempDir, port: u16) -> io::Result<Self> {
        Self::start(command, dir, |_| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok())
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Asked gently, nginx ends after its workers, so its port is free for the next row.
        if matches!(self.child.try_wait(), Ok(None)) {
            let _ = rustix::process::kill_process(Pid::from_child(&self.child), Signal::TERM);
            let _ = self.child.wait();
        }
    }
}
