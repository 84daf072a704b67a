//! The data folder's certificate authority, which only that folder's guests trust.
//!
//! It is one file: a line with the format's version, the certificate and the key. One file appears
//! in one step, so two processes that start together end up with the same CA.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, io};

use caisson_keyring::{Keyring, is_sealed};
use caisson_policy::HostName;
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyIdMethod, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use time::{Duration, OffsetDateTime};

mod file;

const FILE: &str = "authority.pem";
const HEADER: &str = "caisson authority, format ";
const VERSION: u32 = 1;
/// The second line is a text of version 1, sealed.
const SEALED_VERSION: u32 = 2;

/// Certificates are dated back by this much, for guests whose clock is behind.
const BACKDATING: Duration = Duration::days(30);
const CA_VALIDITY: Duration = Duration::days(30 * 365);
/// With the backdating, under the 398 days beyond which some clients refuse a leaf.
const LEAF_VALIDITY: Duration = Duration::days(365);
/// A leaf is handed out for this long, so that its holder has most of its life left.
const LEAF_REUSE: Duration = Duration::days(1);
/// A wildcard rule allows any number of names. Beyond this many, the oldest leaf is forgotten.
const MAX_CACHED_LEAVES: usize = 1024;

/// Signs the certificates that the gateway shows to guests.
pub struct Authority {
    pem: String,
    issuer: Issuer<'static, KeyPair>,
    leaves: Mutex<HashMap<HostName, Leaf>>,
}

#[derive(Clone)]
struct Leaf {
    issued: OffsetDateTime,
    certificate: Vec<u8>,
    key: Vec<u8>,
}

/// Why there is no authority, or no certificate.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant's message describes it")]
pub enum AuthorityError {
    #[error("cannot read or write the CA at {}: {error}", path.display())]
    Io { path: PathBuf, error: io::Error },
    #[error("the CA at {} has format {version}, from a newer caisson; upgrade", path.display())]
    Newer { path: PathBuf, version: u32 },
    #[error("the CA at {} is damaged; restore it, or delete it to get a new one", path.display())]
    Damaged { path: PathBuf },
    #[error("{0}")]
    Key(String),
    #[error("cannot make a certificate: {0}")]
    Signing(String),
}

impl Authority {
    /// Loads the authority that is kept in `dir`, after making it if there is none. The file is
    /// left sealed under the keyring's first key.
    pub fn open(dir: impl AsRef<Path>, keyring: &Keyring) -> Result<Self, AuthorityError> {
        let (dir, path) = (dir.as_ref(), dir.as_ref().join(FILE));
        let io = |error| AuthorityError::Io { path: path.clone(), error };
        let key = |error| AuthorityError::Key(format!("cannot use {}: {error}", path.display()));
        let file_of = |text: &str| match keyring.is_empty() {
            true => Ok(text.to_owned()),
            false => (keyring.seal(FILE, text).map_err(key))
                .map(|sealed| format!("{HEADER}{SEALED_VERSION}\n{sealed}\n")),
        };
        if !path.try_exists().map_err(io)? {
            file::create(dir, &path, &file_of(&Self::generate()?)?).map_err(io)?;
        }
        let content = String::from_utf8_lossy(&fs::read(&path).map_err(io)?).into_owned();
        let stored = match version(&content) {
            Some(SEALED_VERSION) => content.lines().nth(1).unwrap_or_default(),
            _ => &content,
        };
        let text = if is_sealed(stored) {
            keyring.open(FILE, stored).map_err(key)?
        } else {
            stored.into()
        };
        let authority = Self::read(&text, &path)?;
        if !keyring.is_current(stored) {
            file::replace(dir, &path, &file_of(&text)?).map_err(io)?;
        }
        Ok(authority)
    }

    /// The text of a new authority, which holds its private key.
    pub fn generate() -> Result<String, AuthorityError> {
        generate().map_err(signing)
    }

    /// The authority in a text from [`Self::generate`].
    pub fn from_text(text: &str) -> Result<Self, AuthorityError> {
        Self::read(text, Path::new("the fleet's database"))
    }

    /// The text for [`Self::from_text`], which holds the private key.
    pub fn to_text(&self) -> String {
        format!("{HEADER}{VERSION}\n{}{}", self.pem, self.issuer.key().serialize_pem())
    }

    fn read(text: &str, path: &Path) -> Result<Self, AuthorityError> {
        let path = path.to_owned();
        match version(text) {
            Some(version) if version > SEALED_VERSION => {
                Err(AuthorityError::Newer { path, version })
            }
            found => found.and_then(|_| Self::parse(text)).ok_or(AuthorityError::Damaged { path }),
        }
    }

    fn parse(text: &str) -> Option<Self> {
        const END: &str = "-----END CERTIFICATE-----";
        let pem = text.get(text.find("-----BEGIN CERTIFICATE")?..text.find(END)? + END.len())?;
        let certificate = CertificateDer::from_pem_slice(pem.as_bytes()).ok()?;
        let key = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes()).ok()?;
        let key = KeyPair::try_from(&key).ok()?;
        let public = key.public_key_raw();
        certificate.windows(public.len()).any(|part| part == public).then_some(())?;
        let issuer = Issuer::new(identity(&key), key);
        Some(Self { pem: format!("{pem}\n"), issuer, leaves: Mutex::default() })
    }

    /// The CA's certificate, for guests to trust.
    pub fn pem(&self) -> &str {
        &self.pem
    }

    /// A certificate for `name` alone in DER, and its own key in PKCS #8.
    pub fn leaf(&self, name: &HostName) -> Result<(Vec<u8>, Vec<u8>), AuthorityError> {
        let leaf = self.leaf_at(name, OffsetDateTime::now_utc()).map_err(signing)?;
        Ok((leaf.certificate, leaf.key))
    }

    fn leaf_at(&self, name: &HostName, now: OffsetDateTime) -> Result<Leaf, rcgen::Error> {
        let fresh = |leaf: &&Leaf| (now - leaf.issued).abs() < LEAF_REUSE;
        if let Some(leaf) = self.leaves().get(name).filter(fresh) {
            return Ok(leaf.clone());
        }
        let leaf = self.sign(name, now)?;
        let mut leaves = self.leaves();
        if leaves.len() >= MAX_CACHED_LEAVES
            && let Some((oldest, _)) = leaves.iter().min_by_key(|(_, leaf)| leaf.issued)
        {
            let oldest = oldest.clone();
            leaves.remove(&oldest);
        }
        leaves.insert(name.clone(), leaf.clone());
        Ok(leaf)
    }

    fn sign(&self, name: &HostName, now: OffsetDateTime) -> Result<Leaf, rcgen::Error> {
        let mut params = CertificateParams::new([name.as_str().to_owned()])?;
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Caisson gateway");
        // RFC 5280 bounds a common name. Clients go by the alternative name.
        if name.as_str().len() <= 64 {
            params.distinguished_name.push(DnType::CommonName, name.as_str());
        }
        (params.not_before, params.not_after) = (now - BACKDATING, now + LEAF_VALIDITY);
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        params.use_authority_key_identifier_extension = true;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer)?.der().to_vec();
        Ok(Leaf { issued: now, certificate, key: key.serialize_der() })
    }

    fn leaves(&self) -> MutexGuard<'_, HashMap<HostName, Leaf>> {
        self.leaves.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The CA's name and key identifier follow from its key. They are part of format 1: leaves must
/// repeat what the stored certificate says.
fn identity(key: &KeyPair) -> CertificateParams {
    let digest = ring::digest::digest(&ring::digest::SHA256, key.public_key_raw());
    let id: Vec<u8> = digest.as_ref().iter().copied().take(20).collect();
    let short = hex::encode(&id[..6]);
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, format!("Caisson CA {short}"));
    params.key_identifier_method = KeyIdMethod::PreSpecified(id);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    params
}

/// rcgen's default is P-384, which ring has no fast code for, and a leaf signs in every handshake.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

fn generate() -> Result<String, rcgen::Error> {
    let (key, now) = (new_key()?, OffsetDateTime::now_utc());
    let mut params = identity(&key);
    (params.not_before, params.not_after) = (now - BACKDATING, now + CA_VALIDITY);
    Ok(format!("{HEADER}{VERSION}\n{}{}", params.self_signed(&key)?.pem(), key.serialize_pem()))
}

fn version(text: &str) -> Option<u32> {
    text.lines().next()?.strip_prefix(HEADER)?.parse().ok()
}

fn signing(error: rcgen::Error) -> AuthorityError {
    AuthorityError::Signing(error.to_string())
}

#[cfg(test)]
mod tests;
