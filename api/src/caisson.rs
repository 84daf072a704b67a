//! The handle to a data folder, from which everything else is reached.

use caisson_model::{
    ByteStream, ImageInfo, IssuedKey, KeyInfo, ListFilter, NewBuild, NewImage, NewKey, NewSandbox,
    NewSecret, NewVolume, Result, SecretSharing, VolumeInfo,
};
use caisson_service::Config;
use futures_executor::block_on;

use crate::sandbox::Sandbox;
use crate::snapshot::Snapshot;

/// Runs sandboxes in this process, with no daemon.
///
/// They end with [`Caisson::close`], when the last handle is dropped, or when the process ends.
/// Images, snapshots, volumes, secrets and traces stay in the data folder, which a daemon and other
/// programs may be using at the same time. A call that is not `async` waits for one query.
#[derive(Debug, Clone)]
pub struct Caisson(pub(crate) caisson_service::Caisson);

impl Caisson {
    /// Opens the data folder, making it if need be. Call this within a tokio runtime.
    pub async fn open(config: Config) -> Result<Self> {
        caisson_service::Caisson::open(config).await.map(Self)
    }

    /// Deletes this process's sandboxes, and waits until they are gone.
    pub async fn close(self) {
        self.0.close().await;
    }

    /// Creates a sandbox that is ready for a command.
    pub async fn create(&self, sandbox: NewSandbox) -> Result<Sandbox> {
        self.0.create(sandbox).await.map(Sandbox)
    }

    /// The sandbox with this id or name. It may be a deleted one, whose trace is still kept.
    pub fn sandbox(&self, key: &str) -> Result<Sandbox> {
        block_on(self.0.sandbox(key)).map(Sandbox)
    }

    /// The snapshot with this id or name.
    pub fn snapshot(&self, key: &str) -> Result<Snapshot> {
        block_on(self.0.snapshot(key)).map(Snapshot)
    }

    /// Stores what [`Snapshot::export`] wrote, under a new id and the name that it had.
    pub async fn import(&self, archive: ByteStream) -> Result<Snapshot> {
        self.0.import(None, archive).await.map(Snapshot)
    }

    /// Stores a secret. Running sandboxes use the new value from their next request.
    pub async fn set_secret(&self, name: &str, secret: NewSecret) -> Result<()> {
        self.0.set_secret(name, secret).await
    }

    /// Replaces which keys may inject a secret, in their running sandboxes too.
    pub async fn share_secret(&self, name: &str, sharing: SecretSharing) -> Result<()> {
        self.0.share_secret(name, sharing).await
    }

    /// Removes a secret. Requests that need it fail from now on.
    pub async fn delete_secret(&self, name: &str) -> Result<()> {
        self.0.delete_secret(name).await
    }

    /// Builds an image, and waits until it is ready.
    pub async fn build_image(&self, image: NewImage) -> Result<ImageInfo> {
        self.0.build_image(image).await
    }

    /// Builds an image from a Dockerfile in `context`, which is a tar, and waits until it is ready.
    pub async fn build(&self, build: NewBuild, context: ByteStream) -> Result<ImageInfo> {
        self.0.start_build(build, context).await?.image().await
    }

    /// Deletes an image. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete_image(&self, name: &str) -> Result<()> {
        self.0.delete_image(name).await
    }

    /// Creates an empty volume, which a sandbox mounts by its name.
    pub async fn create_volume(&self, volume: NewVolume) -> Result<VolumeInfo> {
        self.0.create_volume(volume).await
    }

    /// The volume with this name.
    pub async fn volume(&self, name: &str) -> Result<VolumeInfo> {
        self.0.volume(name).await
    }

    /// The volumes, oldest first.
    pub async fn volumes(&self) -> Result<Vec<VolumeInfo>> {
        let (mut all, mut filter) = (Vec::new(), ListFilter::default());
        loop {
            let page = self.0.volumes(&filter).await?;
            all.extend(page.items);
            filter.after = page.next.and_then(|next| next.parse().ok());
            if filter.after.is_none() {
                return Ok(all);
            }
        }
    }

    /// Deletes a volume that no sandbox has, with all that it holds.
    pub async fn delete_volume(&self, name: &str) -> Result<()> {
        self.0.delete_volume(name).await
    }

    /// Creates a key for the HTTP API. Its token cannot be had again.
    pub fn create_key(&self, key: NewKey) -> Result<IssuedKey> {
        block_on(self.0.create_key(key))
    }

    /// The keys, oldest first.
    pub fn keys(&self) -> Result<Vec<KeyInfo>> {
        block_on(self.0.keys())
    }

    /// Revokes the key with this id or name, and removes its secrets, images and volumes. Its
    /// sandboxes lose their network for good, and are suspended.
    pub async fn revoke_key(&self, key: &str) -> Result<()> {
        self.0.revoke_key(key).await
    }
}
