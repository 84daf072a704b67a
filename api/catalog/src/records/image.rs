//! An image.

use caisson_model::{BuildId, ImageConfig, ImageInfo, ImageState, Owner, Time};
use caisson_policy::PolicySpec;
use serde::{Deserialize, Serialize};

use super::parts::{Chains, Settings};
use super::sandbox::Expanded;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageRecord {
    pub info: ImageFields,
    pub settings: Settings,
    #[serde(rename = "stack")]
    pub chains: Chains,
    /// The size of its file system, which can grow and not shrink.
    pub disk_mib: u32,
    /// What its sandboxes get unless they ask for another number.
    pub vcpus: Option<u32>,
    pub memory_mib: Option<u32>,
    /// For an image that the binary embeds, the assets that it was made from.
    pub fingerprint: Option<String>,
    /// The name of the secret that it was pulled with, for when it must be built again.
    pub secret: Option<String>,
    pub taint_reason: Option<String>,
    /// What its server starts under. If absent, it is the operator's, and reaches nothing.
    pub server_policy: Option<OwnedPolicy>,
}

/// The part of the record that callers see.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct ImageFields {
    pub name: String,
    pub from: Option<String>,
    pub digest: Option<String>,
    pub bytes: u64,
    pub created_at: Option<Time>,
    #[serde(default)]
    pub shared: bool,
    pub config: Option<ImageConfig>,
    pub build: Option<BuildId>,
}

/// A policy that `owner` was found to be entitled to.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OwnedPolicy {
    pub owner: Owner,
    pub policy: PolicySpec,
    pub expanded: Expanded,
}

/// A booted snapshot of an image.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct BaseRecord {
    #[serde(flatten)]
    pub chains: Chains,
    /// Why the image's server was tainted as it started.
    pub taint_reason: Option<String>,
}

impl OwnedPolicy {
    /// One that allows nothing.
    pub fn closed(owner: Owner) -> Self {
        Self { owner, policy: PolicySpec::default(), expanded: Expanded::default() }
    }
}

impl ImageRecord {
    pub fn describe(self, owner: &Owner) -> ImageInfo {
        let ImageFields { name, from, digest, bytes, created_at, shared, config, build } =
            self.info;
        ImageInfo {
            name,
            key: owner.key(),
            state: ImageState::Ready,
            progress: None,
            from,
            digest,
            bytes,
            created_at,
            shared,
            tainted: self.taint_reason.is_some(),
            config,
            start: self.settings.server.map(|server| server.start),
            build,
        }
    }
}
