//! The fleet's CA, as text: a line with the format's version, the certificate and the key.

use caisson_model::{Code, Error, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose, date_time_ymd,
};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};

const HEADER: &str = "caisson fleet authority, format ";
const VERSION: u32 = 1;
/// Part of format 1: a host's certificate must repeat what the stored one says.
const AUTHORITY_NAME: &str = "Caisson fleet CA";
/// The name in every host's certificate.
pub(crate) const HOST_NAME: &str = "host.caisson.invalid";

pub(crate) struct Authority {
    pub certificate: CertificateDer<'static>,
    issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    pub fn generate() -> Result<String> {
        let key = new_key()?;
        let certificate = authority_params().self_signed(&key).map_err(Error::internal)?;
        Ok(format!("{HEADER}{VERSION}\n{}{}", certificate.pem(), key.serialize_pem()))
    }

    pub fn parse(text: &str) -> Result<Self> {
        let version = text.lines().next().and_then(|line| line.strip_prefix(HEADER)?.parse().ok());
        let version: u32 = version.ok_or_else(damaged)?;
        if version > VERSION {
            let message =
                format!("the fleet's CA has format {version}, from a newer caisson; upgrade");
            return Err(Error::new(Code::Corrupt, message));
        }
        let certificate = CertificateDer::from_pem_slice(text.as_bytes()).map_err(|_| damaged())?;
        let key = PrivatePkcs8KeyDer::from_pem_slice(text.as_bytes()).map_err(|_| damaged())?;
        let key = KeyPair::try_from(&key).map_err(|_| damaged())?;
        Ok(Self { certificate, issuer: Issuer::new(authority_params(), key) })
    }

    /// A new key, and its certificate for both ends of a connection.
    pub fn issue(&self) -> Result<(CertificateDer<'static>, PrivateKeyDer<'static>)> {
        let mut params = params("Caisson fleet host");
        let name = HOST_NAME.try_into().map_err(Error::internal)?;
        params.subject_alt_names = vec![rcgen::SanType::DnsName(name)];
        params.is_ca = IsCa::ExplicitNoCa;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.issuer).map_err(Error::internal)?;
        Ok((certificate.der().clone(), PrivatePkcs8KeyDer::from(key.serialize_der()).into()))
    }
}

pub(crate) fn damaged() -> Error {
    Error::new(Code::Corrupt, "the fleet's CA is damaged; restore the database from a backup")
}

fn authority_params() -> CertificateParams {
    let mut params = params(AUTHORITY_NAME);
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    params
}

/// Valid whatever a clock says. An expiry would protect nothing: a host's key is only ever in the
/// memory of a process that had the CA's key too.
fn params(common_name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    (params.not_before, params.not_after) = (date_time_ymd(1970, 1, 1), date_time_ymd(9999, 1, 1));
    params
}

fn new_key() -> Result<KeyPair> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(Error::internal)
}
