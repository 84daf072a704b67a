//! What most tests start from: a rig, one site behind every name, and a secret.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::ops::Deref;
use std::time::Duration;

use caisson_policy::{Record, Verdict};
use caisson_rig::{ClientTls, Outcome, Rig, Scripted, Site, TestCa, read_head};

/// The value of the secret `key`.
pub const SECRET: &str = "sk-0nly-the-upstream-may-see-this";
/// What the upstream gets under [`INJECT`].
pub const BEARER: &str = "Bearer sk-0nly-the-upstream-may-see-this";
/// For a rule: add `key` as a bearer token.
pub const INJECT: &str =
    "inject = [{ secret = 'key', header = 'Authorization', format = 'Bearer {}' }]";
/// For a rule: add `key` as the password of `agent`.
pub const INJECT_BASIC: &str = "inject = [{ secret = 'key', basic_user = 'agent' }]";

pub struct World {
    pub rig: Rig,
    pub site: Site,
    pub ca: TestCa,
}

impl Deref for World {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl World {
    /// A world whose policy allows these rules.
    pub fn allowing(rules: &str) -> Self {
        let ca = TestCa::new();
        let (rig, site) = (Rig::new(&ca), Site::start(&ca));
        rig.serve("*", 80, site.port());
        rig.serve("*", 443, site.port());
        rig.secret("key", SECRET);
        let world = Self { rig, site, ca };
        world.allow(rules);
        world
    }

    /// A world that allows every name under `.test`, and adds the secret to each request.
    pub fn injecting() -> Self {
        Self::allowing(&format!("{{ host = '*.test', {INJECT} }}"))
    }

    pub fn allow(&self, rules: &str) {
        self.policy(&format!("allow = [{rules}]"));
    }

    /// Runs curl, for which an HTTP error is a failure.
    pub fn curl(&self, arguments: &str) -> Outcome {
        self.sh(&format!("curl -sS --fail-with-body {arguments}"))
    }

    /// The response's status, and then the reason if the gateway denied the request.
    #[track_caller]
    pub fn status(&self, arguments: &str) -> String {
        let format = "%{http_code} %header{caisson-denied}";
        self.sh(&format!("curl -sS -o /dev/null -w '{format}' {arguments}")).ok().trim().into()
    }

    /// Copies a file of `programs/` into the clients' home.
    pub fn bring(&self, program: &str) {
        let from = format!("{}/tests/gateway/programs/{program}", env!("CARGO_MANIFEST_DIR"));
        std::fs::copy(from, self.home().join(program)).unwrap();
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.home().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }

    /// An HTTP/1.1 connection over TLS.
    #[track_caller]
    pub fn https(&self, host: &str) -> ClientTls {
        self.connect_tls(host, host, &["http/1.1"]).unwrap()
    }

    /// Puts a server behind `host` that answers each request's head with what `answer` makes of it.
    pub fn canned(&self, host: &str, answer: fn(&str) -> Vec<u8>) -> Scripted {
        let server = Scripted::tls(&self.ca, move |client| {
            let request = read_head(client)?;
            client.write_all(&answer(&request))
        });
        self.serve(host, 443, server.port());
        server
    }

    /// Waits for the record of a denial.
    #[track_caller]
    pub fn denied(&self, reason: &str) -> Record {
        self.record(|record| record.verdict == Verdict::Deny && has_reason(record, reason))
    }

    /// Waits for a record about `host`, denied or failed for `reason`.
    #[track_caller]
    pub fn traced(&self, host: &str, reason: &str) -> Record {
        self.record(|it| it.facts.host.as_deref() == Some(host) && has_reason(it, reason))
    }

    /// Moves the gateway's clock ahead.
    pub fn let_pass(&self, time: Duration) {
        self.on_gateway_runtime(async move {
            tokio::time::pause();
            tokio::time::advance(time).await;
            tokio::time::resume();
        });
    }
}

pub fn has_reason(record: &Record, reason: &str) -> bool {
    record.facts.reason.as_deref() == Some(reason)
}

/// The value of a header in an HTTP/1 head.
pub fn header<'a>(head: &'a str, name: &str) -> Option<&'a str> {
    let fields = head.lines().filter_map(|line| line.split_once(':'));
    fields.filter(|(key, _)| key.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim()).next()
}

/// Reads a response that has a `Content-Length`: its head and its body.
#[track_caller]
pub fn response(from: &mut impl Read) -> (String, String) {
    let head = read_head(from).unwrap();
    let mut body = vec![0; header(&head, "content-length").map_or(0, |it| it.parse().unwrap())];
    from.read_exact(&mut body).unwrap();
    (head, String::from_utf8(body).unwrap())
}

pub fn send_get(stream: &mut impl Write, host: &str, path: &str) {
    stream.write_all(format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes()).unwrap();
}

/// Makes a request on an open connection. The result is as for [`World::status`].
#[track_caller]
pub fn get(stream: &mut (impl Read + Write), host: &str, path: &str) -> String {
    send_get(stream, host, path);
    let (head, _) = response(stream);
    format!("{} {}", &head[9..12], header(&head, "caisson-denied").unwrap_or("")).trim().into()
}

/// Reads until `end` has come, and gives all that was read.
#[track_caller]
pub fn read_until(from: &mut impl Read, end: &str) -> String {
    let (mut text, mut byte) = (Vec::new(), [0]);
    while !text.ends_with(end.as_bytes()) {
        let read = from.read_exact(&mut byte);
        read.unwrap_or_else(|error| panic!("{error} after {:?}", String::from_utf8_lossy(&text)));
        text.extend(byte);
    }
    String::from_utf8(text).unwrap()
}

/// Reads until the other side closes or resets the connection, which it must.
#[track_caller]
pub fn read_until_closed(from: &mut impl Read) -> String {
    let mut bytes = Vec::new();
    let ended = from.read_to_end(&mut bytes).map_err(|error| error.kind());
    let text = String::from_utf8_lossy(&bytes).into_owned();
    assert_ne!(ended, Err(io::ErrorKind::WouldBlock), "still open after {text:?}");
    text
}

#[track_caller]
pub fn assert_refused(connection: io::Result<TcpStream>) {
    assert_eq!(connection.unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
}

#[track_caller]
pub fn assert_holds(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in:\n{text}");
}

/// A TCP server that sends back what it gets.
pub fn echo_server() -> Scripted {
    Scripted::tcp(|client| io::copy(&mut &client, &mut &client).map(drop))
}

/// Checks that bytes go both ways on a connection to an [`echo_server`].
#[track_caller]
pub fn assert_echoes(stream: &mut TcpStream) {
    stream.write_all(b"ping").unwrap();
    assert_eq!(read_until(stream, "ping"), "ping");
}
