//! The cryptography of all the daemon's TLS.

use rustls::crypto::CryptoProvider;
use rustls::crypto::ring::{self, kx_group};

/// ring, with the quickest key exchange first.
pub fn tls_provider() -> CryptoProvider {
    #[allow(deprecated, reason = "the whole product uses ring, which has no post-quantum suite")]
    let mut provider = ring::default_provider();
    // The default leads with P-384, which is slow and costs many servers a second hello.
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    provider
}
