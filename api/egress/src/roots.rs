//! The certificates that upstreams are verified against.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use caisson_verifier::Verifier;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};

use crate::config::ConfigError;
use crate::crypto::tls_provider;

/// The operator's files are read at once, so that a mistake shows at start; the rest at first use.
pub(crate) struct Roots {
    configured: Vec<Vec<u8>>,
    cert_file: Option<PathBuf>,
    all: OnceLock<Arc<Vec<Vec<u8>>>>,
    tls_config: OnceLock<Arc<ClientConfig>>,
}

impl Roots {
    pub(crate) fn new(files: &[PathBuf], cert_file: Option<PathBuf>) -> Result<Self, ConfigError> {
        let mut configured = Vec::new();
        for path in files {
            let fault = |problem| ConfigError::CaFile { path: path.clone(), problem };
            configured.extend(read(path).map_err(fault)?);
        }
        Ok(Self { configured, cert_file, all: OnceLock::new(), tls_config: OnceLock::new() })
    }

    pub(crate) fn all(&self) -> &Arc<Vec<Vec<u8>>> {
        self.all.get_or_init(|| {
            // `load_native_certs` would let `SSL_CERT_FILE` replace the system's roots.
            let system = openssl_probe::candidate_cert_dirs()
                .flat_map(|dir| rustls_native_certs::load_certs_from_paths(None, Some(dir)).certs);
            let mut all: Vec<_> = system.map(|der| der.to_vec()).collect();
            if let Some(path) = &self.cert_file {
                match read(path) {
                    Ok(roots) => all.extend(roots),
                    Err(problem) => tracing::warn!("SSL_CERT_FILE: {}: {problem}", path.display()),
                }
            }
            all.extend_from_slice(&self.configured);
            all.sort_unstable();
            all.dedup();
            if all.is_empty() {
                tracing::warn!(
                    "this host trusts no CA; install ca-certificates or set SSL_CERT_FILE"
                );
            }
            Arc::new(all)
        })
    }

    #[allow(clippy::expect_used, reason = "ring has ciphers for both of rustls's versions")]
    pub(crate) fn tls_config(&self) -> &Arc<ClientConfig> {
        self.tls_config.get_or_init(|| {
            let roots = self.all().iter().map(|der| der.as_slice().into());
            let config = Verifier::client_config(tls_provider().into(), roots);
            Arc::new(config.expect("ring supports the default versions"))
        })
    }
}

/// The usable certificates in a file of PEM, or of one in DER, as Windows exports them.
fn read(path: &Path) -> Result<Vec<Vec<u8>>, String> {
    let content = std::fs::read(path).map_err(|error| error.to_string())?;
    let text = caisson_policy::decode_text(&content).text.replace('\u{feff}', "");
    let text: String = text.lines().flat_map(|line| [line.trim(), "\n"]).collect();
    let roots: Vec<_> = CertificateDer::pem_slice_iter(text.as_bytes())
        .filter_map(Result::ok)
        .chain([CertificateDer::from(content)])
        .filter(|der| RootCertStore::empty().add(der.clone()).is_ok())
        .map(|der| der.to_vec())
        .collect();
    if roots.is_empty() { Err("it holds no certificate".into()) } else { Ok(roots) }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Authority;

    fn some_root() -> (String, Vec<u8>) {
        let pem = Authority::from_text(&Authority::generate().unwrap()).unwrap().pem().to_owned();
        let der = CertificateDer::from_pem_slice(pem.as_bytes()).unwrap().to_vec();
        (pem, der)
    }

    #[test]
    fn configured_files_and_ssl_cert_file_add_to_the_systems_roots_in_any_spelling() {
        let dir = tempfile::tempdir().unwrap();
        let [untidy, binary, variable, wide] = std::array::from_fn(|_| some_root());
        let path = |name| dir.path().join(name);
        std::fs::write(path("a"), format!("\u{feff}{}", untidy.0.replace('\n', " \r\n"))).unwrap();
        std::fs::write(path("b"), &binary.1).unwrap();
        std::fs::write(path("c"), &variable.0).unwrap();
        let utf16 =
            "\u{feff}".encode_utf16().chain(wide.0.encode_utf16()).flat_map(u16::to_le_bytes);
        std::fs::write(path("d"), Vec::from_iter(utf16)).unwrap();
        let system = Roots::new(&[], None).unwrap();
        assert!(!system.all().is_empty(), "install ca-certificates");
        let roots = Roots::new(&["a", "b", "a", "d"].map(path), Some(path("c"))).unwrap();
        assert_eq!(roots.all().len(), system.all().len() + 4);
        assert!([untidy, binary, variable, wide].iter().all(|(_, der)| roots.all().contains(der)));
    }

    #[test]
    fn a_configured_file_that_is_missing_or_no_certificate_is_named() {
        let dir = tempfile::tempdir().unwrap();
        let files = [dir.path().join("corp.pem")];
        let error = || Roots::new(&files, None).err().unwrap().to_string();
        assert!(error().contains("corp.pem: No such file"), "{}", error());
        let not_der = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
        std::fs::write(&files[0], not_der).unwrap();
        assert!(error().contains("corp.pem: it holds no certificate"), "{}", error());
    }
}
