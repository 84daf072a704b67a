//! A proxy on loopback, for the length of one pull, which is the registry client's only way out.
//!
//! That client takes no dialer, follows redirects and token services wherever they lead, and reads
//! some answers whole. Through this, the host's dialer judges each of its connections, and a
//! registry cannot fill the daemon's memory.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use caisson_egress::Dialer;
use caisson_policy::{Reason, Target};
use http::Uri;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::error::{Code, Error, Result};
use crate::id;

/// What may arrive without the pull taking any of it. Sockets' buffers hold far less.
const MAX_UNTAKEN: usize = 128 << 20;
const MAX_HEAD: usize = 16 << 10;
const HEAD_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CONNECTIONS: usize = 64;
const BUFFER: usize = 64 << 10;

pub(super) struct Tunnel {
    /// The proxy's URL. Its password keeps out the host's other users.
    pub url: String,
    shared: Arc<Shared>,
    _serving: AbortOnDropHandle<()>,
}

/// Where a pull may go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Public addresses, and the ports that `[upstream.hosts]` opens to a key, with TLS.
    Public,
    /// Private addresses too.
    Private,
    /// And loopback without TLS, which is for a pull that has no login.
    PlainLoopback,
}

struct Shared {
    dialer: Arc<Dialer>,
    reach: Reach,
    /// The digest of the password as it is sent. Comparing digests gives nothing away by timing.
    password: String,
    untaken: AtomicUsize,
    refusal: Mutex<Option<Error>>,
}

impl Tunnel {
    pub async fn open(dialer: Arc<Dialer>, reach: Reach) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let login = format!("pull:{}", id::hex(&id::random::<16>()?));
        let url = format!("http://{login}@{}", listener.local_addr()?);
        let password = id::digest(format!("Basic {}", STANDARD.encode(login)).as_bytes());
        let (untaken, refusal) = Default::default();
        let shared = Arc::new(Shared { dialer, reach, password, untaken, refusal });
        let serving = tokio::spawn(shared.clone().serve(listener));
        Ok(Self { url, shared, _serving: AbortOnDropHandle::new(serving) })
    }

    /// Notes that the pull is taking what arrives.
    pub fn taken(&self) {
        self.shared.untaken.store(0, Ordering::Relaxed);
    }

    /// Why a connection was last refused or cut. The client only learns that it was.
    pub fn refusal(&self) -> Option<Error> {
        self.shared.refusal.lock().take()
    }
}

impl Shared {
    async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        while let Ok((client, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            if connections.len() < MAX_CONNECTIONS {
                connections.spawn(self.clone().carry(client));
            }
        }
    }

    async fn carry(self: Arc<Self>, mut client: TcpStream) -> io::Result<()> {
        let head = timeout(HEAD_TIMEOUT, read_head(&mut client)).await??;
        if !self.admits(&head) {
            return client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await;
        }
        let secure = head.starts_with("CONNECT ");
        let place = head.split(' ').nth(1).unwrap_or_default();
        let mut upstream = self.dial(place, secure).await.map_err(|why| self.refuse(why))?;
        client.set_nodelay(true)?;
        if secure {
            client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
        } else {
            upstream.write_all(head.as_bytes()).await?;
        }

        let ((mut asks, mut to_client), (mut answers, mut to_upstream)) =
            (client.split(), upstream.split());
        let down = async {
            let mut buffer = vec![0; BUFFER];
            while let length @ 1.. = answers.read(&mut buffer).await? {
                if self.untaken.fetch_add(length, Ordering::Relaxed) > MAX_UNTAKEN {
                    let message = format!("an answer is over {} MiB", MAX_UNTAKEN >> 20);
                    return Err(self.refuse(Error::new(Code::UpstreamFailed, message)));
                }
                to_client.write_all(&buffer[..length]).await?;
            }
            Ok(())
        };
        tokio::select! {
            ended = down => ended,
            ended = tokio::io::copy(&mut asks, &mut to_upstream) => ended.map(drop),
        }
    }

    fn admits(&self, head: &str) -> bool {
        head.lines().filter_map(|line| line.split_once(':')).any(|(name, value)| {
            name.eq_ignore_ascii_case("proxy-authorization")
                && id::digest(value.trim().as_bytes()) == self.password
        })
    }

    async fn dial(&self, place: &str, secure: bool) -> Result<TcpStream> {
        let uri: Uri = place.parse().map_err(Error::invalid)?;
        let host = uri.host().unwrap_or_default();
        if !(secure || self.reach == Reach::PlainLoopback && is_loopback(host)) {
            let message = format!("the registry points to {host} without TLS");
            return Err(Error::new(Code::UpstreamFailed, message));
        }
        let host = host.parse().map_err(Error::invalid)?;
        let target = Target { host, port: uri.port_u16().unwrap_or(80) };
        let dialled = match self.reach {
            Reach::Public => self.dialer.dial_for_key(&target, false, |_| Ok(())).await,
            Reach::Private | Reach::PlainLoopback => self.dialer.dial(&target, true).await,
        };
        match dialled {
            Ok((stream, _)) => Ok(stream),
            Err(error) => Err(match error.reason {
                Reason::PrivateAddress => Error::new(
                    Code::Forbidden,
                    format!("{}; pulling from there needs the operator's token", error.message),
                ),
                Reason::ForbiddenAddress | Reason::PortNotAllowed => {
                    Error::new(Code::Forbidden, error.message)
                }
                _ => Error::new(Code::UpstreamFailed, error.message),
            }),
        }
    }

    fn refuse(&self, why: Error) -> io::Error {
        *self.refusal.lock() = Some(why);
        io::ErrorKind::ConnectionAborted.into()
    }
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
}

async fn read_head(client: &mut TcpStream) -> io::Result<String> {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        if head.len() == MAX_HEAD {
            return Err(io::ErrorKind::InvalidData.into());
        }
        head.push(client.read_u8().await?);
    }
    String::from_utf8(head).map_err(io::Error::other)
}

#[cfg(test)]
mod tests {
    use caisson_egress::UpstreamConfig;

    use super::*;

    /// Asks a new tunnel for a server that the test has made.
    async fn ask(reach: Reach, start: &str, login: bool) -> (Tunnel, TcpStream, TcpListener) {
        let mut config = UpstreamConfig::default();
        config.hosts.insert("listed.test".parse().unwrap(), Ipv4Addr::LOCALHOST.into());
        let dialer = Dialer::with_environment(&config, |_| None).unwrap();
        let tunnel = Tunnel::open(dialer.into(), reach).await.unwrap();
        let server = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (password, address) = tunnel.url["http://".len()..].split_once('@').unwrap();
        let password = STANDARD.encode(if login { password } else { "pull:guess" });
        let port = server.local_addr().unwrap().port();
        let head =
            format!("{start}:{port} HTTP/1.1\r\nProxy-Authorization: Basic {password}\r\n\r\n");
        let mut client = TcpStream::connect(address).await.unwrap();
        client.write_all(head.as_bytes()).await.unwrap();
        (tunnel, client, server)
    }

    #[tokio::test]
    async fn a_scoped_pull_a_plain_request_and_a_stranger_reach_nothing() {
        for (reach, start, login, why) in [
            (Reach::Public, "CONNECT 127.0.0.1", true, "needs the operator's token"),
            (Reach::Public, "CONNECT listed.test", true, "not among the ports [80, 443]"),
            (Reach::Private, "GET http://127.0.0.1", true, "without TLS"),
            (Reach::Private, "CONNECT 127.0.0.1", false, " 407 "),
        ] {
            let (tunnel, mut client, server) = ask(reach, start, login).await;
            let mut answer = String::new();
            client.read_to_string(&mut answer).await.unwrap();
            answer.extend(tunnel.refusal().map(|error| error.to_string()));
            assert!(answer.contains(why), "{answer}");
            assert!(server.into_std().unwrap().accept().is_err());
        }
    }

    #[tokio::test]
    async fn the_operators_pull_arrives_and_an_endless_answer_is_cut() {
        let (tunnel, mut client, server) = ask(Reach::Private, "CONNECT listed.test", true).await;
        let (mut upstream, _) = server.accept().await.unwrap();
        tokio::spawn(async move { while upstream.write_all(&[0; BUFFER]).await.is_ok() {} });
        let mut buffer = vec![0; BUFFER];
        while client.read(&mut buffer).await.is_ok_and(|length| length > 0) {}
        assert_eq!(tunnel.refusal().unwrap().to_string(), "an answer is over 128 MiB");
    }
}
