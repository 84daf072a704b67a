//! Bytes that an owner's cache keeps in a layer: what a cache mount holds between steps, and what a
//! client uploads ahead of a build.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::sync::Arc;

use caisson_blobs::{PinGuard, layer_error};
use caisson_catalog::records::{CachedDisk, Chains};
use caisson_dockerfile::MAX_CONTEXT_BYTES;
use caisson_layer::{Chain, Kind, Layer, PAGE_SIZE, Run, Writer};
use caisson_model::{ByteStream, Error, Owner, Result};
use tokio::task::spawn_blocking;

use super::cache::{self, Cache};
use super::sources::{spool, stream_of};
use crate::resources::Resources;

/// What a client has sent for a build that is yet to start. The cache may drop it at any time.
pub struct Uploads {
    resources: Arc<Resources>,
    cache: Cache,
}

impl Uploads {
    pub fn of(resources: &Arc<Resources>, owner: &Owner) -> Self {
        let cache = Cache::new(resources.clone(), owner.clone(), true);
        Self { resources: resources.clone(), cache }
    }

    pub async fn put(&self, name: &str, bytes: ByteStream) -> Result<()> {
        let file = spool(&self.resources, bytes, MAX_CONTEXT_BYTES, "the upload").await?;
        let (entry, bytes, _pin) = store(&self.resources, file).await?;
        self.cache.put(upload_key(name)?, &CachedDisk { is_upload: true, ..entry }, bytes).await
    }

    pub async fn get(&self, name: &str) -> Result<Option<ByteStream>> {
        match self.cache.get(&upload_key(name)?).await? {
            Some(entry) => read(&self.resources, &entry).await.map(Some),
            None => Ok(None),
        }
    }

    /// Says whether it was there.
    pub async fn remove(&self, name: &str) -> Result<bool> {
        self.cache.remove(upload_key(name)?).await
    }
}

fn upload_key(name: &str) -> Result<String> {
    cache::key(&("upload", name))
}

pub fn mount_key(id: &str) -> Result<String> {
    cache::key(&("mount", id))
}

pub async fn read(resources: &Resources, entry: &CachedDisk) -> Result<ByteStream> {
    let files = resources.layers.open(&entry.chains).await?;
    Ok(stream_of(move |out| {
        let layers = files.into_iter().map(Layer::open).collect::<Result<_, _>>();
        let chain = layers.and_then(Chain::new).map_err(layer_error)?;
        let length = chain.layers().first().and_then(|layer| layer.attachment().try_into().ok());
        let length =
            u64::from_le_bytes(length.ok_or_else(|| Error::internal("no length is kept"))?);
        let mut page = [0; 4096];
        for offset in (0..length).step_by(page.len()) {
            chain.read_at(&mut page, offset)?;
            io::copy(&mut page.as_slice().take(length - offset), out)?;
        }
        Ok(())
    }))
}

pub async fn write(
    resources: &Resources,
    cache: &Cache,
    key: String,
    file: File,
    taint_reason: Option<String>,
) -> Result<()> {
    let (entry, bytes, _pin) = store(resources, file).await?;
    cache.put(key, &CachedDisk { taint_reason, ..entry }, bytes).await
}

/// Also gives the size of the new layer, and its pin.
async fn store(resources: &Resources, file: File) -> Result<(CachedDisk, u64, PinGuard)> {
    let disk_mib = u32::try_from((file.metadata()?.len() >> 20) + 1).map_err(Error::internal)?;
    let pin = resources.pin(&Chains::default()).await?;
    let storing = pin.clone();
    let store = move || storing.store(Kind::Disk, disk_mib, |out| as_layer(file, out));
    let stored = spawn_blocking(store).await??;
    let chains = Chains::of_disk(vec![stored.id]);
    Ok((CachedDisk::new(chains, disk_mib, None), stored.bytes, pin))
}

/// Zeros fill the last page, and the attachment is the length without them.
fn as_layer(mut file: File, out: impl Write) -> Result<()> {
    let length = file.metadata()?.len();
    let pages = length.div_ceil(PAGE_SIZE).max(1);
    let (size, runs) = (pages * PAGE_SIZE, [Run { first_page: 0, pages, zero: false }]);
    let writer = Writer::new(out, Kind::Disk, size, &runs, &length.to_le_bytes());
    let mut writer = writer.map_err(layer_error)?;
    file.rewind()?;
    io::copy(&mut file.chain(io::repeat(0)).take(size), &mut writer)?;
    writer.finish().map(drop).map_err(layer_error)
}
