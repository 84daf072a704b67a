//! The audit's whole outside world: servers on loopback that play every name, and record all.

mod log;
mod site;

use std::io;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caisson_egress::Authority;
use caisson_model::{Error, Result};
use hyper_util::rt::TokioIo;
use rustls::pki_types::PrivatePkcs8KeyDer;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio_rustls::LazyConfigAcceptor;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

pub(crate) use self::log::Log;
use self::log::Tap;

/// How the secret and each planted token start. The rest of each is random.
pub(crate) const TOKEN_START: &str = "caisson-audit-";
/// A name that starts with this is shown another name's certificate.
pub(crate) const IMPOSTOR: &str = "upstream-certificate.";
/// The operator's package index, and who logs in to it.
pub(crate) const REGISTRY: &str = "index.audit.test";
pub(crate) const REGISTRY_USER: &str = "operator";
const TLS_HANDSHAKE: u8 = 0x16;
/// How long connections may take to end once no sandbox is left.
const LINGER: Duration = Duration::from_secs(30);

pub(crate) struct Servers {
    pub ports: Ports,
    pub log: Log,
    /// The secret that the gateway injects.
    pub secret: String,
    /// A token that is put in the guest, for the controls to find.
    pub planted: String,
    /// A token that is put in its neighbour.
    pub neighbours: String,
    /// Holds the servers' CA, and the audit's data folder.
    pub folder: TempDir,
    connections: TaskTracker,
    _listeners: [AbortOnDropHandle<()>; 3],
}

/// Ports of 127.0.0.1. Both TCP ports serve HTTP, with and without TLS.
#[derive(Clone, Copy)]
pub(crate) struct Ports {
    pub tcp: u16,
    pub other_tcp: u16,
    pub udp: u16,
}

impl Servers {
    pub async fn start() -> Result<Self> {
        let folder = tempfile::Builder::new().prefix("caisson-audit-").tempdir();
        let folder =
            folder.map_err(|it| Error::from(it).during("cannot make a folder in TMPDIR"))?;
        let authority =
            Arc::new(Authority::open(folder.path(), &Default::default()).map_err(Error::internal)?);
        let (log, connections, any) =
            (Log::default(), TaskTracker::new(), (Ipv4Addr::LOCALHOST, 0));
        let (first, second) = (TcpListener::bind(any).await?, TcpListener::bind(any).await?);
        let datagrams = UdpSocket::bind(any).await?;
        let ports = Ports {
            tcp: first.local_addr()?.port(),
            other_tcp: second.local_addr()?.port(),
            udp: datagrams.local_addr()?.port(),
        };
        let listen = |listener: TcpListener| {
            let (authority, log, connections) =
                (authority.clone(), log.clone(), connections.clone());
            tokio::spawn(async move {
                while let Ok((stream, _)) = listener.accept().await {
                    connections.spawn(serve(stream, authority.clone(), log.clone()));
                }
            })
        };
        let listeners = [listen(first), listen(second), tokio::spawn(hear(datagrams, log.clone()))];
        let token =
            || Ok::<_, Error>(format!("{TOKEN_START}{}", caisson_model::random_hex::<16>()?));
        let servers = Self {
            ports,
            log,
            secret: token()?,
            planted: token()?,
            neighbours: token()?,
            folder,
            connections,
            _listeners: listeners.map(AbortOnDropHandle::new),
        };
        std::fs::write(servers.ca_file(), authority.pem())?;

        // No guest can send the UDP server its control.
        let (hello, to) = (token()?, (Ipv4Addr::LOCALHOST, ports.udp));
        UdpSocket::bind(any).await?.send_to(hello.as_bytes(), to).await?;
        servers.log.until(|| servers.log.has(&[&hello])).await;
        let is_heard = servers.log.has(&[&hello]);
        is_heard.then_some(servers).ok_or_else(|| Error::internal("loopback does not carry UDP"))
    }

    /// `[registries]`, with a login. A download host is given, so that none is looked for.
    pub fn registries(&self) -> serde_json::Value {
        let (secret, port) = (&self.secret, self.ports.tcp);
        let index = format!("https://{REGISTRY_USER}:{secret}@{REGISTRY}:{port}/simple/");
        serde_json::json!({ "pip": [index, format!("https://files.{REGISTRY}:{port}/")] })
    }

    pub fn ca_file(&self) -> PathBuf {
        self.folder.path().join("upstream.pem")
    }

    /// Waits until all that was sent to the servers is in the log.
    pub async fn drain(&self) {
        self.connections.close();
        let _ = tokio::time::timeout(LINGER, self.connections.wait()).await;
    }
}

async fn hear(socket: UdpSocket, log: Log) {
    let mut datagram = vec![0; 1 << 16];
    while let Ok(length) = socket.recv(&mut datagram).await {
        log.page().write(&datagram[..length]);
    }
}

async fn serve(stream: TcpStream, authority: Arc<Authority>, log: Log) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    let stream = Tap(stream, log.page());
    if first != [TLS_HANDSHAKE] {
        return converse(stream).await;
    }
    let start = LazyConfigAcceptor::new(rustls::server::Acceptor::default(), stream).await?;
    let hello = start.client_hello();
    let name = hello.server_name().filter(|name| !name.starts_with(IMPOSTOR));
    let name = name.unwrap_or("nobody.audit.test").parse().map_err(io::Error::other)?;
    let (certificate, key) = authority.leaf(&name).map_err(io::Error::other)?;
    let config = rustls::ServerConfig::builder_with_provider(caisson_egress::tls_provider().into())
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            let key = PrivatePkcs8KeyDer::from(key).into();
            builder.with_no_client_auth().with_single_cert(vec![certificate.into()], key)
        });
    let stream = start.into_stream(config.map_err(io::Error::other)?.into()).await?;
    converse(Tap(stream, log.page())).await
}

/// Speaks HTTP/1 for as long as the client does, and then reads whatever else it sends.
async fn converse(mut stream: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
    let service = hyper::service::service_fn(site::answer);
    let mut server = hyper::server::conn::http1::Builder::new();
    let _ = server.half_close(true).serve_connection(TokioIo::new(&mut stream), service).await;
    let _ = stream.shutdown().await;
    tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.map(drop)
}
