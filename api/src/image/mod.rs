//! Images, and the base snapshots from which their sandboxes are restored.

mod base;
mod build;
mod builtin;
mod oci;
mod size;

use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use oci::Source;
use parking_lot::Mutex;
pub(crate) use size::Wanted;

use crate::caller::{Caller, SHARED};
use crate::engine::{Engine, detached};
use crate::error::{Code, Error, Result};
use crate::keyed::KeyedLock;
use crate::model::{ImageInfo, ImageState, NewImage};
use crate::store::images;
use crate::store::records::ImageRecord;
use crate::text::{clip, printable};
use crate::{assets, id};

/// The image of a sandbox that names none.
pub(crate) const DEFAULT: &str = "busybox";
const BUILT_IN: [&str; 2] = [DEFAULT, "base"];
/// How much is kept of an error that quotes a registry or an image.
const MAX_MESSAGE: usize = 2048;

/// The builds under way in this process.
#[derive(Debug, Default)]
pub(crate) struct Builds {
    /// Callers that need the same image or base share one build of it.
    turns: KeyedLock,
    /// The latest word from each build, by owner and name.
    progress: Mutex<HashMap<(String, String), String>>,
}

/// Lists an image as being built, for as long as this lives.
struct Progress<'a> {
    builds: &'a Builds,
    key: (String, String),
}

impl Progress<'_> {
    fn say(&self, text: impl Into<String>) {
        self.builds.progress.lock().insert(self.key.clone(), text.into());
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.builds.progress.lock().remove(&self.key);
    }
}

fn owner_of<'a>(caller: &'a Caller, name: &str) -> &'a str {
    if BUILT_IN.contains(&name) { SHARED } else { caller.owner() }
}

impl Engine {
    /// The image of this name. A built-in one is built on its first use, and a reference pulled.
    pub async fn image(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<ImageRecord> {
        if Source::is_named_by(name) {
            let order = oci::Order { caller: caller.clone(), from: name.into(), secret: None };
            // Files may have changed, and looking costs little.
            return self.pull(name, order, Source::is_local(name)).await;
        }
        if let Some(image) = self.stored_image(owner_of(caller, name), name)? {
            return Ok(image);
        }
        if !BUILT_IN.contains(&name) {
            let known: Vec<_> = self.images(caller)?.into_iter().map(|image| image.name).collect();
            let message = format!(
                "image {name:?} was not found; there are: {}. To pull one, give its tag too",
                known.join(", ")
            );
            return Err(Error::new(Code::NotFound, message));
        }
        let (engine, name) = (self.clone(), name.to_owned());
        detached(async move {
            let _turn = engine.builds.turns.lock(format!("{SHARED}/{name}")).await;
            if let Some(image) = engine.stored_image(SHARED, &name)? {
                return Ok(image);
            }
            let progress = Progress { builds: &engine.builds, key: (SHARED.into(), name.clone()) };
            let built = builtin::build(&engine, &name, &progress).await;
            built.map_err(|error| error.during(format_args!("cannot build image {name}")))
        })
        .await
    }

    /// Builds `name` from an OCI image. Without `afresh`, an image that has the name will do.
    async fn pull(
        self: &Arc<Self>,
        name: &str,
        order: oci::Order,
        afresh: bool,
    ) -> Result<ImageRecord> {
        let (engine, owner, name) =
            (self.clone(), order.caller.owner().to_owned(), name.to_owned());
        if !afresh && let Some(image) = self.stored_image(&owner, &name)? {
            return Ok(image);
        }
        detached(async move {
            let _turn = engine.builds.turns.lock(format!("{owner}/{name}")).await;
            let old = match engine.stored_image(&owner, &name)? {
                Some(image) if !afresh => return Ok(image),
                old => old,
            };
            let progress = Progress { builds: &engine.builds, key: (owner, name) };
            let image = oci::build(&engine, &order, &progress).await.map_err(|error| {
                let message = format!("cannot pull {:.512}: {error}", order.from);
                Error::new(error.code(), printable(&clip(message, MAX_MESSAGE)))
            })?;
            if let Some(old) = old.filter(|old| old.stack.disk != image.stack.disk) {
                engine.let_go(&old).await;
            }
            Ok(image)
        })
        .await
    }

    fn stored_image(&self, owner: &str, name: &str) -> Result<Option<ImageRecord>> {
        let current = |image: &ImageRecord| {
            image.fingerprint.as_ref().is_none_or(|made_from| made_from == assets::FINGERPRINT)
        };
        Ok(self.store.read(|db| images::get(db, owner, name))?.filter(current))
    }

    pub async fn build_image(
        self: &Arc<Self>,
        caller: &Caller,
        new: NewImage,
    ) -> Result<ImageInfo> {
        let NewImage { name, from, secret } = new;
        let Some(from) = from.map(|from| from.trim().to_owned()) else {
            return match name.filter(|name| BUILT_IN.contains(&&**name) && secret.is_none()) {
                Some(name) => Ok(self.image(caller, &name).await?.info),
                None => Err(Error::invalid("give `from`, or only the `name` busybox or base")),
            };
        };
        let name = name.unwrap_or_else(|| from.clone());
        if name != from {
            id::check_name("an image", &name)?;
        }
        if BUILT_IN.contains(&&*name) {
            let message = format!("{name} is built in; choose another name, or pull {name}:latest");
            return Err(Error::invalid(message));
        }
        Ok(self.pull(&name, oci::Order { caller: caller.clone(), from, secret }, true).await?.info)
    }

    pub fn images(&self, caller: &Caller) -> Result<Vec<ImageInfo>> {
        let unbuilt = |name: &str| ImageInfo {
            name: name.into(),
            state: ImageState::Unbuilt,
            progress: None,
            from: None,
            digest: None,
            bytes: 0,
            created_at: None,
        };
        let mut all: std::collections::BTreeMap<_, _> =
            BUILT_IN.iter().map(|&name| (name.to_owned(), unbuilt(name))).collect();
        for owner in [SHARED, caller.owner()] {
            for ImageRecord { info, .. } in self.store.read(|db| images::list(db, owner))? {
                all.insert(info.name.clone(), info);
            }
        }
        for ((owner, name), progress) in self.builds.progress.lock().iter() {
            if owner == owner_of(caller, name) {
                let image = all.entry(name.clone()).or_insert_with(|| unbuilt(name));
                (image.state, image.progress) = (ImageState::Building, Some(progress.clone()));
            }
        }
        Ok(all.into_values().collect())
    }

    /// Forgets an image. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete_image(&self, caller: &Caller, name: &str) -> Result<()> {
        let owner = owner_of(caller, name);
        if owner == SHARED {
            caller.require_operator("deleting a built-in image")?;
        }
        let image = self.store.write(|db| images::remove(db, owner, name))?;
        self.let_go(&image.ok_or_else(|| Error::not_found("image", name))?).await;
        Ok(())
    }

    /// Frees what only an image that has lost its name was keeping.
    async fn let_go(&self, image: &ImageRecord) {
        self.pools.drain(|base| base.disk.starts_with(&image.stack.disk)).await;
        self.layers.collect().await;
    }
}
