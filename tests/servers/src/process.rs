//! A server's process, which does not outlive the test.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// Its input ends when the test's process does. A parent-death signal would instead come when the
/// thread that started the server ends.
const WATCHER: &str = r#"read -r _; kill -"$1" "$2"; kill -CONT "$2"; sleep 2; rm -rf "$3""#;

#[derive(Debug)]
pub struct Process {
    server: Child,
    watcher: Child,
    last_signal: Signal,
    log: PathBuf,
}

impl Process {
    /// Runs `command` in `folder`, until it is sent `last_signal`.
    pub fn start(command: &mut Command, folder: &Path, last_signal: Signal) -> Self {
        let log = folder.join("server.log");
        let output = File::options().create(true).append(true).open(&log).unwrap();
        command.current_dir(folder).process_group(0).stdin(Stdio::null());
        let server = command.stdout(output.try_clone().unwrap()).stderr(output).spawn().unwrap();
        let watcher = Command::new("sh")
            .args(["-c", WATCHER, "sh", &last_signal.as_raw().to_string()])
            .arg(server.id().to_string())
            .arg(folder)
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        Self { server, watcher, last_signal, log }
    }

    pub fn wait_until(&mut self, mut is_ready: impl FnMut() -> bool) {
        let deadline = Instant::now() + START_TIMEOUT;
        while !is_ready() {
            if self.server.try_wait().unwrap().is_some() || Instant::now() > deadline {
                panic!("the server did not start:\n{}", fs::read_to_string(&self.log).unwrap());
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Signals the server, and then its children.
    pub fn signal_all(&self, signal: Signal) {
        let server = Pid::from_child(&self.server);
        let _ = kill_process(server, signal);
        let as_child = |entry: fs::DirEntry| {
            let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
            let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
            let parent = stat.rsplit_once(") ")?.1.split(' ').nth(1)?;
            (parent.parse() == Ok(self.server.id())).then_some(pid)
        };
        for child in fs::read_dir("/proc").unwrap().flatten().filter_map(as_child) {
            let _ = kill_process(child, signal);
        }
    }

    /// Ends it with another signal than its last.
    pub fn stop(mut self, signal: Signal) {
        self.last_signal = signal;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.watcher.kill();
        let _ = self.watcher.wait();
        if let Ok(None) = self.server.try_wait() {
            self.signal_all(Signal::CONT);
            let _ = kill_process(Pid::from_child(&self.server), self.last_signal);
            let _ = self.server.wait();
        }
    }
}

/// What a command prints, which must succeed.
pub fn output(command: &mut Command) -> String {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8_lossy(&output.stdout).trim_end().into()
}
