//! Images.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::time::Time;

/// An image to build.
#[derive(Debug, Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NewImage {
    /// Its name; `from` by default. `busybox` and `base` are built in, and take no `from`.
    pub name: Option<String>,
    /// An OCI reference, or for the operator, the `PATH[:TAG]` on the host of an OCI layout or a
    /// `docker save` archive.
    pub from: Option<String>,
    /// A secret that holds the registry's `USER:PASSWORD`, and is bound to its host.
    pub secret: Option<String>,
}

/// An image, as it is now.
#[derive(Debug, Clone, Serialize, Deserialize, ToSchema)]
pub struct ImageInfo {
    /// Its name.
    pub name: String,
    /// Whether it can be used at once.
    pub state: ImageState,
    /// What its build is doing.
    pub progress: Option<String>,
    /// Where it came from; null for a built-in image.
    pub from: Option<String>,
    /// The digest of what it was built from.
    pub digest: Option<String>,
    /// What it takes on the host's disk.
    pub bytes: u64,
    /// When it was built.
    pub created_at: Option<Time>,
}

/// Whether an image can be used at once.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum ImageState {
    /// It can.
    Ready,
    /// It is being built.
    Building,
    /// It is built in, and is built on its first use.
    Unbuilt,
}
