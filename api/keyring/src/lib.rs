//! Seals values under the keys of a key file.
//!
//! It trusts the key file, and nothing that was stored: a value opens only under the key and in the
//! context that it was sealed with.

#![forbid(unsafe_code)]

mod key;
mod keyring;

pub use key::{LABEL_LENGTH, SEALED, is_sealed};
pub use keyring::Keyring;
