//! TLS for the API, and the refusal to offer tokens to a network without it.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::Router;
use caisson_model::{Error, Result, text};
use caisson_service::ApiConfig;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// A certificate and its key, which are read again when either file changes.
#[derive(Debug)]
pub(crate) struct Tls {
    files: [PathBuf; 2],
    loaded: Mutex<([Option<SystemTime>; 2], Arc<ServerConfig>)>,
}

impl Tls {
    /// What `api` asks for, if it is fit to listen on `address`.
    pub fn configured(api: &ApiConfig, address: SocketAddr) -> Result<Option<Arc<Self>>> {
        match (&api.tls_cert, &api.tls_key) {
            (Some(cert), Some(key)) => {
                let files = [cert.clone(), key.clone()];
                let loaded = Mutex::new((modified(&files), load(&files)?));
                Ok(Some(Arc::new(Self { files, loaded })))
            }
            (None, None) if api.allow_plain_http || address.ip().to_canonical().is_loopback() => {
                Ok(None)
            }
            (None, None) => Err(Error::invalid(format!(
                "{address} is beyond loopback, where tokens would travel in the clear; give \
                 --tls-cert and --tls-key, or --allow-plain-http if something else protects them"
            ))),
            _ => Err(Error::invalid("give both --tls-cert and --tls-key, or neither")),
        }
    }

    pub async fn serve(&self, stream: TcpStream, router: Router) {
        let handshake = TlsAcceptor::from(self.current()).accept(stream);
        match tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake).await {
            Ok(Ok(stream)) => caisson_http::serve(stream, router).await,
            Ok(Err(error)) => tracing::debug!(%error, "a client's TLS handshake failed"),
            Err(_) => tracing::debug!("a client's TLS handshake timed out"),
        }
    }

    fn current(&self) -> Arc<ServerConfig> {
        let (seen, config) = &mut *self.loaded.lock();
        if std::mem::replace(seen, modified(&self.files)) != *seen {
            // A renewal replaces one file and then the other.
            match load(&self.files) {
                Ok(renewed) => *config = renewed,
                Err(error) => tracing::warn!(%error, "keeping the earlier certificate"),
            }
        }
        config.clone()
    }
}

fn modified(files: &[PathBuf; 2]) -> [Option<SystemTime>; 2] {
    files.each_ref().map(|path| path.metadata().and_then(|file| file.modified()).ok())
}

fn load([cert, key]: &[PathBuf; 2]) -> Result<Arc<ServerConfig>> {
    let lacks = |path: &Path, what: &str| {
        Error::invalid(format!("{} holds no {what} in PEM", path.display()))
    };
    let chain = CertificateDer::pem_slice_iter(&pem(cert)?).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty());
    let chain = chain.ok_or_else(|| lacks(cert, "certificate"))?;
    let private = PrivateKeyDer::from_pem_slice(&pem(key)?);
    let private = private.map_err(|_| lacks(key, "unencrypted private key"))?;
    let config = ServerConfig::builder_with_provider(caisson_service::tls::provider())
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, private));
    config.map(Arc::new).map_err(|error| {
        let (cert, key) = (cert.display(), key.display());
        Error::invalid(format!("cannot serve {cert} with {key}: {error}; are they a pair?"))
    })
}

fn pem(path: &Path) -> Result<Vec<u8>> {
    let text = std::fs::read(path).map_err(Error::invalid).and_then(|bytes| text::decode(&bytes));
    let text = text.map_err(|error| error.during(path.display()))?;
    Ok(text.lines().flat_map(|line| [line.trim(), "\n"]).collect::<String>().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_stays_on_loopback_unless_it_is_asked_for() {
        let fit = |address: &str, allow_plain_http| {
            let api = ApiConfig { allow_plain_http, ..ApiConfig::default() };
            Tls::configured(&api, address.parse().unwrap()).is_ok()
        };
        for address in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(fit(address, false), "{address}");
        }
        for address in ["0.0.0.0:1", "[::]:1"] {
            assert!(!fit(address, false) && fit(address, true), "{address}");
        }
    }
}
