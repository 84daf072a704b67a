//! Keeps the bucket and the catalog's `objects` in step: a row exists before its object, and goes
//! after it.

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::{Catalog, object_keys, objects, staged};
use caisson_model::{Code, Error, Result, Time, random};
use caisson_sql::Sql;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::bucket::Bucket;
use crate::damage::damaged;
use crate::format::{self, CHUNK, Format};
use crate::receive::receive;
use crate::send::Source;
use crate::upload::{Upload, Uploads};

/// How many objects of one chunk move at a time. They never wait behind larger ones.
const SMALL_TRANSFERS: usize = 32;
/// The buffers of all larger transfers together.
const BUFFERS_MIB: usize = 192;
/// What one of those takes: about its size, within these bounds.
const TRANSFER_MIB: (u32, u32) = (8, 48);
/// The most uploads that one transaction abandons.
const TIDY_BATCH: usize = 256;

#[derive(Debug)]
pub struct Objects {
    bucket: Bucket,
    catalog: Catalog,
    host: String,
    grace: Duration,
    uploads: Arc<Mutex<Uploads>>,
    small_transfers: Semaphore,
    buffers_mib: Semaphore,
}

impl Objects {
    /// No other `Objects` may be uploading as `host`.
    pub fn new(bucket: Bucket, catalog: Catalog, host: String, grace: Duration) -> Arc<Self> {
        Arc::new(Self {
            bucket,
            catalog,
            host,
            grace,
            uploads: Arc::default(),
            small_transfers: Semaphore::new(SMALL_TRANSFERS),
            buffers_mib: Semaphore::new(BUFFERS_MIB),
        })
    }

    /// How long an object stays after nothing names it, for those who are still reading it.
    pub fn grace(&self) -> Duration {
        self.grace
    }

    /// Sends all of `file`, whatever its position. It must not change meanwhile.
    pub async fn upload(&self, file: File) -> Result<Upload> {
        self.send(file, |_, _| Ok(())).await
    }

    /// The same for a process that has no lease: see [`staged`]. Gives the object's name. Such a
    /// process must not call [`Self::tidy`].
    pub async fn stage(&self, file: File) -> Result<String> {
        Ok(self.send(file, staged::begin).await?.name().into())
    }

    /// `also` runs in the transaction that adds the object's row.
    async fn send(&self, file: File, also: fn(&Sql, &str) -> Result<()>) -> Result<Upload> {
        let (key, length) = (random::<32>()?, file.metadata()?.len());
        let source = Arc::new(Source { file, format: Format::new(&key, length)? });
        let _turn = self.wait_for_turn(length).await?;
        let upload = Upload::new(source.name().await?, self.uploads.clone());
        let (keyring, host) = (self.catalog.keyring.clone(), self.host.clone());
        let (name, key) = (upload.name().to_owned(), hex::encode(key));
        let add = move |db: &Sql| {
            objects::add(db, &keyring, &name, &key, length, &host).and_then(|()| also(db, &name))
        };
        self.catalog.records.write(add).await?;
        upload.note_sending();
        source.send(&self.bucket, upload.name()).await?;
        Ok(upload)
    }

    /// Makes `into` hold the object's content, and does not sync it. After an error, discard it.
    pub async fn download(&self, name: &str, into: File) -> Result<()> {
        let download = async {
            let (keyring, wanted) = (self.catalog.keyring.clone(), name.to_owned());
            let row =
                self.catalog.records.read(move |db| match objects::get(db, &keyring, &wanted) {
                    Err(error)
                        if error.code() == Code::Corrupt
                            && !object_keys::is_foreign(db, &keyring, &wanted)? =>
                    {
                        Err(damaged(&error.to_string()))
                    }
                    row => row,
                });
            let (key, length) = row.await?.ok_or_else(|| damaged("the catalog lacks it"))?;
            let key = hex::decode(key).map_err(|_| damaged("its key is damaged"))?;
            let _turn = self.wait_for_turn(length).await?;
            receive(&self.bucket, name, Format::new(&key, length)?, into).await
        };
        download.await.map_err(|error| match error.code() {
            Code::Corrupt => {
                error.during(format_args!("the object {name} in {}", self.bucket.url()))
            }
            _ => error,
        })
    }

    /// Abandons this host's uploads that were dropped uncommitted. What fails is left for next time.
    pub async fn tidy(&self) {
        if let Err(error) = self.abandon_dropped().await {
            tracing::debug!(%error, "cannot abandon dropped uploads");
        }
    }

    /// Deletes the objects that are due. Several hosts may do so at once.
    pub async fn collect(&self) -> Result<()> {
        let (records, now) = (&self.catalog.records, Time::now());
        loop {
            let due = records.read(move |db| objects::due(db, now)).await?;
            if due.is_empty() {
                return Ok(());
            }
            self.bucket.delete(due.iter().map(|name| format::path(name)).collect()).await?;
            records.write_lazily(move |db| objects::remove(db, &due, now)).await?;
        }
    }

    async fn abandon_dropped(&self) -> Result<()> {
        let (records, host) = (&self.catalog.records, self.host.clone());
        let mut unowned = records.read(move |db| objects::uploads(db, &host)).await?;
        // An upload is live before it has a row, so the rows are read first.
        let dropped: Vec<_> = {
            let uploads = self.uploads.lock();
            unowned.retain(|name| !uploads.live.contains(name) && !uploads.dropped.contains(name));
            uploads.dropped.iter().cloned().collect()
        };
        // A request that failed may still land, so these too get the grace period.
        let at = Time::now().plus(self.grace);
        let for_each = |names: &[String], change: fn(&Sql, &str, Time) -> Result<()>| {
            let names = names.to_vec();
            records.write(move |db| names.iter().try_for_each(|name| change(db, name, at)))
        };
        for names in unowned.chunks(TIDY_BATCH) {
            for_each(names, objects::abandon_one).await?;
        }
        for names in dropped.chunks(TIDY_BATCH) {
            for_each(names, objects::discard_uncommitted).await?;
            let mut uploads = self.uploads.lock();
            for name in names {
                uploads.dropped.remove(name);
            }
        }
        Ok(())
    }

    async fn wait_for_turn(&self, length: u64) -> Result<SemaphorePermit<'_>> {
        let turn = if length <= CHUNK {
            self.small_transfers.acquire_many(1)
        } else {
            let (mib, (least, most)) = (u32::try_from(length >> 20), TRANSFER_MIB);
            self.buffers_mib.acquire_many(mib.map_or(most, |mib| mib.clamp(least, most)))
        };
        self.bucket.unless_away(turn).await?.map_err(Error::internal)
    }
}
