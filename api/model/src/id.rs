//! Ids, each of its own type, so that one cannot be given for another.

use std::borrow::Borrow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

/// Bytes from the kernel's generator.
pub fn random<const N: usize>() -> Result<[u8; N]> {
    let bytes = ring::rand::generate(&ring::rand::SystemRandom::new());
    Ok(bytes.map_err(|_| Error::internal("the kernel gave no random bytes"))?.expose())
}

/// `N` random bytes, in hex.
pub fn random_hex<const N: usize>() -> Result<String> {
    random::<N>().map(hex::encode)
}

/// The SHA-256 of `bytes`, in hex.
pub fn digest(bytes: &[u8]) -> String {
    hex::encode(ring::digest::digest(&ring::digest::SHA256, bytes))
}

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident = $prefix:literal;)*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(String);

        impl $name {
            /// What each id of this type starts with.
            pub const PREFIX: &str = concat!($prefix, "_");

            /// A new id. It names no host and no time.
            pub fn random() -> Result<Self> {
                Ok(Self(format!("{}{}", Self::PREFIX, random_hex::<10>()?)))
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(id: String) -> Self {
                Self(id)
            }
        }

        impl From<$name> for String {
            fn from(id: $name) -> Self {
                id.0
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }
    )*};
}

ids! {
    /// Names a sandbox.
    SandboxId = "sbx";
    /// Names a snapshot.
    SnapshotId = "snp";
    /// Names a command.
    CommandId = "cmd";
    /// Names a build.
    BuildId = "bld";
    /// Names a request that waits for an approval.
    ApprovalId = "apr";
    /// Names an API key.
    KeyId = "key";
    /// Names a layer, and its file.
    LayerId = "lyr";
    /// Names a VMM, and the socket on which it can be adopted.
    MachineId = "vmm";
    /// Names a volume in the catalog. Callers know only its name.
    VolumeId = "vol";
    /// Names a URL of a sandbox.
    UrlId = "url";
    /// Names a stored set of variables.
    VariablesId = "env";
}
