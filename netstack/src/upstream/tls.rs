//! TLS towards an upstream, whose certificate is verified for the name that was judged.

use std::io;
use std::sync::Arc;

use caisson_policy::{Host, Reason, Target};
use caisson_verifier::Verifier;
use rustls::client::Resumption;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{CertificateError, ClientConfig};
use tokio_rustls::TlsConnector;

use super::client::Route;
use super::{Preference, Socket};
use crate::daemon::AnyDaemon;
use crate::fault::Fault;
use crate::wire::Wire;
use crate::{limits, tls};

pub(super) async fn config(daemon: &dyn AnyDaemon) -> Result<Arc<ClientConfig>, Fault> {
    let roots = daemon.roots().await?.into_iter().map(CertificateDer::from);
    let mut config = Verifier::client_config(tls::provider(), roots)
        .map_err(|error| Fault::upstream("TLS cannot be set up", &error))?;
    config.resumption = Resumption::in_memory_sessions(limits::CERTIFICATES);
    Ok(Arc::new(config))
}

/// Gives the verified connection, and whether it speaks HTTP/2.
pub(super) async fn secure(
    config: Arc<ClientConfig>,
    route: &Route,
    socket: Socket,
) -> Result<(Wire, bool), Fault> {
    let target = &route.target;
    let name = match &target.host {
        Host::Name(name) => ServerName::try_from(name.to_string())
            .map_err(|error| failure(target, &io::Error::other(error)))?,
        Host::Address(address) => ServerName::from(*address),
    };
    let offered: &[&[u8]] = match route.preference {
        Preference::Http1 => &[b"http/1.1", b"h2"],
        Preference::Http2 => &[b"h2", b"http/1.1"],
        Preference::OnlyHttp1 | Preference::Upgrade => &[b"http/1.1"],
    };
    let connector = TlsConnector::from(config);
    let handshake =
        connector.with_alpn(offered.iter().map(|it| it.to_vec()).collect()).connect(name, socket);
    let Ok(stream) = tokio::time::timeout(limits::HANDSHAKE, handshake).await else {
        let detail =
            format!("{target} did not finish TLS in {} seconds", limits::HANDSHAKE.as_secs());
        return Err(Fault::failed(Reason::UpstreamTimeout, detail));
    };
    let mut stream = stream.map_err(|error| failure(target, &error))?;
    stream.get_mut().1.set_buffer_limit(Some(limits::HTTP1_BUFFER));
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    let mut wire = Wire::new(stream);
    wire.needs_close_notify = !is_http2;
    Ok((wire, is_http2))
}

/// A failed handshake, with the remedy that fits it.
fn failure(target: &Target, error: &io::Error) -> Fault {
    const TLS_MODE: &str = "give its rule mode = \"tls\"";
    let Some(rustls::Error::InvalidCertificate(flaw)) =
        error.get_ref().and_then(|cause| cause.downcast_ref())
    else {
        let detail = format!(
            "TLS with {target} failed ({error}); if it needs an older cipher or version, a P-521 \
             key or a client's certificate, {TLS_MODE}"
        );
        return Fault::failed(Reason::UpstreamFailed, detail);
    };
    let (flaw, remedy) = match flaw {
        CertificateError::UnknownIssuer | CertificateError::BadSignature => (
            "is not signed by a CA that the host trusts".into(),
            "if you trust it, add it or its CA to `ca_files` under [upstream]".into(),
        ),
        CertificateError::UnsupportedSignatureAlgorithmContext { .. }
        | CertificateError::UnsupportedSignatureAlgorithmForPublicKeyContext { .. } => (
            "is signed in a way that the gateway cannot check, such as P-521 or SHA-1".into(),
            format!("to have the client check it, {TLS_MODE}"),
        ),
        _ => (format!("is not valid ({flaw})"), format!("to leave it to the client, {TLS_MODE}")),
    };
    let detail = format!("the certificate of {target} {flaw}; {remedy}");
    Fault::failed(Reason::UpstreamCertificate, detail)
}
