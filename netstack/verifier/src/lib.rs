//! Which servers' certificates the gateway and the daemon trust.
//!
//! It is rustls's own verdict, with one addition that OpenSSL and Go make too: a server may show
//! one of the roots itself, as a self-signed one does. That trusts nobody new, since whoever has a
//! root's key can sign a certificate for any name.

#![forbid(unsafe_code)]

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

/// Verifies servers against a set of roots.
#[derive(Debug)]
pub struct Verifier {
    roots: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// A client of TLS 1.2 and 1.3 that trusts `roots`, less those that cannot be parsed.
    pub fn client_config<'a>(
        provider: Arc<CryptoProvider>,
        roots: impl IntoIterator<Item = CertificateDer<'a>>,
    ) -> Result<ClientConfig, Error> {
        let algorithms = provider.signature_verification_algorithms;
        let mut verifier = Self { roots: RootCertStore::empty(), algorithms };
        verifier.roots.add_parsable_certificates(roots);
        let builder = ClientConfig::builder_with_provider(provider);
        let builder = builder.with_safe_default_protocol_versions()?.dangerous();
        Ok(builder.with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth())
    }

    /// Whether `certificate` has the subject and the key of a root that may sign for any name.
    fn is_root(&self, certificate: &CertificateDer<'_>) -> bool {
        webpki::anchor_from_trusted_cert(certificate).is_ok_and(|shown| {
            shown.name_constraints.is_none() && self.roots.roots.contains(&shown.to_owned())
        })
    }
}

/// Whether all that is wrong is who signed. A certificate's dates are checked before that.
fn lacks_only_an_issuer(error: &Error) -> bool {
    match error {
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => true,
        // `openssl req -x509` makes a CA's certificate unless it is told otherwise.
        Error::InvalidCertificate(CertificateError::Other(cause)) => {
            matches!(cause.0.downcast_ref(), Some(webpki::Error::CaUsedAsEndEntity))
        }
        _ => false,
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let (parsed, all) = (ParsedCertificate::try_from(shown)?, self.algorithms.all);
        verify_server_name(&parsed, name)?;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &self.roots,
            intermediates,
            now,
            all,
        ) {
            Ok(()) => Ok(ServerCertVerified::assertion()),
            Err(error) if !lacks_only_an_issuer(&error) => Err(error),
            Err(_) if self.is_root(shown) => Ok(ServerCertVerified::assertion()),
            Err(_) => Err(CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
