//! Images, and the base snapshots from which their sandboxes are restored.

mod base;
mod build;
mod builtin;
mod oci;
mod size;

use std::collections::HashMap;
use std::sync::Arc;

use oci::Order;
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

/// What the store has under an image's name.
enum Stored {
    Intact(Box<ImageRecord>),
    Damaged(Box<ImageRecord>, Error),
    Missing,
}

fn owner_of<'a>(caller: &'a Caller, name: &str) -> &'a str {
    if BUILT_IN.contains(&name) { SHARED } else { caller.owner() }
}

impl Engine {
    /// The image of this name. A built-in one is built on its first use, and a reference pulled.
    /// One whose layers are damaged is built again.
    pub async fn image(self: &Arc<Self>, caller: &Caller, name: &str) -> Result<ImageRecord> {
        if Source::is_named_by(name) && Source::is_local(name) {
            // Files may have changed, and looking costs little.
            return self.pull(name, Order::new(caller, name, None)).await;
        }
        let owner = owner_of(caller, name);
        if let Stored::Intact(image) = self.stored_image(owner, name).await? {
            return Ok(*image);
        }
        let (engine, caller, key) = (self.clone(), caller.clone(), (owner.into(), name.into()));
        detached(async move { engine.provide(&caller, key).await }).await
    }

    async fn provide(&self, caller: &Caller, key: (String, String)) -> Result<ImageRecord> {
        let (owner, name) = &key;
        let _turn = self.builds.turns.lock(format!("{owner}/{name}")).await;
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
            Stored::Missing if Source::is_named_by(name) => {
                self.replace(Some(&Order::new(caller, name, None)), &progress).await
            }
            Stored::Missing => {
                let known: Vec<_> = self.images(caller)?.into_iter().map(|it| it.name).collect();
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
        let (engine, owner, name) =
            (self.clone(), order.caller.owner().to_owned(), name.to_owned());
        detached(async move {
            let _turn = engine.builds.turns.lock(format!("{owner}/{name}")).await;
            let progress = Progress { builds: &engine.builds, key: (owner, name) };
            engine.replace(Some(&order), &progress).await
        })
        .await
    }

    /// Builds an OCI image, or with no order a built-in one, in place of any that has its name.
    /// The caller holds that name's turn.
    async fn replace(&self, order: Option<&Order>, progress: &Progress<'_>) -> Result<ImageRecord> {
        let (owner, name) = &progress.key;
        let old = self.store.read(|db| images::get(db, owner, name))?;
        let image = match order {
            Some(order) => oci::build(self, order, progress).await.map_err(|error| {
                let message = format!("cannot pull {:.512}: {error}", order.from);
                Error::new(error.code(), printable(&clip(message, MAX_MESSAGE)))
            })?,
            None => (builtin::build(self, name, progress).await)
                .map_err(|error| error.during(format_args!("cannot build image {name}")))?,
        };
        if let Some(old) = old.filter(|old| old.stack.disk != image.stack.disk) {
            self.let_go(&old).await;
        }
        Ok(image)
    }

    /// A layer is read only if this process has not yet seen its file to be intact.
    async fn stored_image(&self, owner: &str, name: &str) -> Result<Stored> {
        let current = |image: &ImageRecord| {
            image.fingerprint.as_ref().is_none_or(|made_from| made_from == assets::FINGERPRINT)
        };
        let Some(image) = self.store.read(|db| images::get(db, owner, name))?.filter(current)
        else {
            return Ok(Stored::Missing);
        };
        match self.layers.open(&image.stack).await {
            Ok(_) => Ok(Stored::Intact(image.into())),
            Err(error) if error.code() == Code::Corrupt => Ok(Stored::Damaged(image.into(), error)),
            Err(error) => Err(error),
        }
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
        Ok(self.pull(&name, Order::new(caller, &from, secret)).await?.info)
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
