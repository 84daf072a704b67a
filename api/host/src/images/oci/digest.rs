//! The digests by which the parts of an image name each other.

use std::fmt;
use std::io::{self, Read};

use caisson_model::{Code, Error, Result};
use oci_spec::image::{self as spec, DigestAlgorithm};
use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::{Deserialize, Deserializer, de};

const BUFFER: usize = 256 << 10;

/// OCI's digest, with an algorithm that can be verified here. Its value is then lower-case hex,
/// so it is safe in a path and in a URL.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Digest {
    value: spec::Digest,
    algorithm: &'static Algorithm,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self::sha256(&caisson_model::digest(bytes))
    }

    #[allow(clippy::expect_used, reason = "the hex is that of a SHA-256 which was made here")]
    fn sha256(hex: &str) -> Self {
        format!("sha256:{hex}").try_into().expect("a digest")
    }

    /// The SHA-256 of all that `reader` gives.
    pub fn of_all(mut reader: impl Read) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Context::new(&SHA256), vec![0; BUFFER]);
        while let length @ 1.. = reader.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(Self::sha256(&hex::encode(hasher.finish().as_ref())))
    }

    /// Where a layout keeps the blob.
    pub fn path(&self) -> String {
        format!("blobs/{}/{}", self.value.algorithm(), self.value.digest())
    }

    pub fn hasher(&self) -> Context {
        Context::new(self.algorithm)
    }

    /// Fails unless what `hasher` was given has this digest.
    pub fn check(&self, hasher: Context) -> Result<()> {
        let hex = hex::encode(hasher.finish().as_ref());
        if hex == self.value.digest() {
            return Ok(());
        }
        let algorithm = self.value.algorithm();
        Err(self.mismatch(format_args!("what is there has the digest {algorithm}:{hex}")))
    }

    pub fn verify(&self, bytes: &[u8]) -> Result<()> {
        let mut hasher = self.hasher();
        hasher.update(bytes);
        self.check(hasher)
    }

    pub fn mismatch(&self, how: impl fmt::Display) -> Error {
        Error::new(Code::Corrupt, format!("{self} is damaged or was altered: {how}"))
    }
}

impl TryFrom<String> for Digest {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let unknown = || Error::invalid(format!("{text:.160?} is no SHA-256 or SHA-512 digest"));
        let value: spec::Digest = text.parse().map_err(|_| unknown())?;
        let algorithm = match value.algorithm() {
            DigestAlgorithm::Sha256 => &SHA256,
            DigestAlgorithm::Sha512 => &SHA512,
            _ => return Err(unknown()),
        };
        Ok(Self { value, algorithm })
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.try_into().map_err(de::Error::custom)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(out)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_cannot_be_a_path() {
        let parse = |hex: &str| Digest::try_from(format!("sha256:{hex}"));
        assert_eq!(parse(&caisson_model::digest(b"x")).unwrap(), Digest::of(b"x"));
        assert!(parse(&format!("{}a", "../".repeat(21))).is_err());
        assert!(parse("abc").is_err());
    }

    #[test]
    fn only_an_algorithm_that_can_be_verified_is_taken() {
        let parse = |name, length| Digest::try_from(format!("{name}:{}", "a".repeat(length)));
        assert!(parse("sha512", 128).unwrap().path().starts_with("blobs/sha512/a"));
        assert!(parse("sha384", 96).is_err() && parse("md5", 32).is_err());
    }
}
