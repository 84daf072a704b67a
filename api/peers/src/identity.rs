//! This process's certificate, and the TLS of both ends.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use caisson_model::{Code, Error, Result};
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::UnixTime;
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::authority::{Authority, damaged};
use crate::client::Client;
use crate::transport::Transport;

/// How long a client has to show that it is a peer.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// Proof that this process belongs to a fleet.
#[derive(Clone)]
pub struct Identity {
    acceptor: TlsAcceptor,
    client: Arc<Client>,
}

impl Identity {
    /// Makes a new fleet's CA. The text holds its key.
    pub fn generate_authority() -> Result<String> {
        Authority::generate()
    }

    /// Has the CA from [`Self::generate_authority`] issue a certificate, and trusts only that CA.
    pub fn new(authority: &str) -> Result<Self> {
        let authority = Authority::parse(authority)?;
        let (certificate, key) = authority.issue()?;
        let mut roots = RootCertStore::empty();
        roots.add(authority.certificate).map_err(|_| damaged())?;
        let (roots, provider) = (Arc::new(roots), Arc::new(provider()));

        let verifier = WebPkiClientVerifier::builder_with_provider(roots.clone(), provider.clone());
        let verifier = verifier.build().map_err(Error::internal)?;
        verifier.verify_client_cert(&certificate, &[], UnixTime::now()).map_err(|_| damaged())?;
        let mut server = ServerConfig::builder_with_provider(provider.clone())
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::internal)?
            .with_client_cert_verifier(verifier)
            .with_single_cert(vec![certificate.clone()], key.clone_key())
            .map_err(Error::internal)?;
        // All hosts have one name, so a client would offer each the tickets of another.
        server.send_tls13_tickets = 0;
        let client = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&[&TLS13])
            .map_err(Error::internal)?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)
            .map_err(Error::internal)?;
        Ok(Self { acceptor: Arc::new(server).into(), client: Arc::new(Client::new(client)) })
    }

    /// The plain bytes of a connection, if it comes from a peer.
    pub async fn accept(
        &self,
        stream: TcpStream,
    ) -> Result<impl AsyncRead + AsyncWrite + Send + Unpin + 'static + use<>> {
        stream.set_nodelay(true)?;
        let refused = |why: &dyn fmt::Display| {
            Error::new(Code::Unauthorized, format!("the client is no host of this fleet: {why}"))
        };
        let accepted = timeout(HANDSHAKE_TIMEOUT, self.acceptor.accept(stream)).await;
        accepted.map_err(|_| refused(&"its handshake took too long"))?.map_err(|why| refused(&why))
    }

    /// The way to peers. All that this returns share their connections.
    pub fn client(&self) -> Arc<dyn Transport> {
        self.client.clone()
    }
}

impl fmt::Debug for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Identity").finish_non_exhaustive()
    }
}

fn provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the whole product uses ring, which has no post-quantum suite")]
    let provider = ring::default_provider();
    CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..provider }
}
