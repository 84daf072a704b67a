//! A data folder, a configuration, and a site for guests to reach.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use caisson_rig::{Site, TestCa};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process, pidfd_open, pidfd_send_signal};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Daemon, eventually};

/// The checkout.
pub fn root() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// The binary under test.
pub fn binary() -> PathBuf {
    std::env::var_os("CAISSON_BIN").map_or_else(|| root().join("target/caisson"), PathBuf::from)
}

/// The path of the tar of a built-in image's packages, which is made once.
pub fn debian_tar(image: &str) -> String {
    Ran::of(Command::new(root().join("rootfs/base-cached")).arg(image), b"").ok().trim().into()
}

/// Everything around one test.
pub struct World {
    folder: TempDir,
    /// The binary that [`World::command`] runs: the one under test, unless this is changed.
    pub binary: PathBuf,
    /// Signs the site's certificates. The configuration trusts it.
    pub ca: TestCa,
    /// Plays `allowed.test`, `other.test` and `files.test`, on one address.
    pub site: Site,
}

/// What a program did.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    /// Runs `command` to its end, with this input.
    pub fn of(command: &mut Command, stdin: &[u8]) -> Self {
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let output = std::thread::scope(|threads| {
            threads.spawn(move || input.write_all(stdin));
            child.wait_with_output().unwrap()
        });
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into());
        Self { status: output.status.code().unwrap_or(-1), stdout, stderr }
    }

    /// Its stdout, if it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.status, 0, "{}\n{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Checks that it failed with this status and one error, which has each of these words.
    #[track_caller]
    pub fn refused(self, status: i32, words: &[&str]) {
        assert_eq!((self.status, self.stderr.matches("error: ").count()), (status, 1), "{self:?}");
        assert!(words.iter().all(|word| self.stderr.contains(word)), "{words:?} in {self:?}");
    }
}

impl World {
    /// With no data folder yet.
    pub fn empty() -> Self {
        let ca = TestCa::new();
        let folder = tempfile::tempdir().unwrap();
        let world = Self { folder, binary: binary(), site: Site::start(&ca), ca };
        world.configure("");
        world
    }

    /// With the busybox image built, and a snapshot named `curl` that has a real curl.
    #[expect(clippy::new_without_default, reason = "it boots guests")]
    pub fn new() -> Self {
        Self::prepared("busybox", || {
            let world = Self::empty();
            let daemon = world.serve();
            let sandbox = daemon.create(json!({}));
            sandbox.install("/usr/bin/curl");
            sandbox.sh("curl --version && sync");
            sandbox.snapshot(json!({ "name": "curl" }));
            sandbox.delete();
            daemon.stop();
            world
        })
    }

    /// Like [`World::new`], with the `base` image too.
    pub fn with_base() -> Self {
        Self::prepared("base", || {
            let world = Self::new();
            let mut run = world.command(&["run", "--image", "base", "--", "true"]);
            Ran::of(run.env("CAISSON_BASE_TAR", debian_tar("base")), b"").ok();
            world
        })
    }

    /// With the `docker` image built, and its engine started once.
    pub fn with_docker() -> Self {
        Self::prepared("docker", || {
            let world = Self::empty();
            let mut run = world.command(&["run", "--image", "docker", "--", "true"]);
            Ran::of(run.env("CAISSON_DOCKER_TAR", debian_tar("docker")), b"").ok();
            world
        })
    }

    /// A world whose data folder is a copy of what `prepare` left, which runs once for each binary.
    pub fn prepared(name: &str, prepare: impl FnOnce() -> Self) -> Self {
        let mut key = DefaultHasher::new();
        binary().metadata().unwrap().modified().unwrap().hash(&mut key);
        let template = std::env::temp_dir().join(format!("caisson-{name}-{:x}", key.finish()));
        let lock = File::create(template.with_extension("lock")).unwrap();
        lock.lock().unwrap();
        if !template.exists() {
            let prepared = prepare();
            fs::rename(prepared.data(), &template).unwrap();
        }
        drop(lock);
        let world = Self::empty();
        Ran::of(Command::new("cp").arg("-a").arg(template).arg(world.data()), b"").ok();
        world
    }

    /// Rewrites the configuration, with `more` at its end.
    pub fn configure(&self, more: &str) {
        let hosts = ["allowed", "other", "files"]
            .map(|name| format!("'{name}.test' = '127.0.0.1'\n"))
            .concat();
        let ca = self.ca.file();
        self.write(
            "config.toml",
            format!("[upstream]\nca_files = [{ca:?}]\n[upstream.hosts]\n{hosts}{more}"),
        );
    }

    /// Rewrites the configuration, with this `cpu_model`.
    pub fn set_cpu_model(&self, model: &str) {
        self.configure("");
        let rest = fs::read_to_string(self.path("config.toml")).unwrap();
        self.write("config.toml", format!("cpu_model = '{model}'\n{rest}"));
    }

    /// A path in the test's own folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes a file there.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// The data folder.
    pub fn data(&self) -> PathBuf {
        self.path("data")
    }

    /// `HOST:PORT` of one of the site's names, as a policy allows it.
    pub fn host(&self, name: &str) -> String {
        format!("{name}:{}", self.site.port())
    }

    /// A rule for one of those names, with these further fields.
    pub fn rule(&self, name: &str, mut fields: Value) -> Value {
        (fields["host"], fields["ports"]) = (json!(name), json!([self.site.port()]));
        fields
    }

    /// A program in the test's folder, with caisson's variables and none of this machine's.
    pub fn program(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        command.env_clear().current_dir(self.folder.path()).env("HOME", self.folder.path());
        command.env("PATH", std::env::var_os("PATH").unwrap()).env("TMPDIR", std::env::temp_dir());
        command
            .env("CAISSON_DATA_DIR", self.data())
            .env("CAISSON_CONFIG", self.path("config.toml"));
        command
    }

    /// The binary, with these arguments.
    pub fn command(&self, arguments: &[&str]) -> Command {
        let mut command = self.program(&self.binary);
        command.args(arguments);
        command
    }

    /// Runs the binary to its end.
    pub fn cli(&self, arguments: &[&str]) -> Ran {
        Ran::of(&mut self.command(arguments), b"")
    }

    /// Runs a line of bash in the test's folder, with the binary as `caisson`, and git's user set.
    pub fn sh(&self, line: &str) -> Ran {
        let mut bash = self.program("bash");
        for role in ["AUTHOR", "COMMITTER"] {
            bash.env(format!("GIT_{role}_NAME"), "Test")
                .env(format!("GIT_{role}_EMAIL"), "test@example.com");
        }
        let script = format!("caisson() {{ \"$0\" \"$@\"; }}\n{line}");
        Ran::of(bash.args(["-e", "-o", "pipefail", "-c", &script]).arg(&self.binary), b"")
    }

    /// Adds `serve` to a command that runs the binary, and checks that the daemon refuses to start,
    /// with each of these words. Gives all that it printed.
    #[track_caller]
    pub fn refuses_to_serve(&self, command: &mut Command, words: &[&str]) -> String {
        let log = self.path("refusal.log");
        command.args(["serve", "--listen", "127.0.0.1:0"]).stderr(File::create(&log).unwrap());
        let mut daemon = command.stdin(Stdio::null()).spawn().unwrap();
        let status = eventually("the daemon to end", || {
            if fs::read_to_string(&log).unwrap().contains("\"address\"") {
                daemon.kill().unwrap();
            }
            daemon.try_wait().unwrap()
        });
        let (status, stderr) = (status.code().unwrap_or(-1), fs::read_to_string(log).unwrap());
        Ran { status, stdout: String::new(), stderr: stderr.clone() }.refused(1, words);
        stderr
    }

    /// Starts the daemon, and waits until it is healthy.
    pub fn serve(&self) -> Daemon {
        Daemon::start(self, &[])
    }

    /// The names in a folder of the data folder, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.data().join(folder)).unwrap();
        let mut names: Vec<_> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// The VMM processes that run a guest of this data folder. Only the direct path has any.
    pub fn vmms(&self) -> Vec<i32> {
        self.all_vmms().into_iter().filter(|process| has_guest(*process)).collect()
    }

    /// Those that were started ahead of need, and wait for a guest.
    pub fn prestarted_vmms(&self) -> Vec<i32> {
        self.all_vmms().into_iter().filter(|process| !has_guest(*process)).collect()
    }

    /// Kills those, and waits for their last threads. A process loses its name before its sockets.
    pub fn kill_prestarted_vmms(&self) {
        for process in self.prestarted_vmms().into_iter().filter_map(Pid::from_raw) {
            let process = pidfd_open(process, PidfdFlags::empty()).unwrap();
            pidfd_send_signal(&process, Signal::KILL).unwrap();
            poll(&mut [PollFd::new(&process, PollFlags::IN)], None).unwrap();
        }
    }

    /// The VMM processes whose scratch file is in this data folder.
    fn all_vmms(&self) -> Vec<i32> {
        let ours = |process: &i32| {
            fs::read_link(format!("/proc/{process}/fd/5"))
                .is_ok_and(|file| file.starts_with(self.data()))
        };
        let is_vmm = |process: &i32| {
            fs::read(format!("/proc/{process}/cmdline"))
                .is_ok_and(|line| line.starts_with(b"caisson-vmm"))
        };
        let processes = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        processes.filter(is_vmm).filter(ours).collect()
    }

    /// Kills them. VMMs outlive a daemon that was killed.
    pub fn kill_vmms(&self) {
        for process in self.all_vmms().into_iter().filter_map(Pid::from_raw) {
            let _ = kill_process(process, Signal::KILL);
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        self.kill_vmms();
    }
}

/// A VMM is sent the layers of a disk only with the order to start.
fn has_guest(process: i32) -> bool {
    let mut open = fs::read_dir(format!("/proc/{process}/fd")).into_iter().flatten().flatten();
    let is_layer = |file: PathBuf| file.parent().is_some_and(|folder| folder.ends_with("layers"));
    open.any(|descriptor| fs::read_link(descriptor.path()).is_ok_and(is_layer))
}

/// The names of the files under `folder` that hold these bytes.
pub fn files_holding(folder: &Path, needle: &[u8]) -> Vec<String> {
    let mut found = Vec::new();
    for entry in fs::read_dir(folder).unwrap().map(Result::unwrap) {
        if entry.file_type().unwrap().is_dir() {
            found.extend(files_holding(&entry.path(), needle));
        } else if fs::read(entry.path())
            .is_ok_and(|bytes| memchr::memmem::find(&bytes, needle).is_some())
        {
            found.push(entry.file_name().into_string().unwrap());
        }
    }
    found
}
