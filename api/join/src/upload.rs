//! Sends a folder's layers and journals to the bucket, where no record names them yet.

use std::collections::BTreeMap;
use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use caisson_bucket::Objects;
use caisson_catalog::transfer::{Contents, Layer, Uploads};
use caisson_catalog::{Catalog, pins, staged, uploads};
use caisson_journal::{Archive, Journal};
use caisson_model::{Code, Error, LayerId, Result, SandboxId};
use caisson_sql::Sql;
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use crate::fleet::Fleet;
use crate::report::{Progress, Report};
use crate::source::Source;

const PARALLEL_LAYERS: usize = 4;
const PARALLEL_JOURNALS: usize = 16;

pub(crate) struct Uploader<'a> {
    pub(crate) source: &'a Source,
    /// The folder's.
    pub(crate) catalog: &'a Catalog,
    pub(crate) fleet: &'a Fleet,
    pub(crate) attempt: &'a str,
    pub(crate) report: Report<'a>,
}

impl Uploader<'_> {
    /// Also gives the size of the layers that the fleet lacked.
    pub(crate) async fn run(&self, contents: &Contents) -> Result<(Uploads, u64)> {
        let (Fleet { bucket, catalog, .. }, uploader) = (self.fleet, self.attempt.to_owned());
        let objects =
            Objects::new(bucket.clone(), catalog.clone(), uploader.clone(), Duration::ZERO);
        let send = async {
            let wanted = self.missing_layers(contents).await?;
            let bytes = wanted.values().map(|layer| layer.bytes).sum();
            let layers = self.send_layers(&objects, wanted, bytes).await?;
            let journals = self.send_journals(&objects, contents).await?;
            Ok((Uploads { uploader, layers, journals }, bytes))
        };
        tokio::select! {
            sent = send => sent,
            never = self.keep_uploads() => match never {},
        }
    }

    async fn keep_uploads(&self) -> std::convert::Infallible {
        let renew = || {
            let uploader = self.attempt.to_owned();
            self.fleet.catalog.records.write(move |db| staged::renew(db, &uploader))
        };
        loop {
            sleep(staged::RENEWAL).await;
            // There is time for several to fail, and the commit finds an object that has expired.
            while renew().await.unwrap_or(false) {}
        }
    }

    async fn missing_layers(&self, contents: &Contents) -> Result<BTreeMap<LayerId, Layer>> {
        let contents = contents.clone();
        let mut layers = self.catalog.records.read(move |db| contents.layers(db)).await?;
        let sift = move |db: &Sql| {
            let ids: Vec<_> = layers.keys().cloned().collect();
            for (id, _) in uploads::objects(db, &ids)?.iter().filter(|(_, it)| it.is_some()) {
                let (ours, theirs) = (layers.remove(id), pins::layer_bytes(db, id)?);
                if let Some(ours) = ours.filter(|ours| theirs.is_some_and(|it| it != ours.bytes)) {
                    return Err(Error::conflict(format!(
                        "nothing was moved, as the fleet has another layer {id} than {} has",
                        ours.holder
                    )));
                }
            }
            Ok(layers)
        };
        let layers = self.fleet.catalog.records.read(sift).await?;
        layers.iter().try_for_each(|(id, layer)| self.open(id, layer).map(drop))?;
        Ok(layers)
    }

    /// Its pages are checked by each host that maps it.
    fn open(&self, id: &LayerId, Layer { holder, .. }: &Layer) -> Result<File> {
        File::open(self.source.folder.layers().join(&**id)).map_err(|error| {
            let message = format!(
                "nothing was moved, as layer {id} of {holder} cannot be opened ({error}); restore \
                 the file, or delete what needs it"
            );
            Error::new(Code::Corrupt, message)
        })
    }

    async fn send_layers(
        &self,
        objects: &Objects,
        layers: BTreeMap<LayerId, Layer>,
        total_bytes: u64,
    ) -> Result<BTreeMap<LayerId, String>> {
        let send = async |(id, layer): (LayerId, Layer)| {
            objects.stage(self.open(&id, &layer)?).await.map(|object| (id, object, layer.bytes))
        };
        let mut sending = stream::iter(layers).map(send).buffer_unordered(PARALLEL_LAYERS);
        let (mut sent, mut done_bytes) = (BTreeMap::new(), 0);
        loop {
            (self.report)(Progress::Layers { done_bytes, total_bytes });
            let Some((id, object, bytes)) = sending.try_next().await? else { return Ok(sent) };
            sent.insert(id, object);
            done_bytes += bytes;
        }
    }

    async fn send_journals(
        &self,
        objects: &Arc<Objects>,
        contents: &Contents,
    ) -> Result<BTreeMap<SandboxId, String>> {
        let (Source { folder, settings, .. }, old) = (self.source, &self.catalog.records);
        let mut ids = old.read(Contents::deleted_sandboxes).await?;
        ids.extend(contents.sandboxes.iter().map(|it| SandboxId::from(it.id.clone())));
        let records = self.fleet.catalog.records.clone();
        let archive = Archive::new(folder.clone(), old.clone(), records, objects.clone());
        let send = async |id: SandboxId| {
            let journal = Journal::new(folder, old.clone(), id.clone(), settings.limits.output_mib);
            let pack = async {
                journal.reopen().await?;
                archive.pack_whole(&journal).await
            };
            let file = pack.await.map_err(|it| it.during(format_args!("cannot read {id}")))?;
            objects.stage(file).await.map(|object| (id, object))
        };
        let (mut sent, total) = (BTreeMap::new(), ids.len());
        let mut sending = stream::iter(ids).map(send).buffer_unordered(PARALLEL_JOURNALS);
        loop {
            (self.report)(Progress::Journals { done: sent.len(), total });
            let Some((id, object)) = sending.try_next().await? else { return Ok(sent) };
            sent.insert(id, object);
        }
    }
}
