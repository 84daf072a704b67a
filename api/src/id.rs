//! Random ids, and the names that users give.

use std::fmt::Write;

use crate::error::{Error, Result};

const MAX_NAME: usize = 128;

/// Bytes from the kernel's generator.
pub(crate) fn random<const N: usize>() -> Result<[u8; N]> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new());
    Ok(bytes.map_err(|_| Error::internal("the kernel gave no random bytes"))?.expose())
}

/// A new id, such as `sbx_0f3a…`. It names no host and no time.
pub(crate) fn new(prefix: &str) -> Result<String> {
    Ok(format!("{prefix}_{}", hex(&random::<10>()?)))
}

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        let _ = write!(text, "{byte:02x}");
        text
    })
}

/// The SHA-256 of `bytes`, in hex.
pub(crate) fn digest(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

/// Refuses a name that could not stand for an id in a route or on a command line.
pub(crate) fn check_name(what: &str, name: &str) -> Result<()> {
    let plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
    let like_an_id = ["sbx_", "snp_", "key_"].iter().any(|prefix| name.starts_with(prefix));
    if plain && !like_an_id && (1..=MAX_NAME).contains(&name.len()) && !name.starts_with(['.', '-'])
    {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{name:?} cannot name {what}: use 1 to {MAX_NAME} letters, digits, `.`, `_` and `-`, \
         not starting with `.`, `-`, `sbx_`, `snp_` or `key_`"
    )))
}
