//! The digests by which the parts of an image name each other.

use std::fmt;
use std::io::{self, Read};

use ring::digest::{Algorithm, Context, SHA256, SHA512};
use serde::{Deserialize, Deserializer, de};

use crate::error::{Code, Error, Result};
use crate::id;

const ALGORITHMS: [(&str, &Algorithm); 2] = [("sha256", &SHA256), ("sha512", &SHA512)];
const BUFFER: usize = 256 << 10;

/// A known algorithm and its lower-case hex, so it is safe in a path and in a URL.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Digest {
    name: &'static str,
    algorithm: &'static Algorithm,
    hex: String,
}

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self { name: "sha256", algorithm: &SHA256, hex: id::digest(bytes) }
    }

    /// The SHA-256 of all that `reader` gives.
    pub fn of_all(mut reader: impl Read) -> io::Result<Self> {
        let (mut hasher, mut buffer) = (Context::new(&SHA256), vec![0; BUFFER]);
        while let length @ 1.. = reader.read(&mut buffer)? {
            hasher.update(&buffer[..length]);
        }
        Ok(Self { name: "sha256", algorithm: &SHA256, hex: id::hex(hasher.finish().as_ref()) })
    }

    /// Where a layout keeps the blob.
    pub fn path(&self) -> String {
        format!("blobs/{}/{}", self.name, self.hex)
    }

    pub fn hasher(&self) -> Context {
        Context::new(self.algorithm)
    }

    /// Fails unless what `hasher` was given has this digest.
    pub fn check(&self, hasher: Context) -> Result<()> {
        let hex = id::hex(hasher.finish().as_ref());
        if hex == self.hex {
            return Ok(());
        }
        Err(self.mismatch(format_args!("what is there has the digest {}:{hex}", self.name)))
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
        let known = ALGORITHMS.into_iter().find_map(|(name, algorithm)| {
            let hex = text.strip_prefix(name)?.strip_prefix(':')?;
            let plain = hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
            let whole = hex.len() == 2 * algorithm.output_len();
            (plain && whole).then(|| Self { name, algorithm, hex: hex.into() })
        });
        known.ok_or_else(|| Error::invalid(format!("{text:.160?} is no SHA-256 or SHA-512 digest")))
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        String::deserialize(from)?.try_into().map_err(de::Error::custom)
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}:{}", self.name, self.hex)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_digest_cannot_be_a_path() {
        let parse = |hex: &str| Digest::try_from(format!("sha256:{hex}"));
        assert_eq!(parse(&id::digest(b"x")).unwrap(), Digest::of(b"x"));
        assert!(parse(&format!("{}a", "../".repeat(21))).is_err());
        assert!(parse("abc").is_err());
    }
}
