//! Opens layers, and moves them between this host and a fleet's bucket.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use caisson_catalog::records::Chains;
use caisson_catalog::{pins, uploads};
use caisson_model::{Code, Error, LayerId, Result};
use futures_util::future::try_join_all;
use tokio::task::spawn_blocking;

use crate::layers::Layers;
use crate::remote::Remote;
use crate::verify::checked;

impl Layers {
    /// Opens each layer to read, the disk's first, and checks those not yet known to be intact.
    pub async fn open(self: &Arc<Self>, chains: &Chains) -> Result<Vec<File>> {
        try_join_all(chains.layers().map(|id| self.open_one(id))).await
    }

    /// Opens a layer, if it is intact. In a fleet, one that is missing or damaged is fetched.
    pub async fn open_one(self: &Arc<Self>, id: &LayerId) -> Result<File> {
        self.remote.iter().for_each(|remote| remote.touch(id));
        match self.open_local(id).await {
            Err(error) if error.code() == Code::Corrupt => {
                let (layers, id) = (self.clone(), id.clone());
                // If the caller goes away, the next one still finds it here.
                tokio::spawn(async move { layers.recover(&id, error).await }).await?
            }
            opened => opened,
        }
    }

    async fn open_local(self: &Arc<Self>, id: &LayerId) -> Result<File> {
        let file = self.file(id)?;
        if !self.verifier.is_verified(id, &file)? {
            let (layers, id, file) = (self.clone(), id.clone(), file.try_clone()?);
            spawn_blocking(move || layers.verifier.verify(&id, file)).await??;
        }
        Ok(file)
    }

    async fn recover(self: &Arc<Self>, id: &LayerId, damage: Error) -> Result<File> {
        let owned = id.clone();
        let bytes = self.database.read(move |db| pins::layer_bytes(db, &owned)).await;
        let (remote, bytes) = match (&self.remote, bytes) {
            (_, Ok(None)) => return Err(pins::deleted_meanwhile()),
            (None, _) => return Err(damage),
            (Some(remote), bytes) => (remote, bytes?.unwrap_or(0)),
        };
        let _turn = remote.transfers.lock(id.to_string()).await;
        if let Ok(file) = self.open_local(id).await {
            return Ok(file);
        }
        let Some(object) = self.object(id).await? else { return Err(damage) };
        self.space.check(bytes)?;
        let fetched = self.fetch(remote, id, &object).await;
        let _ = fs::remove_file(self.folder.join(format!("{id}.part")));
        fetched.map_err(|error| error.during(format_args!("cannot fetch layer {id}")))
    }

    /// The file gets its name only once it is checked. It is not synced, as it is checked again by
    /// the next process.
    async fn fetch(self: &Arc<Self>, remote: &Remote, id: &LayerId, object: &str) -> Result<File> {
        let (path, part) = (self.folder.join(&**id), self.folder.join(format!("{id}.part")));
        let _ = fs::remove_file(&part);
        let file = File::options().write(true).create_new(true).mode(0o400).open(&part)?;
        remote.objects.download(object, file).await?;
        let (layers, owned) = (self.clone(), id.clone());
        let publish = move || {
            let file = File::open(&part)?;
            let (_, pages) = checked(file.try_clone()?)?;
            fs::rename(part, path)?;
            layers.verifier.remember(&owned, &file, pages).map(|()| file)
        };
        let file = spawn_blocking(publish).await??;
        remote.cached_bytes.fetch_add(file.metadata()?.len(), Relaxed);
        remote.fetched_bytes.fetch_add(file.metadata()?.len(), Relaxed);
        remote.touch(id);
        Ok(file)
    }

    /// In a fleet, returns once the bucket has these layers, which must stay pinned until then.
    pub async fn upload(self: &Arc<Self>, ids: Vec<LayerId>) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let upload = async |id: LayerId| {
            let _turn = remote.transfers.lock(id.to_string()).await;
            if self.object(&id).await?.is_none() {
                let upload = remote.objects.upload(self.open_local(&id).await?).await?;
                let owned = id.clone();
                let name = move |db: &caisson_sql::Sql| {
                    upload.commit(db).and_then(|()| uploads::set_object(db, &owned, upload.name()))
                };
                self.database.write(name).await?;
                remote.uploaded.lock().insert(id);
            }
            Ok::<_, Error>(())
        };
        try_join_all(self.not_uploaded(ids).await?.into_iter().map(upload)).await.map(drop)
    }

    /// Those of these layers that a fleet's bucket does not have.
    pub async fn not_uploaded(&self, mut ids: Vec<LayerId>) -> Result<Vec<LayerId>> {
        let Some(remote) = &self.remote else { return Ok(Vec::new()) };
        ids.retain(|id| !remote.uploaded.lock().contains(id));
        ids.sort_unstable();
        ids.dedup();
        if !ids.is_empty() {
            let asked = ids.clone();
            let rows = self.database.read(move |db| uploads::objects(db, &asked)).await?;
            let mut uploaded = remote.uploaded.lock();
            uploaded.extend(rows.into_iter().filter_map(|(id, object)| object.map(|_| id)));
            ids.retain(|id| !uploaded.contains(id));
        }
        Ok(ids)
    }

    async fn object(&self, id: &LayerId) -> Result<Option<String>> {
        let ids = [id.clone()];
        let mut rows = self.database.read(move |db| uploads::objects(db, &ids)).await?;
        Ok(rows.pop().ok_or_else(pins::deleted_meanwhile)?.1)
    }
}
