//! What to build an image from.

use caisson_catalog::records::ImageRecord;
use caisson_model::Owner;

use super::digest::Digest;

pub struct Order {
    pub owner: Owner,
    /// As the caller wrote it.
    pub from: String,
    pub secret: Option<String>,
    /// The only version that will do, whatever a tag or a path now stands for.
    pub(super) digest: Option<Digest>,
}

impl Order {
    pub fn new(owner: &Owner, from: &str, secret: Option<String>) -> Self {
        Self { owner: owner.clone(), from: from.into(), secret, digest: None }
    }

    /// What builds this very image again, unless it is a built-in one.
    pub fn repeating(owner: &Owner, image: &ImageRecord) -> Option<Self> {
        let digest = Digest::try_from(image.info.digest.clone()?).ok();
        Some(Self { digest, ..Self::new(owner, image.info.from.as_ref()?, image.secret.clone()) })
    }
}
