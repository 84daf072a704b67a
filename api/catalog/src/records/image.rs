//! An image.

use caisson_model::{ImageInfo, ImageState, Time};
use serde::{Deserialize, Serialize};

use super::parts::{Chains, Settings};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    pub info: ImageFields,
    pub settings: Settings,
    #[serde(rename = "stack")]
    pub chains: Chains,
    /// The size of its file system, which can grow and not shrink.
    pub disk_mib: u32,
    /// For an image that the binary embeds, the assets that it was made from.
    pub fingerprint: Option<String>,
    /// The name of the secret that it was pulled with, for when it must be built again.
    pub secret: Option<String>,
}

/// The part of the record that callers see.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ImageFields {
    pub name: String,
    pub from: Option<String>,
    pub digest: Option<String>,
    pub bytes: u64,
    pub created_at: Option<Time>,
}

impl From<ImageFields> for ImageInfo {
    fn from(stored: ImageFields) -> Self {
        let ImageFields { name, from, digest, bytes, created_at } = stored;
        Self { name, from, digest, bytes, created_at, state: ImageState::Ready, progress: None }
    }
}
