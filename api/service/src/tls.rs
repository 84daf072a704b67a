//! The API's TLS, with the ciphers and roots that the gateway uses.

use std::path::PathBuf;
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
    client_config_with(Vec::new())
}

/// The same, with the roots in these PEM files too.
pub(crate) fn client_config_with(ca_files: Vec<PathBuf>) -> Result<Arc<ClientConfig>> {
    let mut upstream = UpstreamConfig::default();
    upstream.ca_files = ca_files;
    let variable = |name: &str| std::env::var(name).ok().filter(|_| name == "SSL_CERT_FILE");
    let dialer = Dialer::with_environment(&upstream, variable);
    Ok(dialer.map_err(Error::invalid)?.tls_config())
}
