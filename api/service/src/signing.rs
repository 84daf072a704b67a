//! Signs what the daemon hands out and must know again, with a key that all hosts of a fleet share.

use caisson_model::{Error, Result, digest, random_hex};
use ring::hmac;
use serde::Serialize;

use crate::caisson::Caisson;

/// The name under which the catalog has the key.
const KEY: &str = "key for uploads";

impl Caisson {
    /// Each use gives a tuple of its own shape, so that no signature serves another.
    pub(crate) async fn sign(&self, claims: &impl Serialize) -> Result<String> {
        let load = async || {
            let catalog = self.host().resources.catalog.clone();
            let read = move || catalog.shared_value(KEY, random_hex::<32>);
            let key = tokio::task::spawn_blocking(read).await??;
            Ok::<_, Error>(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes()))
        };
        let text = serde_json::to_vec(claims)?;
        Ok(hex::encode(hmac::sign(self.shared.signing_key.get_or_try_init(load).await?, &text)))
    }
}

/// Comparing digests tells an observer of the time taken nothing about the secret.
pub fn is_same_secret(given: &str, expected: &str) -> bool {
    digest(given.as_bytes()) == digest(expected.as_bytes())
}
