//! The API's TLS, with the ciphers and roots that the gateway uses.

use std::sync::Arc;

use caisson_egress::{Dialer, UpstreamConfig};
use caisson_model::{Error, Result};
use rustls::ClientConfig;
use rustls::crypto::CryptoProvider;

pub fn provider() -> Arc<CryptoProvider> {
    caisson_egress::tls_provider().into()
}

/// It trusts the system's roots and those in `SSL_CERT_FILE`.
pub fn client_config() -> Result<Arc<ClientConfig>> {
    let variable = |name: &str| std::env::var(name).ok().filter(|_| name == "SSL_CERT_FILE");
    let dialer = Dialer::with_environment(&UpstreamConfig::default(), variable);
    Ok(dialer.map_err(Error::invalid)?.tls_config())
}
