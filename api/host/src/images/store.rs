//! Finds an image by its name, and builds it if need be.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use caisson_catalog::records::ImageRecord;
use caisson_catalog::{hosts, images, locks};
use caisson_model::text::{clip, printable};
use caisson_model::{Code, Error, ImageInfo, ImageState, Owner, Result, check_name, image_source};

use super::builtin::{self, DEFAULT};
use super::oci::{self, Order};
use super::progress::{Builds, Progress};
use crate::lock::Lock;
use crate::resources::Resources;
use crate::spares::Spares;

/// No image of a user has these names. One may have that of any other built-in image, and then wins.
const RESERVED: [&str; 2] = [DEFAULT, "base"];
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

    fn owner_of_built_in(&self, name: &str) -> Owner {
        match name {
            // Two releases run side by side in a fleet, and each embeds its own.
            DEFAULT if self.resources.fleet.is_some() => {
                Owner::release(caisson_assets::FINGERPRINT)
            }
            _ => Owner::SHARED,
        }
    }

    /// Whose image a name means: the caller's own, one that the operator shares, or a built-in one.
    /// Also gives its record, which a built-in one has once it is built.
    async fn find(
        &self,
        caller: &Owner,
        name: &str,
    ) -> Result<Option<(Owner, Option<ImageRecord>)>> {
        if !RESERVED.contains(&name) {
            if let Some(own) = self.record(caller, name).await? {
                return Ok(Some((caller.clone(), Some(own))));
            }
            let operators = self.record(&Owner::operator(), name).await?;
            if operators.as_ref().is_some_and(|it| it.info.shared) {
                return Ok(Some((Owner::operator(), operators)));
            }
        }
        if !builtin::NAMES.contains(&name) {
            return Ok(None);
        }
        let owner = self.owner_of_built_in(name);
        self.record(&owner, name).await.map(|record| Some((owner, record)))
    }

    async fn owner_of(&self, caller: &Owner, name: &str) -> Result<Option<Owner>> {
        Ok(self.find(caller, name).await?.map(|(owner, _)| owner))
    }

    /// Callers that need the same image share one build of it, on whichever host they are.
    pub(crate) async fn turn(&self, owner: &Owner, name: &str) -> Result<Lock> {
        self.resources.lock(format!("{BUILDING}{owner}/{name}")).await
    }

    /// The image of this name. A built-in one is built on its first use, and a reference pulled.
    /// One whose layers are damaged is built again.
    pub async fn get(self: &Arc<Self>, caller: &Owner, name: &str) -> Result<ImageRecord> {
        let (owner, record) = self.find(caller, name).await?.unwrap_or((caller.clone(), None));
        if owner == *caller && image_source::is_named_by(name) && image_source::path(name).is_some()
        {
            // Files may have changed, and looking costs little.
            return self.pull(caller, name, name, None).await;
        }
        if let Stored::Intact(image) = self.examine(record).await? {
            return Ok(*image);
        }
        let (images, caller, key) = (self.clone(), caller.clone(), (owner, name.into()));
        self.resources.until_closing(async move { images.provide(&caller, key).await }).await
    }

    /// An image to build on, with all its settings. As in Docker, a bare word that names no stored
    /// image is pulled. A record of version 1 has only the settings that commands need, so its
    /// manifest is read again.
    pub async fn base_image(
        self: &Arc<Self>,
        caller: &Owner,
        name: &str,
        secret: Option<String>,
    ) -> Result<ImageRecord> {
        let is_known =
            image_source::is_named_by(name) || self.owner_of(caller, name).await?.is_some();
        let name = &if is_known { name.into() } else { format!("{name}:latest") };
        if secret.is_some() {
            return self.pull(caller, name, name, secret).await;
        }
        let image = self.get(caller, name).await?;
        let owner = self.owner_of(caller, name).await?.unwrap_or_else(|| caller.clone());
        match Order::repeating(&owner, &image).filter(|_| image.info.config.is_none()) {
            Some(order) => self.follow(name, order).await,
            None => Ok(image),
        }
    }

    async fn provide(&self, caller: &Owner, key: (Owner, String)) -> Result<ImageRecord> {
        let (owner, name) = &key;
        let is_built_in = *owner == self.owner_of_built_in(name);
        let _turn = self.turn(owner, name).await?;
        let progress = Progress { builds: &self.builds, key: key.clone() };
        match self.examine(self.record(owner, name).await?).await? {
            Stored::Intact(image) => Ok(*image),
            Stored::Damaged(old, damage) => {
                tracing::warn!(error = %damage, "image {name} is damaged");
                let rebuilt = match Order::repeating(owner, &old) {
                    None if !is_built_in => Err(Error::invalid("its source is not kept")),
                    order => self.replace(order.as_ref(), &progress).await,
                };
                rebuilt.map_err(|error| {
                    let message = format!(
                        "image {name:?} is damaged ({damage}), and `caisson image build` must \
                         replace it: {error}"
                    );
                    Error::new(Code::Corrupt, message)
                })
            }
            Stored::Missing if is_built_in => self.replace(None, &progress).await,
            Stored::Missing if image_source::is_named_by(name) && owner == caller => {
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

    /// Makes `name` the image that `from` now leads to.
    pub async fn pull(
        self: &Arc<Self>,
        owner: &Owner,
        name: &str,
        from: &str,
        secret: Option<String>,
    ) -> Result<ImageRecord> {
        self.follow(name, Order::new(owner, from, secret)).await
    }

    async fn follow(self: &Arc<Self>, name: &str, order: Order) -> Result<ImageRecord> {
        let (images, owner, name) = (self.clone(), order.owner.clone(), name.to_owned());
        let pull = async move {
            let _turn = images.turn(&owner, &name).await?;
            let progress = Progress { builds: &images.builds, key: (owner, name) };
            images.replace(Some(&order), &progress).await
        };
        self.resources.until_closing(pull).await
    }

    pub(crate) async fn record(&self, owner: &Owner, name: &str) -> Result<Option<ImageRecord>> {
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
    async fn examine(&self, record: Option<ImageRecord>) -> Result<Stored> {
        let current = |image: &ImageRecord| {
            image
                .fingerprint
                .as_ref()
                .is_none_or(|made_from| made_from == caisson_assets::FINGERPRINT)
        };
        let Some(image) = record.filter(current) else {
            return Ok(Stored::Missing);
        };
        match self.resources.layers.open(&image.chains).await {
            Ok(_) => Ok(Stored::Intact(image.into())),
            Err(error) if error.code() == Code::Corrupt => Ok(Stored::Damaged(image.into(), error)),
            Err(error) => Err(error),
        }
    }

    /// Builds a built-in image now, unless that is done.
    pub async fn build_built_in(self: &Arc<Self>, name: &str) -> Result<ImageRecord> {
        if !builtin::NAMES.contains(&name) {
            let names = builtin::NAMES.join(", ");
            let message = format!("give `from` or `snapshot`, or only one of the `name`s {names}");
            return Err(Error::invalid(message));
        }
        self.get(&self.owner_of_built_in(name), name).await
    }

    /// Gives one of the caller's images another name too.
    pub async fn tag(&self, caller: &Owner, name: &str, new_name: &str) -> Result<ImageRecord> {
        check_new_name(new_name)?;
        let _turn = self.turn(caller, new_name).await?;
        let (owner, name, new_name) = (caller.clone(), name.to_owned(), new_name.to_owned());
        let tag = move |db: &caisson_sql::Sql| {
            caisson_catalog::keys::check_live(db, &owner)?;
            images::lock(db)?;
            let found = images::get(db, &owner, &name)?;
            let mut image = found.ok_or_else(|| Error::not_found("image", &name))?;
            image.info.name = new_name;
            let old = images::get(db, &owner, &image.info.name)?;
            Ok((old, images::put(db, &owner, &image)?))
        };
        let (old, image) = self.resources.records().write(tag).await?;
        if let Some(old) = old.filter(|old| old.chains != image.chains) {
            self.release(&old).await;
        }
        Ok(image)
    }

    /// Lets every key use one of the operator's images, or none.
    pub async fn share(&self, caller: &Owner, name: &str, shared: bool) -> Result<ImageRecord> {
        caller.require_operator("sharing an image")?;
        if self.owner_of(caller, name).await?.is_some_and(|owner| owner != *caller) {
            return Err(Error::invalid(format!("{name} is built in, and every key may use it")));
        }
        let (owner, name) = (caller.clone(), name.to_owned());
        self.resources
            .records()
            .write(move |db| images::set_shared(db, &owner, &name, shared))
            .await
    }

    pub async fn list(&self, caller: &Owner) -> Result<Vec<ImageInfo>> {
        let unbuilt = |name: &str| ImageInfo { name: name.into(), ..ImageInfo::default() };
        let mut all: BTreeMap<_, _> =
            builtin::NAMES.iter().map(|&name| (name.to_owned(), unbuilt(name))).collect();
        let built_in = [Owner::SHARED, self.owner_of_built_in(DEFAULT)];
        let operator = caller.scope().map(|_| Owner::operator());
        for owner in built_in.iter().chain(&operator).chain([caller]) {
            let (is_anothers, listed) = (operator.as_ref() == Some(owner), owner.clone());
            let records = self.resources.records().read(move |db| images::list(db, &listed));
            for mut image in records.await?.into_iter().map(|image| image.describe(owner)) {
                if is_anothers {
                    (image.from, image.build) = (None, None);
                }
                if !is_anothers || image.shared {
                    all.insert(image.name.clone(), image);
                }
            }
        }
        let mut builds = self.builds_elsewhere().await?;
        builds.extend(self.builds.lock().clone());
        for ((owner, name), progress) in &builds {
            if owner == caller || built_in.contains(owner) {
                let image = all.entry(name.clone()).or_insert_with(|| unbuilt(name));
                (image.state, image.progress) = (ImageState::Building, Some(progress.clone()));
                image.key = image.key.take().or(owner.key());
            }
        }
        Ok(all.into_values().collect())
    }

    /// Lists an image as being built, for as long as the result lives.
    pub(crate) fn progress(&self, owner: &Owner, name: &str) -> Progress<'_> {
        Progress { builds: &self.builds, key: (owner.clone(), name.into()) }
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
        let owner = self.owner_of(caller, name).await?.unwrap_or_else(|| caller.clone());
        if owner != *caller {
            caller.require_operator("deleting a built-in or shared image")?;
        }
        let owned = name.to_owned();
        let image =
            self.resources.records().write(move |db| images::remove(db, &owner, &owned)).await?;
        self.release(&image.ok_or_else(|| Error::not_found("image", name))?).await;
        Ok(())
    }

    /// Frees what only an image that has lost its name was keeping.
    pub(crate) async fn release(&self, image: &ImageRecord) {
        self.spares.drain(|base| base.disk.starts_with(&image.chains.disk)).await;
        self.resources.layers.collect().await;
    }
}

/// Refuses a `NAME[:TAG]` that an image of one's own cannot have.
pub fn check_new_name(name: &str) -> Result<()> {
    match name.split_once(':') {
        Some((name, tag)) => check_name("an image", name).and(check_name("a tag", tag))?,
        None => check_name("an image", name)?,
    }
    if image_source::is_named_by(name) && image_source::path(name).is_some() {
        return Err(Error::invalid(format!("{name} would be read as a path; choose another name")));
    }
    if RESERVED.contains(&name) {
        let message = format!("{name} is built in; choose another name, or pull {name}:latest");
        return Err(Error::invalid(message));
    }
    Ok(())
}
