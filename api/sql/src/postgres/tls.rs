//! What each `sslmode` checks of the server's certificate.

use std::fmt::Display;
use std::sync::Arc;

use caisson_model::{Error, Result};
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;

use super::url::Parameters;

/// The `sslrootcert` that means the machine's own roots.
const SYSTEM: &str = "system";

pub fn configure(parameters: &Parameters) -> Result<(SslMode, ClientConfig)> {
    let get = |key| parameters.get(key).map(String::as_str);
    let root = get("sslrootcert");
    let default = if root == Some(SYSTEM) { "verify-full" } else { "prefer" };
    let (mode, root, checks_name) = match (get("sslmode").unwrap_or(default), root) {
        ("disable", _) => (SslMode::Disable, None, false),
        ("verify-full", _) => (SslMode::Require, root.or(Some(SYSTEM)), true),
        // Anyone can get a certificate for some name from a public CA.
        (_, Some(SYSTEM)) | ("verify-ca", None) => {
            return Err(Error::invalid(
                "give the database's sslrootcert as a file, or use sslmode=verify-full",
            ));
        }
        ("allow" | "prefer", _) => (SslMode::Prefer, root, false),
        ("require" | "verify-ca", _) => (SslMode::Require, root, false),
        _ => {
            return Err(Error::invalid(
                "the database's sslmode is disable, allow, prefer, require, verify-ca or verify-full",
            ));
        }
    };
    #[allow(deprecated, reason = "the whole product uses ring, which has no post-quantum suite")]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let verifier = Verifier { roots: root.map(roots).transpose()?, checks_name, algorithms };
    let builder = ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(Error::internal)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let config = match (get("sslcert"), get("sslkey")) {
        (None, None) => builder.with_no_client_auth(),
        (Some(chain), Some(path)) => {
            let key = PrivateKeyDer::from_pem_file(path).map_err(|error| unusable(path, error))?;
            let config = builder.with_client_auth_cert(certificates(chain)?, key);
            config.map_err(|error| unusable(path, error))?
        }
        _ => return Err(Error::invalid("give the database's sslcert and sslkey together")),
    };
    Ok((mode, config))
}

fn roots(path: &str) -> Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match path {
        SYSTEM => rustls_native_certs::load_native_certs().certs,
        _ => certificates(path)?,
    });
    if roots.is_empty() { Err(unusable(path, "it holds no certificate")) } else { Ok(roots) }
}

fn certificates(path: &str) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    all.map_err(|error| unusable(path, error))
}

fn unusable(path: &str, problem: impl Display) -> Error {
    Error::invalid(format!("{path} cannot be used for the database's TLS: {problem}"))
}

#[derive(Debug)]
struct Verifier {
    /// Without them any certificate passes, as in libpq.
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, algorithms) = (ParsedCertificate::try_from(certificate)?, self.algorithms);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms.all)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
