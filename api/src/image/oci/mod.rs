//! Builds an image from an OCI one: in a registry, in a layout, or in a `docker save` archive.
//!
//! The host reads an image's JSON, bounded, and checks each part against its digest. It never
//! decompresses a layer: that is the builder's work.

mod cache;
mod challenge;
mod credentials;
mod digest;
mod document;
mod layer;
mod local;
mod registry;
mod source;
mod transport;

use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{StreamExt, TryStreamExt, stream};

use self::cache::Cache;
use self::digest::Digest;
use self::document::{Descriptor, Document, ImageConfig};
use self::layer::Layer;
use self::local::Local;
use self::registry::Registry;
pub(crate) use self::source::Source;
use super::Progress;
use super::build::{Builder, Description, EMPTY_DISK_MIB};
use super::size::MAX_DISK_MIB;
use crate::caller::Caller;
use crate::engine::Engine;
use crate::error::{Code, Error, Result};
use crate::model::Time;
use crate::store::images;
use crate::store::records::{ImageRecord, Settings};

const PARALLEL_DOWNLOADS: usize = 3;
/// How deep indexes may lie in each other.
const MAX_NESTING: usize = 4;
/// If the layers overflow the disk that their size suggests, they get one this many times as large.
const SECOND_DISK: u32 = 4;

/// What to build an image from.
pub(super) struct Order {
    pub caller: Caller,
    /// As the caller wrote it.
    pub from: String,
    pub secret: Option<String>,
    /// The only version that will do, whatever a tag or a path now stands for.
    digest: Option<Digest>,
}

impl Order {
    pub fn new(caller: &Caller, from: &str, secret: Option<String>) -> Self {
        Self { caller: caller.clone(), from: from.into(), secret, digest: None }
    }

    /// What builds this very image again, unless it is a built-in one.
    pub fn repeating(caller: &Caller, image: &ImageRecord) -> Option<Self> {
        let digest = Digest::try_from(image.info.digest.clone()?).ok();
        Some(Self { digest, ..Self::new(caller, image.info.from.as_ref()?, image.secret.clone()) })
    }
}

/// An image whose manifest and configuration have been read and found fit.
struct Found {
    digest: Digest,
    settings: Settings,
    layers: Vec<Descriptor>,
}

enum Origin {
    Registry(Box<Registry>),
    Local(Local),
}

pub(super) async fn build(
    engine: &Engine,
    order: &Order,
    progress: &Progress<'_>,
) -> Result<ImageRecord> {
    let cache = Cache::open(engine, &order.caller)?;
    let built = async {
        progress.say("reading the manifest");
        let (origin, found) = find(engine, order).await?;
        if let Some(image) = reuse(engine, order, &found, progress).await? {
            return Ok(image);
        }
        let layers = origin.layers(engine, &cache, &found.layers, progress).await?;
        drop(origin);
        unpack(engine, order, &found, &layers, progress).await
    };
    let built = built.await;
    if let Err(error) = cache.trim() {
        tracing::warn!(%error, "cannot trim the cache of images' layers");
    }
    built
}

async fn find(engine: &Engine, order: &Order) -> Result<(Origin, Found)> {
    let (origin, digest, mut document) = match Source::parse(&order.from)? {
        Source::Registry(reference) => {
            let (registry, digest, document) = Registry::open(engine, order, reference).await?;
            (Origin::Registry(registry.into()), digest, document)
        }
        Source::Local(path) => {
            order.caller.require_operator("an image from the host's files")?;
            if order.secret.is_some() {
                return Err(Error::invalid("`secret` is for a registry, and this is a path"));
            }
            let (local, digest, document) =
                tokio::task::spawn_blocking(move || Local::open(&path)).await??;
            (Origin::Local(local), digest, document)
        }
    };
    if order.digest.as_ref().is_some_and(|wanted| *wanted != digest) {
        return Err(Error::new(Code::Conflict, "it now holds another image"));
    }
    for _ in 0..MAX_NESTING {
        match document {
            Document::Index(entries) => {
                document = Document::parse(&origin.manifest(document::ours(&entries)?).await?)?;
            }
            Document::Manifest { config, layers } => {
                let settings = ImageConfig::parse(&origin.config(&config).await?)?.settings()?;
                return Ok((origin, Found { digest, settings, layers }));
            }
        }
    }
    Err(Error::invalid(format!("its manifest lies under {MAX_NESTING} or more indexes")))
}

impl Origin {
    async fn manifest(&self, entry: &Descriptor) -> Result<Vec<u8>> {
        match self {
            Self::Registry(registry) => registry.manifest(&entry.digest).await,
            Self::Local(local) => local.layer(entry)?.document(&entry.digest).await,
        }
    }

    async fn config(&self, entry: &Descriptor) -> Result<Vec<u8>> {
        match self {
            Self::Registry(registry) => registry.config(entry).await,
            Self::Local(local) => local.layer(entry)?.document(&entry.digest).await,
        }
    }

    /// The layers, in order, each open and verified.
    async fn layers(
        &self,
        engine: &Engine,
        cache: &Cache<'_>,
        entries: &[Descriptor],
        progress: &Progress<'_>,
    ) -> Result<Vec<Layer>> {
        let total = entries.iter().fold(0, |sum: u64, entry| sum.saturating_add(entry.size));
        let limit = max_disk_mib(engine);
        if total >> 20 > limit.into() {
            let message =
                format!("its layers take {} MiB, and limits.image_mib allows {limit}", total >> 20);
            return Err(Error::new(Code::TooLarge, message));
        }
        engine.layers.check_room(total)?;
        // A host that cannot run the builder should say so before gigabytes are fetched.
        engine.launcher().await?;

        let done = AtomicU64::new(0);
        let advance = |bytes: u64| {
            let done = (done.fetch_add(bytes, Ordering::Relaxed) + bytes).min(total);
            progress.say(format!("fetching layers: {} of {} MiB", done >> 20, total >> 20));
        };
        advance(0);
        let fetches: Vec<_> = entries.iter().map(|it| self.layer(cache, it, &advance)).collect();
        stream::iter(fetches).buffered(PARALLEL_DOWNLOADS).try_collect().await
    }

    async fn layer(
        &self,
        cache: &Cache<'_>,
        entry: &Descriptor,
        advance: &(dyn Fn(u64) + Sync),
    ) -> Result<Layer> {
        match self {
            Self::Registry(registry) => cache.fetch(registry, entry, advance).await,
            Self::Local(local) => {
                let layer = local.layer(entry)?;
                layer.verify(&entry.digest).await?;
                advance(entry.size);
                Ok(layer)
            }
        }
    }
}

/// If the owner has an intact image of this digest, gives it the name that is being built.
async fn reuse(
    engine: &Engine,
    order: &Order,
    found: &Found,
    progress: &Progress<'_>,
) -> Result<Option<ImageRecord>> {
    let ((owner, name), digest) = (&progress.key, Some(found.digest.to_string()));
    let mut same = engine.store.read(|db| images::list(db, owner))?;
    same.retain(|image| image.info.digest == digest);
    same.sort_by_key(|image| image.info.name != *name);
    for old in same {
        // The hold keeps its layers from a delete until the new name pins them.
        let Ok(_hold) = engine.layers.hold(&old.stack) else { continue };
        if engine.layers.open(&old.stack).await.is_err() {
            continue;
        }
        let mut image = old.clone();
        (image.info.name, image.info.from) = (name.clone(), Some(order.from.clone()));
        (image.settings, image.secret) = (found.settings.clone(), order.secret.clone());
        // Storing it again would drop its bases.
        if serde_json::to_string(&image)? != serde_json::to_string(&old)? {
            image.info.created_at = Some(Time::now());
            engine.store.write(|db| images::put(db, owner, &image))?;
        }
        return Ok(Some(image));
    }
    Ok(None)
}

async fn unpack(
    engine: &Engine,
    order: &Order,
    found: &Found,
    layers: &[Layer],
    progress: &Progress<'_>,
) -> Result<ImageRecord> {
    let limit = max_disk_mib(engine);
    let mut disk_mib = layer::disk_mib(layers)?.min(limit);
    let largest = disk_mib.saturating_mul(SECOND_DISK).min(limit);
    loop {
        let builder = Builder::start(engine, progress, disk_mib).await?;
        let applied = match fill(&builder, layers, &found.settings).await {
            Err(error) if error.code() == Code::DiskFull => {
                let remedy = if disk_mib == limit {
                    "all that limits.image_mib allows"
                } else {
                    "far more than their size suggests; store such a layer uncompressed"
                };
                let message =
                    format!("its layers expand past a disk of {disk_mib} MiB, {remedy} ({error})");
                Err(Error::new(Code::TooLarge, message))
            }
            applied => applied.map(|()| Description {
                from: Some(order.from.clone()),
                secret: order.secret.clone(),
                digest: found.digest.to_string(),
                settings: found.settings.clone(),
                fingerprint: None,
            }),
        };
        match builder.finish(applied).await {
            Err(error) if error.code() == Code::TooLarge && disk_mib < largest => {
                disk_mib = largest;
            }
            image => return image,
        }
    }
}

async fn fill(builder: &Builder<'_>, layers: &[Layer], settings: &Settings) -> Result<()> {
    for (index, layer) in layers.iter().enumerate() {
        let what = format!("layer {} of {}", index + 1, layers.len());
        builder.apply(&what, layer.bytes()).await.map_err(|error| error.during(&what))?;
    }
    match &settings.cwd {
        Some(cwd) => builder.make_folder(cwd).await.map_err(|error| error.during("its WORKDIR")),
        None => Ok(()),
    }
}

fn max_disk_mib(engine: &Engine) -> u32 {
    engine.config.limits.image_mib.clamp(EMPTY_DISK_MIB, MAX_DISK_MIB / 2)
}
