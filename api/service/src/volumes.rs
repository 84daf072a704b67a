//! Volumes. Each caller has its own names, and uses no other's.

use caisson_catalog::volumes;
use caisson_model::{ListFilter, NewVolume, Page, Result, VolumeInfo};

use crate::caisson::Caisson;

impl Caisson {
    /// Creates an empty volume.
    pub async fn create_volume(&self, new: NewVolume) -> Result<VolumeInfo> {
        if let Some(name) = self.made_before().first() {
            return self.volume(name).await;
        }
        self.detach(async |this| {
            let (resources, owner) = (&this.host().resources, this.owner().clone());
            caisson_host::volumes::create(resources, owner, new, this.receipt()).await
        })
        .await
    }

    pub async fn volume(&self, name: &str) -> Result<VolumeInfo> {
        let (owner, name) = (self.owner().clone(), name.to_owned());
        self.records()
            .read(move |db| volumes::describe(db, &owner, volumes::find(db, &owner, &name)?))
            .await
    }

    pub async fn volumes(&self, filter: &ListFilter) -> Result<Page<VolumeInfo>> {
        let (owner, filter) = (self.owner().clone(), filter.clone());
        self.records().read(move |db| volumes::list(db, Some(&owner), &filter)).await
    }

    /// For the operator, every owner's.
    pub async fn all_volumes(&self, filter: &ListFilter) -> Result<Page<VolumeInfo>> {
        let (owner, filter) = (self.owner().clone(), filter.clone());
        self.records().read(move |db| volumes::list(db, owner.scope(), &filter)).await
    }

    /// Deletes a volume that no sandbox has, with all that it holds.
    pub async fn delete_volume(&self, name: &str) -> Result<()> {
        let (owner, name) = (self.owner().clone(), name.to_owned());
        self.detach(async |this| {
            this.records().write(move |db| volumes::remove(db, &owner, &name)).await?;
            this.host().resources.layers.collect().await;
            Ok(())
        })
        .await
    }
}
