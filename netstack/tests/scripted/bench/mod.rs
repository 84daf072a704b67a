//! A gateway with both of its sides in the test's hands.

mod daemon;
pub mod http2;
mod link;

use std::cell::{Cell, RefCell};
use std::net::{Ipv4Addr, SocketAddrV4};
use std::rc::Rc;
use std::sync::Once;
use std::time::Duration;

use caisson_guest_link::ROUTER_ADDRESS;
use caisson_netstack::{Gateway, Saved};
use caisson_policy::{GatewayConfig, Record, Verdict};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::UnixStream;
use tokio::task::{JoinHandle, LocalSet, spawn_local};
use tokio_rustls::{client, server};

use crate::packet::{self, RST, Segment};
use daemon::Scripted;
pub use daemon::{DaemonState, SLICE};
use link::{Card, FakeLink};

pub const NAME_SERVER: SocketAddrV4 = SocketAddrV4::new(ROUTER_ADDRESS, 53);
pub const SECRET: &str = "sk-4f9a/Zq81x";

thread_local! {
    static HAS_PANICKED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `test` beside a new gateway that enforces `policy`.
pub fn run(policy: Value, test: impl AsyncFnOnce(Bench)) {
    // The runtime would swallow the panic of one of the gateway's tasks.
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let report = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            HAS_PANICKED.set(true);
            report(panic);
        }));
    });
    HAS_PANICKED.set(false);
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    LocalSet::new().block_on(&runtime, async {
        let bench = Bench::new(None);
        bench.enforce(policy, false);
        tokio::time::timeout(Duration::from_secs(300), test(bench)).await.expect("the test hangs");
    });
    assert!(!HAS_PANICKED.get(), "a task panicked");
}

pub struct Bench {
    pub gateway: Gateway,
    pub cable: Rc<FakeLink>,
    pub daemon: Rc<DaemonState>,
    last_port: Cell<u16>,
    records: RefCell<Vec<Record>>,
}

/// Tells, once the connection is over, whether the gateway reset it.
pub type WasReset = JoinHandle<bool>;

impl Bench {
    pub fn new(saved: Option<Saved>) -> Self {
        let (cable, daemon) = (Rc::new(FakeLink::default()), Rc::new(DaemonState::new()));
        let gateway = Gateway::new(Scripted(daemon.clone()), saved);
        let (running, card) = (gateway.clone(), Card(cable.clone()));
        spawn_local(async move { running.run(card).await });
        Self { gateway, cable, daemon, last_port: Cell::new(10_000), records: RefCell::default() }
    }

    pub fn enforce(&self, policy: Value, tainted: bool) {
        self.enforce_config(
            json!({ "policy": policy, "tainted": tainted, "secrets": { "key": SECRET } }),
        );
    }

    pub fn enforce_config(&self, config: Value) {
        self.gateway.enforce(serde_json::from_value::<GatewayConfig>(config).unwrap()).unwrap();
    }

    pub async fn ask(&self, name: &str, kind: u8) -> (u8, Option<Ipv4Addr>) {
        self.cable.send(packet::udp(NAME_SERVER, &packet::query(name, kind)));
        packet::answer(&self.cable.frame(0).await[42..])
    }

    pub async fn address(&self, name: &str, port: u16) -> SocketAddrV4 {
        SocketAddrV4::new(self.ask(name, 1).await.1.expect("the name is denied"), port)
    }

    /// Waits until the gateway has read every frame sent so far. Gives the answers that are not TCP.
    pub async fn catch_up(&self) -> Vec<Vec<u8>> {
        let asking = [&[0, 1, 8, 0, 6, 4, 0, 1][..], &[0; 16], &ROUTER_ADDRESS.octets()].concat();
        self.cable.send(packet::ethernet(0x0806, &asking));
        let mut answers = Vec::new();
        loop {
            match self.cable.frame(0).await {
                frame if frame[12..14] == [8, 6] => return answers,
                frame => answers.push(frame),
            }
        }
    }

    /// Sends a SYN from a new port, and gives the answer.
    pub async fn send_syn(&self, remote: SocketAddrV4) -> Segment {
        self.last_port.update(|port| port + 1);
        self.cable.send(Segment::syn(self.last_port.get(), remote).frame());
        self.cable.segment(self.last_port.get()).await
    }

    pub async fn connect_to(&self, remote: SocketAddrV4) -> (DuplexStream, WasReset) {
        let accepted = self.send_syn(remote).await;
        assert_eq!(accepted.flags & RST, 0, "refused: {:?}", self.denials());
        let (ours, theirs) = tokio::io::duplex(64 << 10);
        (ours, spawn_local(self.cable.clone().carry(accepted, theirs)))
    }

    pub async fn connect(&self, name: &str, port: u16) -> (DuplexStream, WasReset) {
        self.connect_to(self.address(name, port).await).await
    }

    pub async fn connect_tls(&self, name: &'static str) -> client::TlsStream<DuplexStream> {
        let (stream, _) = self.connect(name, 443).await;
        self.daemon.client().connect(name.try_into().unwrap(), stream).await.unwrap()
    }

    pub async fn upstream_tls(&self, name: &str) -> server::TlsStream<UnixStream> {
        self.daemon.server(name).accept(self.daemon.upstream().await).await.unwrap()
    }

    /// Sends `request` on a new connection to port 80, and gives the response.
    pub async fn refused(&self, name: &str, request: &str) -> String {
        let (mut guest, _) = self.connect(name, 80).await;
        put(&mut guest, request).await;
        message(&mut guest).await
    }

    /// Every record so far.
    pub fn records(&self) -> Vec<Record> {
        self.records.borrow_mut().extend(self.gateway.settle().0);
        self.records.borrow().clone()
    }

    pub fn denials(&self) -> Vec<String> {
        let denied = self.records().into_iter().filter(|record| record.verdict == Verdict::Deny);
        denied.map(|record| record.facts.reason.unwrap()).collect()
    }
}

/// Returns when no task has anything left to do.
pub async fn until_idle() {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_millis(1)).await;
    tokio::time::resume();
}

pub fn get(host: &str, path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nHost: {host}\r\n\r\n")
}

pub fn ok(body: &str) -> String {
    format!("HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{body}", body.len())
}

pub async fn put(stream: &mut (impl AsyncWrite + Unpin), bytes: impl AsRef<[u8]>) {
    stream.write_all(bytes.as_ref()).await.unwrap();
    stream.flush().await.unwrap();
}

/// Reads up to and including `end`.
pub async fn until(stream: &mut (impl AsyncRead + Unpin), end: &str) -> String {
    let mut bytes = Vec::new();
    while !bytes.ends_with(end.as_bytes()) {
        let byte = stream.read_u8().await;
        bytes.push(
            byte.unwrap_or_else(|_| panic!("no {end:?} in {:?}", bytes.escape_ascii().to_string())),
        );
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

/// Reads an HTTP/1 message, and gives it with its body taken out of its chunks.
pub async fn message(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut text = until(stream, "\r\n\r\n").await;
    let length = text.lines().find_map(|line| line.strip_prefix("Content-Length: ")?.parse().ok());
    let mut length = length.unwrap_or(0);
    let is_chunked = text.contains("Transfer-Encoding: chunked");
    loop {
        if is_chunked {
            length = usize::from_str_radix(until(stream, "\r\n").await.trim(), 16).unwrap();
        }
        let mut body = vec![0; length];
        stream.read_exact(&mut body).await.unwrap();
        text += &String::from_utf8_lossy(&body);
        if !is_chunked {
            return text;
        }
        // The end of a chunk, or the trailers.
        while let line = until(stream, "\r\n").await
            && line != "\r\n"
        {
            text += &line;
        }
        if length == 0 {
            return text;
        }
    }
}

pub async fn rest(stream: &mut (impl AsyncRead + Unpin)) -> String {
    let mut bytes = Vec::new();
    // A reset ends it as well.
    stream.read_to_end(&mut bytes).await.ok();
    String::from_utf8_lossy(&bytes).into_owned()
}
