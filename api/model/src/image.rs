//! Images.

use caisson_policy::PolicySpec;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::id::{BuildId, KeyId};
use crate::image_config::ImageConfig;
use crate::time::Time;

/// An image to build.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewImage {
    /// Its name; `from` by default. A built-in image is built by its name alone.
    pub name: Option<String>,
    /// An OCI reference, or for the operator, the `PATH[:TAG]` on the host of an OCI layout or a
    /// `docker save` archive.
    pub from: Option<String>,
    /// A secret that holds the registry's `USER:PASSWORD`, and is bound to its host.
    pub secret: Option<String>,
    /// In place of `from`: the id or name of a snapshot, whose disk becomes the image.
    pub snapshot: Option<String>,
    /// A shell command line. The image's sandboxes begin with it running.
    pub start: Option<String>,
    /// A shell command line that succeeds once `start` serves.
    pub ready: Option<String>,
    /// What `start` may reach until it is ready; nothing by default.
    pub policy: Option<PolicySpec>,
    /// Whether every key may use it; as before by default. Only the operator shares images.
    pub shared: Option<bool>,
}

/// What can be changed of an image.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ImageUpdate {
    /// Whether every key may use it.
    pub shared: bool,
}

/// An image, as it is now.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
pub struct ImageInfo {
    /// Its name.
    pub name: String,
    /// The id of the key that owns it, if one does.
    #[schema(value_type = Option<String>)]
    pub key: Option<KeyId>,
    /// Whether it can be used at once.
    pub state: ImageState,
    /// What its build is doing.
    pub progress: Option<String>,
    /// Where it came from; null for a built-in image, and for the operator's to a key.
    pub from: Option<String>,
    /// The digest of what it was built from.
    pub digest: Option<String>,
    /// What it takes on the host's disk.
    pub bytes: u64,
    /// When it was built.
    pub created_at: Option<Time>,
    /// Whether every key may use it.
    #[serde(default)]
    pub shared: bool,
    /// Whether its writer had read untrusted content. Its sandboxes then begin tainted.
    #[serde(default)]
    pub tainted: bool,
    /// Its settings, as a Dockerfile or an OCI image gave them.
    pub config: Option<ImageConfig>,
    /// The command line that runs in each of its sandboxes from the start.
    pub start: Option<String>,
    /// The build that made it from a Dockerfile.
    #[schema(value_type = Option<String>)]
    pub build: Option<BuildId>,
}

/// Whether an image can be used at once.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    /// It can.
    Ready,
    /// It is being built.
    Building,
    /// It is built in, and is built on its first use.
    #[default]
    Unbuilt,
}
