//! Finds an image by its name, and builds it if need be.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use caisson_catalog::records::ImageRecord;
use caisson_catalog::{hosts, images, locks};
use caisson_model::text::{clip, printable};
use caisson_model::{
    Code, Error, ImageInfo, ImageState, NewImage, Owner, Result, check_name, image_source,
};

use super::builtin::{self, DEFAULT};
use super::oci::{self, Order};
use super::progress::{Builds, Progress};
use crate::lock::Lock;
use crate::resources::Resources;
use crate::spares::Spares;

const BUILT_IN: [&str; 2] = [DEFAULT, "base"];
/// Starts the name of each build's lock.
const BUILDING: &str = "image/";
/// How much is kept of an error that quotes a registry or an image.
const MAX_MESSAGE: usize = 2048;

pub struct Images {
    resources: Arc<Resources>,
    spares: Arc<Spares>,
    builds: Builds,
}

/// What the store has under an image's name.
enum Stored {
    Intact(Box<ImageRecord>),
    Damaged(Box<ImageRecord>, Error),
    Missing,
}

impl Images {
    pub(crate) fn new(resources: Arc<Resources>, spares: Arc<Spares>) -> Arc<Self> {
        Arc::new(Self { resources, spares, builds: Builds::default() })
    }

    fn owner_of(&self, caller: &Owner, name: &str) -> Owner {
        match name {
            // Two releases run side by side in a fleet, and each embeds its own.
            DEFAULT if self.resources.fleet.is_some() => {
                Owner::release(caisson_assets::FINGERPRINT)
            }
            _ if BUILT_IN.contains(&name) => Owner::SHARED,
            _ => caller.clone(),
        }
    }

    /// Callers that need the same image share one build of it, on whichever host they are.
    async fn turn(&self, owner: &Owner, name: &str) -> Result<Lock> {
        self.resources.lock(format!("{BUILDING}{owner}/{name}")).await
    }

    /// The image of this name. A built-in one is built on its first use, and a reference pulled.
    /// One whose layers are damaged is built again.
    pub(crate) async fn get(self: &Arc<Self>, caller: &Owner, name: &str) -> Result<ImageRecord> {
        if image_source::is_named_by(name) && image_source::path(name).is_some() {
            // Files may have changed, and looking costs little.
            return self.pull(name, Order::new(caller, name, None)).await;
        }
        let owner = self.owner_of(caller, name);
        if let Stored::Intact(image) = self.stored_image(&owner, name).await? {
            return Ok(*image);
        }
        let (images, caller, key) = (self.clone(), caller.clone(), (owner, name.into()));
        self.resources.until_closing(async move { images.provide(&caller, key).await }).await
    }

    async fn provide(&self, caller: &Owner, key: (Owner, String)) -> Result<ImageRecord> {
        let (owner, name) = &key;
        let _turn = self.turn(owner, name).await?;
        let progress = Progress { builds: &self.builds, key: key.clone() };
        match self.stored_image(owner, name).await? {
            Stored::Intact(image) => Ok(*image),
            Stored::Damaged(old, damage) => {
                tracing::warn!(error = %damage, "image {name} is damaged, and is built again");
                let order = Order::repeating(caller, &old);
                self.replace(order.as_ref(), &progress).await.map_err(|error| {
                    let message = format!(
                        "image {name:?} is damaged ({damage}), and `caisson image build` must \
                         replace it: {error}"
                    );
                    Error::new(Code::Corrupt, message)
                })
            }
            Stored::Missing if BUILT_IN.contains(&&**name) => self.replace(None, &progress).await,
            Stored::Missing if image_source::is_named_by(name) => {
                self.replace(Some(&Order::new(caller, name, None)), &progress).await
            }
            Stored::Missing => {
                let known: Vec<_> =
                    self.list(caller).await?.into_iter().map(|it| it.name).collect();
                let message = format!(
                    "image {name:?} was not found; there are: {}. To pull one, give its tag too",
                    known.join(", ")
                );
                Err(Error::new(Code::NotFound, message))
            }
        }
    }

    /// Makes `name` the image that `order` now leads to.
    async fn pull(self: &Arc<Self>, name: &str, order: Order) -> Result<ImageRecord> {
        let (images, owner, name) = (self.clone(), order.owner.clone(), name.to_owned());
        let pull = async move {
            let _turn = images.turn(&owner, &name).await?;
            let progress = Progress { builds: &images.builds, key: (owner, name) };
            images.replace(Some(&order), &progress).await
        };
        self.resources.until_closing(pull).await
    }

    async fn record(&self, owner: &Owner, name: &str) -> Result<Option<ImageRecord>> {
        let (owner, name) = (owner.clone(), name.to_owned());
        self.resources.records().read(move |db| images::get(db, &owner, &name)).await
    }

    /// Builds an OCI image, or with no order a built-in one, in place of any that has its name.
    /// The caller holds that name's turn.
    async fn replace(&self, order: Option<&Order>, progress: &Progress<'_>) -> Result<ImageRecord> {
        let (owner, name) = &progress.key;
        let old = self.record(owner, name).await?;
        let image = match order {
            Some(order) => oci::build(&self.resources, order, progress).await.map_err(|error| {
                let message = format!("cannot pull {:.512}: {error}", order.from);
                error.reworded(printable(&clip(message, MAX_MESSAGE)))
            })?,
            None => (builtin::build(&self.resources, name, progress).await)
                .map_err(|error| error.during(format_args!("cannot build image {name}")))?,
        };
        if let Some(old) = old.filter(|old| old.chains.disk != image.chains.disk) {
            self.release(&old).await;
        }
        Ok(image)
    }

    /// A layer is read only if this process has not yet seen its file to be intact.
    async fn stored_image(&self, owner: &Owner, name: &str) -> Result<Stored> {
        let current = |image: &ImageRecord| {
            image
                .fingerprint
                .as_ref()
                .is_none_or(|made_from| made_from == caisson_assets::FINGERPRINT)
        };
        let Some(image) = self.record(owner, name).await?.filter(current) else {
            return Ok(Stored::Missing);
        };
        match self.resources.layers.open(&image.chains).await {
            Ok(_) => Ok(Stored::Intact(image.into())),
            Err(error) if error.code() == Code::Corrupt => Ok(Stored::Damaged(image.into(), error)),
            Err(error) => Err(error),
        }
    }

    pub async fn build(self: &Arc<Self>, caller: &Owner, new: NewImage) -> Result<ImageInfo> {
        let NewImage { name, from, secret } = new;
        let Some(from) = from.map(|from| from.trim().to_owned()) else {
            return match name.filter(|name| BUILT_IN.contains(&&**name) && secret.is_none()) {
                Some(name) => Ok(self.get(caller, &name).await?.info.into()),
                None => Err(Error::invalid("give `from`, or only the `name` busybox or base")),
            };
        };
        let name = name.unwrap_or_else(|| from.clone());
        if name != from {
            check_name("an image", &name)?;
        }
        if BUILT_IN.contains(&&*name) {
            let message = format!("{name} is built in; choose another name, or pull {name}:latest");
            return Err(Error::invalid(message));
        }
        Ok(self.pull(&name, Order::new(caller, &from, secret)).await?.info.into())
    }

    pub async fn list(&self, caller: &Owner) -> Result<Vec<ImageInfo>> {
        let unbuilt = |name: &str| ImageInfo {
            name: name.into(),
            state: ImageState::Unbuilt,
            progress: None,
            from: None,
            digest: None,
            bytes: 0,
            created_at: None,
        };
        let mut all: BTreeMap<_, _> =
            BUILT_IN.iter().map(|&name| (name.to_owned(), unbuilt(name))).collect();
        for owner in [Owner::SHARED, self.owner_of(caller, DEFAULT), caller.clone()] {
            let records = self.resources.records().read(move |db| images::list(db, &owner));
            for ImageRecord { info, .. } in records.await? {
                all.insert(info.name.clone(), info.into());
            }
        }
        let mut builds = self.builds_elsewhere().await?;
        builds.extend(self.builds.lock().clone());
        for ((owner, name), progress) in &builds {
            if *owner == self.owner_of(caller, name) {
                let image = all.entry(name.clone()).or_insert_with(|| unbuilt(name));
                (image.state, image.progress) = (ImageState::Building, Some(progress.clone()));
            }
        }
        Ok(all.into_values().collect())
    }

    async fn builds_elsewhere(&self) -> Result<HashMap<(Owner, String), String>> {
        let Some(fleet) = &self.resources.fleet else { return Ok(HashMap::new()) };
        let held = self.resources.records().read(|db| locks::with_prefix(db, BUILDING)).await?;
        let build = |(lock, host): (String, String)| {
            let (owner, name) = lock.strip_prefix(BUILDING)?.split_once('/')?;
            let progress = format!("building on host {}", hosts::name(&host));
            (host != fleet.id).then(|| ((owner.to_owned().into(), name.into()), progress))
        };
        Ok(held.into_iter().filter_map(build).collect())
    }

    /// Forgets an image. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete(&self, caller: &Owner, name: &str) -> Result<()> {
        let owner = self.owner_of(caller, name);
        if BUILT_IN.contains(&name) {
            caller.require_operator("deleting a built-in image")?;
        }
        let owned = name.to_owned();
        let image =
            self.resources.records().write(move |db| images::remove(db, &owner, &owned)).await?;
        self.release(&image.ok_or_else(|| Error::not_found("image", name))?).await;
        Ok(())
    }

    /// Frees what only an image that has lost its name was keeping.
    async fn release(&self, image: &ImageRecord) {
        self.spares.drain(|base| base.disk.starts_with(&image.chains.disk)).await;
        self.resources.layers.collect().await;
    }
}
