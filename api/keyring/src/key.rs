//! One key, and the format of what it seals: `sealed:1:KEY_ID:BASE64`.
//!
//! Each value is encrypted under a key of its own, which is derived from a random salt. Random
//! nonces under one key would be safe for only 2^32 values.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD as BASE64;
use caisson_model::{Error, Result, random};
use ring::aead::{AES_256_GCM, Aad, LessSafeKey, Nonce, UnboundKey};
use ring::hmac;

/// Begins a sealed value of any version.
pub const SEALED: &str = "sealed:";
/// Begins one of this version.
pub(crate) const VERSION_1: &str = "sealed:1:";
/// A value's label is its first so many bytes, which give its version and its key's id.
pub const LABEL_LENGTH: usize = VERSION_1.len() + 2 * ID_BYTES + 1;

const ID_BYTES: usize = 8;
const SALT_BYTES: usize = 24;

/// Whether `stored` has the form of a sealed value.
pub fn is_sealed(stored: &str) -> bool {
    stored.starts_with(SEALED)
}

pub(crate) struct Key {
    pub(crate) label: String,
    secret: hmac::Key,
}

impl Key {
    pub(crate) fn new(bytes: &[u8; 32]) -> Self {
        let secret = hmac::Key::new(hmac::HMAC_SHA256, bytes);
        let id = hex::encode(&hmac::sign(&secret, b"id").as_ref()[..ID_BYTES]);
        Self { label: format!("{VERSION_1}{id}:"), secret }
    }

    pub(crate) fn seal(&self, context: &str, value: &str) -> Result<String> {
        let (salt, mut bytes) = (random::<SALT_BYTES>()?, value.as_bytes().to_vec());
        let encrypt = |(cipher, nonce): (LessSafeKey, _)| {
            cipher.seal_in_place_append_tag(nonce, Aad::from(context), &mut bytes).ok()
        };
        self.cipher(&salt).and_then(encrypt).ok_or_else(|| Error::internal("cannot seal"))?;
        Ok(format!("{}{}", self.label, BASE64.encode([&salt[..], &bytes].concat())))
    }

    pub(crate) fn open(&self, context: &str, stored: &str) -> Option<String> {
        let mut bytes = BASE64.decode(stored.strip_prefix(&self.label)?).ok()?;
        let (salt, encrypted) = bytes.split_at_mut_checked(SALT_BYTES)?;
        let (cipher, nonce) = self.cipher(salt)?;
        let value = cipher.open_in_place(nonce, Aad::from(context), encrypted).ok()?;
        String::from_utf8(value.to_vec()).ok()
    }

    fn cipher(&self, salt: &[u8]) -> Option<(LessSafeKey, Nonce)> {
        let derived = hmac::sign(&self.secret, &[VERSION_1.as_bytes(), salt].concat());
        let key = UnboundKey::new(&AES_256_GCM, derived.as_ref()).ok()?;
        Some((LessSafeKey::new(key), Nonce::assume_unique_for_key([0; 12])))
    }
}
