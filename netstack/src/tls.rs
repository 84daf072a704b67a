//! TLS towards the guest: the check of its server name, and termination with the daemon's leaves.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use caisson_policy::{Host, HostName, Reason, Target};
use rustls::ServerConfig;
use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::kx_group;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{Acceptor, ServerSessionMemoryCache};
use tokio::io::AsyncReadExt;
use tokio::sync::Mutex;
use tokio::time::timeout;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;

use crate::admit::Origin;
use crate::daemon::AnyDaemon;
use crate::fault::Fault;
use crate::limits;
use crate::tcp::Stream;

/// How long a leaf is used before the daemon is asked again.
const LEAF_LIFETIME: Duration = Duration::from_secs(3600);

/// ring, with AES-128 first: it is the quickest, and no weaker than the key exchange.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but is the one provider here"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    let quickest = rustls::CipherSuite::TLS13_AES_128_GCM_SHA256;
    provider.cipher_suites.sort_by_key(|suite| suite.suite() != quickest);
    // The default starts with P-384, which ring computes many times slower.
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    Arc::new(provider)
}

#[derive(Default)]
pub(crate) struct Certificates {
    leaves: RefCell<HashMap<HostName, (Instant, Arc<ServerConfig>)>>,
    sessions: OnceCell<Arc<ServerSessionMemoryCache>>,
    /// Connections that start together share one answer.
    asking: Mutex<()>,
}

impl Certificates {
    async fn config(
        &self,
        daemon: &dyn AnyDaemon,
        name: &HostName,
    ) -> Result<Arc<ServerConfig>, Fault> {
        let kept = || self.leaves.borrow().get(name).cloned();
        let fresh = || kept().filter(|(since, _)| since.elapsed() < LEAF_LIFETIME);
        if let Some((_, config)) = fresh() {
            return Ok(config);
        }
        let _turn = self.asking.lock().await;
        if let Some((_, config)) = fresh() {
            return Ok(config);
        }
        let (certificate, key) = match daemon.certificate(name).await {
            Ok(leaf) => leaf,
            // With the old leaf the client can at least be told 503.
            Err(cause) => return kept().map(|(_, config)| config).ok_or(cause.into()),
        };
        let config = self.build(certificate, key).map_err(|error| {
            Fault::failed(
                Reason::DaemonUnavailable,
                format!("the daemon's certificate is unusable: {error}"),
            )
        })?;
        let mut leaves = self.leaves.borrow_mut();
        if leaves.len() >= limits::CERTIFICATES {
            let oldest = leaves.values().map(|(since, _)| *since).min();
            leaves.retain(|_, (since, _)| Some(*since) != oldest);
        }
        leaves.insert(name.clone(), (Instant::now(), config.clone()));
        Ok(config)
    }

    fn build(
        &self,
        certificate: Vec<u8>,
        key: Vec<u8>,
    ) -> Result<Arc<ServerConfig>, rustls::Error> {
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(vec![certificate.into()], PrivatePkcs8KeyDer::from(key).into())?;
        config.ignore_client_order = true;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        config.session_storage = self
            .sessions
            .get_or_init(|| ServerSessionMemoryCache::new(limits::CERTIFICATES))
            .clone();
        Ok(Arc::new(config))
    }
}

/// Completes the handshake that the guest has begun, as the server that it looked up.
pub(crate) async fn terminate(origin: &Origin, stream: Stream) -> Result<TlsStream<Stream>, Fault> {
    let Origin { core, target, .. } = origin;
    let Host::Name(name) = &target.host else {
        let detail = format!("no certificate is made for an address; give {target} mode = \"tls\"");
        return Err(Fault::denied(Reason::HandshakeFailed, detail));
    };
    let handshake = async {
        let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.map_err(no_hello)?;
        check_name(target, start.client_hello().server_name())?;
        let config = core.certificates.config(&*core.daemon, name).await?;
        start.into_stream(config).await.map_err(|error| {
            let detail = format!(
                "the client gave up TLS with {target} ({error}); if it has its own roots, pins a \
                 certificate or does not speak HTTP, give its rule mode = \"tls\""
            );
            Fault::denied(Reason::HandshakeFailed, detail)
        })
    };
    timeout(limits::HANDSHAKE, handshake).await.map_err(too_slow)?
}

/// Reads until the ClientHello is whole, checks its server name, and gives all that was read.
pub(crate) async fn read_hello(target: &Target, stream: &mut Stream) -> Result<Vec<u8>, Fault> {
    let read = async {
        let (mut acceptor, mut bytes) = (Acceptor::default(), Vec::new());
        loop {
            let start = bytes.len();
            bytes.reserve(2048);
            // rustls bounds a hello, but not the number of records that it is spread over.
            if start > limits::HEAD_BYTES as usize || stream.read_buf(&mut bytes).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            let mut new = bytes.get(start..).unwrap_or_default();
            while !new.is_empty() {
                acceptor.read_tls(&mut new)?;
                if let Some(hello) =
                    acceptor.accept().map_err(|(error, _)| io::Error::other(error))?
                {
                    return Ok((hello.client_hello().server_name().map(str::to_owned), bytes));
                }
            }
        }
    };
    let (name, bytes) =
        timeout(limits::HANDSHAKE, read).await.map_err(too_slow)?.map_err(no_hello)?;
    check_name(target, name.as_deref())?;
    Ok(bytes)
}

fn check_name(target: &Target, server_name: Option<&str>) -> Result<(), Fault> {
    match (&target.host, server_name) {
        (Host::Name(name), Some(given))
            if HostName::from_ascii(given).is_ok_and(|it| it == *name) =>
        {
            Ok(())
        }
        (Host::Address(_), None) => Ok(()),
        (host, given) => {
            let given = given.unwrap_or("no server");
            let detail =
                format!("the connection is to {host}, but its TLS handshake names {given}");
            Err(Fault::denied(Reason::NameMismatch, detail))
        }
    }
}

fn no_hello(error: io::Error) -> Fault {
    let detail = format!(
        "the connection does not start with a TLS handshake ({error}); other protocols need mode = \"tcp\""
    );
    Fault::denied(Reason::ProtocolNotAllowed, detail)
}

fn too_slow(_: tokio::time::error::Elapsed) -> Fault {
    let seconds = limits::HANDSHAKE.as_secs();
    Fault::denied(Reason::Limit, format!("a TLS handshake may take at most {seconds} seconds"))
}
