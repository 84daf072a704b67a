//! A running daemon, and its HTTP API.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::{DEADLINE, Sandbox, World, eventually, text, until};

/// A daemon, which is killed when this is dropped.
pub struct Daemon {
    process: Mutex<Child>,
    agent: ureq::Agent,
    log: PathBuf,
    /// `http://127.0.0.1:PORT`.
    pub url: String,
    /// The operator's token.
    pub token: String,
}

/// An answer of the API.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Reply {
    pub status: u16,
    pub headers: ureq::http::HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    /// The body, if the status is this one.
    #[track_caller]
    pub fn bytes(self, status: u16) -> Vec<u8> {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self.body
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(self, status: u16) -> Value {
        serde_json::from_slice(&self.bytes(status)).unwrap()
    }

    /// Checks that this is a problem with this status and code, which has each of these words.
    #[track_caller]
    pub fn problem(self, status: u16, code: &str, words: &[&str]) {
        let kind = self.headers.get("content-type").cloned();
        let problem = self.json(status);
        assert_eq!(
            (kind.unwrap().to_str().unwrap(), text(&problem["code"])),
            ("application/problem+json", code)
        );
        assert!(
            words.iter().all(|word| text(&problem["detail"]).contains(word)),
            "{words:?} in {problem}"
        );
    }
}

impl Daemon {
    /// Starts `caisson serve` with these further variables, and waits until it is healthy.
    pub fn start(world: &World, variables: &[(&str, &Path)]) -> Self {
        let daemon = Self::spawn(world, world.command(&[]).envs(variables.iter().copied()));
        daemon.await_health();
        daemon
    }

    /// Adds `serve` to the command's arguments, and waits only until it listens. That is enough to
    /// read records.
    pub fn spawn(world: &World, command: &mut Command) -> Self {
        let log = world.path("daemon.log");
        let file = File::options().create(true).append(true).open(&log).unwrap();
        let old = fs::read_to_string(&log).unwrap().len();
        let process = command
            .args(["serve", "--listen", "127.0.0.1:0"])
            .stdin(Stdio::null())
            .stderr(file)
            .spawn()
            .unwrap();
        let config = ureq::Agent::config_builder().http_status_as_error(false).proxy(None);
        // With a limit on the whole call, each would start a thread to resolve the address.
        let config = config.timeout_send_body(Some(DEADLINE)).timeout_recv_response(Some(DEADLINE));
        let agent = config.timeout_recv_body(Some(DEADLINE)).build().into();
        let mut daemon =
            Self { process: process.into(), agent, log, url: String::new(), token: String::new() };
        let address = eventually("the daemon to listen", || {
            daemon.check_alive();
            let log = daemon.log();
            let mut lines =
                log[old..].lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
            lines.find_map(|line| Some(line["address"].as_str()?.to_owned()))
        });
        daemon.url = format!("http://{address}");
        daemon.token = match command.get_envs().find(|(name, _)| *name == "CAISSON_TOKEN") {
            Some((_, Some(token))) => token.to_str().unwrap().into(),
            _ => fs::read_to_string(world.data().join("token")).unwrap(),
        };
        daemon
    }

    /// Waits until it can create sandboxes.
    pub fn await_health(&self) {
        until("the daemon to be healthy", || {
            self.check_alive();
            self.try_send("GET", "/healthz", &[], b"").is_some_and(|reply| reply.status == 200)
        });
    }

    fn check_alive(&self) {
        let ended = self.process.lock().unwrap().try_wait().unwrap();
        assert!(ended.is_none(), "the daemon ended: {}", self.log());
    }

    /// All that it has logged.
    pub fn log(&self) -> String {
        fs::read_to_string(&self.log).unwrap()
    }

    /// Its process.
    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.process.lock().unwrap())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    /// Sends SIGTERM, and checks that it ends well.
    pub fn stop(&self) {
        self.stop_by(Signal::TERM);
    }

    /// The same with another signal.
    pub fn stop_by(&self, signal: Signal) {
        self.signal(signal);
        let status = self.process.lock().unwrap().wait().unwrap();
        assert!(status.success(), "{status}: {}", self.log());
    }

    /// Sends SIGKILL.
    pub fn kill(&self) {
        let mut process = self.process.lock().unwrap();
        process.kill().unwrap();
        process.wait().unwrap();
    }

    /// A request for a whole path, with no header but these. There is no reply if the daemon is dead.
    pub fn try_send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Option<Reply> {
        let request =
            ureq::http::Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let response = match body {
            [] => self.agent.run(request.body(()).unwrap()),
            _ => self.agent.run(request.body(body).unwrap()),
        };
        let (parts, mut body) = response.ok()?.into_parts();
        let body = body.with_config().limit(u64::MAX).read_to_vec().ok()?;
        Some(Reply { status: parts.status.as_u16(), headers: parts.headers, body })
    }

    /// The same for a route under `/v1`, as the operator.
    pub fn try_call(
        &self,
        method: &str,
        route: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Option<Reply> {
        let bearer = format!("Bearer {}", self.token);
        let headers = [headers, &[("authorization", &bearer)]].concat();
        self.try_send(method, &format!("/v1{route}"), &headers, body)
    }

    /// The same, of a daemon that must answer.
    #[track_caller]
    pub fn call(&self, method: &str, route: &str, body: impl AsRef<[u8]>) -> Reply {
        let reply = self.try_call(method, route, &[], body.as_ref());
        reply.unwrap_or_else(|| panic!("no answer to {method} {route}: {}", self.log()))
    }

    /// `GET`s a route under `/v1`.
    #[track_caller]
    pub fn get(&self, route: &str) -> Reply {
        self.call("GET", route, "")
    }

    /// `POST`s to a route under `/v1`.
    #[track_caller]
    pub fn post(&self, route: &str, body: Value) -> Reply {
        self.call("POST", route, body.to_string())
    }

    /// Sends a `GET` for a route under `/v1`, with these further header lines. Gives the status, and
    /// the connection after the answer's head.
    pub fn open(&self, route: &str, headers: &str) -> (u16, BufReader<TcpStream>) {
        let mut stream = TcpStream::connect(self.url.trim_start_matches("http://")).unwrap();
        stream.set_read_timeout(Some(DEADLINE)).unwrap();
        let bearer = format!("Authorization: Bearer {}", self.token);
        let head = format!("GET /v1{route} HTTP/1.1\r\nHost: api\r\n{bearer}\r\n{headers}\r\n");
        stream.write_all(head.as_bytes()).unwrap();
        let mut stream = BufReader::new(stream);
        let head = caisson_rig::read_head(&mut stream).unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), stream)
    }

    /// The name and the data of each server-sent event of a route under `/v1`, as it comes.
    pub fn follow(&self, route: &str) -> impl Iterator<Item = (String, Value)> + Send + use<> {
        let request = self.agent.get(format!("{}/v1{route}", self.url));
        let answer = request.header("authorization", format!("Bearer {}", self.token)).call();
        let answer = answer.unwrap();
        assert_eq!(answer.status(), 200);
        let mut name = String::new();
        BufReader::new(answer.into_body().into_reader()).lines().filter_map(move |line| {
            let line = line.unwrap();
            if let Some(given) = line.strip_prefix("event: ") {
                name = given.into();
            }
            let data = serde_json::from_str(line.strip_prefix("data: ")?).unwrap();
            Some((std::mem::take(&mut name), data))
        })
    }

    /// The value of a metric that has no labels.
    #[track_caller]
    pub fn metric(&self, name: &str) -> u64 {
        let bearer = format!("Bearer {}", self.token);
        let reply = self.try_send("GET", "/metrics", &[("authorization", &bearer)], b"");
        let all = String::from_utf8(reply.unwrap().bytes(200)).unwrap();
        let value = all.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("{name} in {all}")).parse().unwrap()
    }

    /// Creates a sandbox.
    #[track_caller]
    pub fn create(&self, body: Value) -> Sandbox<'_> {
        self.sandbox(text(&self.post("/sandboxes", body).json(201)["id"]))
    }

    /// The sandbox with this id.
    pub fn sandbox(&self, id: &str) -> Sandbox<'_> {
        Sandbox { daemon: self, id: id.into() }
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "the daemon's log ends:\n{}",
                &log[log.floor_char_boundary(log.len().saturating_sub(3000))..]
            );
        }
        self.kill();
    }
}
