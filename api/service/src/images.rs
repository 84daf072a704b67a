//! Images, as a caller may make, share and delete them.

use caisson_catalog::images;
use caisson_catalog::records::{ImageRecord, OwnedPolicy};
use caisson_host::Additions;
use caisson_host::images::check_new_name;
use caisson_model::{Code, Error, ImageInfo, ImageUpdate, NewImage, Owner, Result, image_source};
use caisson_policy::PolicySpec;

use crate::caisson::Caisson;

impl Caisson {
    /// Builds an image, and waits until it is ready. [`Self::images`] shows the progress.
    pub async fn build_image(&self, new: NewImage) -> Result<ImageInfo> {
        let NewImage { name, from, secret, snapshot, start, ready, policy, shared } = new;
        let from = from.map(|from| from.trim().to_owned());
        if snapshot.is_some() && from.is_some() {
            return Err(Error::invalid("give `from` or `snapshot`, not both"));
        }
        if secret.is_some() && from.is_none() {
            return Err(Error::invalid("`secret` needs `from`"));
        }
        if from.is_none() && snapshot.is_none() {
            if start.is_some() || ready.is_some() || policy.is_some() || shared.is_some() {
                return Err(Error::invalid("give `from` or `snapshot`"));
            }
            let name = name.unwrap_or_default();
            return Ok(self.host().images.build_built_in(&name).await?.describe(&Owner::SHARED));
        }
        let name = name.or_else(|| from.clone());
        let name = name.ok_or_else(|| Error::invalid("give the image a `name`"))?;
        if Some(&name) != from.as_ref() || start.is_some() || !image_source::is_named_by(&name) {
            check_new_name(&name)?;
        }
        let additions = self.additions(&name, [start, ready], policy, shared).await?;
        self.detach(async move |this| {
            let (host, owner) = (this.host(), this.owner());
            let image = match (from, snapshot) {
                (Some(from), _) if additions.server.is_none() => {
                    host.images.pull(owner, &name, &from, secret).await?
                }
                (Some(from), _) => {
                    let image = host.images.base_image(owner, &from, secret).await?;
                    host.image_with_server(image, additions).await?
                }
                (None, key) => {
                    let snapshot = this.snapshot(&key.unwrap_or_default()).await?;
                    host.image_of_snapshot(snapshot.record, additions).await?
                }
            };
            this.share_new(image, shared).await
        })
        .await
    }

    /// The images, with those that are being built.
    pub async fn images(&self) -> Result<Vec<ImageInfo>> {
        self.host().images.list(self.owner()).await
    }

    /// The same, and for the operator, then those of each key.
    pub async fn all_images(&self) -> Result<Vec<ImageInfo>> {
        let mut all = self.images().await?;
        if self.owner().scope().is_none() {
            let stored = self.records().read(images::all).await?.into_iter();
            let of_keys = stored.filter(|(owner, _)| owner.key().is_some());
            all.extend(of_keys.map(|(owner, image)| image.describe(&owner)));
        }
        Ok(all)
    }

    /// Shares one of the operator's images with every key, or stops that.
    pub async fn update_image(&self, name: &str, update: ImageUpdate) -> Result<ImageInfo> {
        Ok(self
            .host()
            .images
            .share(self.owner(), name, update.shared)
            .await?
            .describe(self.owner()))
    }

    /// Gives one of the caller's own images another name too, in place of any image that has it.
    pub async fn tag_image(&self, name: &str, new_name: &str) -> Result<ImageInfo> {
        Ok(self.host().images.tag(self.owner(), name, new_name).await?.describe(self.owner()))
    }

    /// Deletes an image. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete_image(&self, name: &str) -> Result<()> {
        self.host().images.delete(self.owner(), name).await
    }

    /// Checks what a request adds to a disk. An image that is not to be shared stops being so now,
    /// so that no key sees the new one.
    pub(crate) async fn additions(
        &self,
        name: &str,
        [start, ready]: [Option<String>; 2],
        policy: Option<PolicySpec>,
        shared: Option<bool>,
    ) -> Result<Additions> {
        let (owner, policy) = (self.owner().clone(), policy.unwrap_or_default());
        let server = caisson_host::server(start, ready)?;
        let expanded = self.admit(&owner, &policy).await?;
        match shared {
            Some(true) => owner.require_operator("sharing an image")?,
            Some(false) if owner.scope().is_none() => {
                match self.host().images.share(&owner, name, false).await {
                    Err(error)
                        if ![Code::NotFound, Code::InvalidRequest].contains(&error.code()) =>
                    {
                        return Err(error);
                    }
                    _ => {}
                }
            }
            _ => {}
        }
        Ok(Additions { name: name.into(), server, policy: OwnedPolicy { owner, policy, expanded } })
    }

    pub(crate) async fn share_new(
        &self,
        image: ImageRecord,
        shared: Option<bool>,
    ) -> Result<ImageInfo> {
        match shared {
            Some(true) => self.update_image(&image.info.name, ImageUpdate { shared: true }).await,
            _ => Ok(image.describe(self.owner())),
        }
    }
}
