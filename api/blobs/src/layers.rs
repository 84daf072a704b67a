//! The files in `layers/`: the room for them, and removing those that nothing needs.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use caisson_catalog::pins;
use caisson_folder::{Folder, Space};
use caisson_model::{Code, Error, LayerId, Result};
use caisson_sql::{Database, Sql};
use parking_lot::Mutex;
use tokio::task::spawn_blocking;

use crate::remote::Remote;
use crate::verify::{OpenLayer, Verifier};

#[derive(Debug)]
pub struct Layers {
    pub(crate) folder: PathBuf,
    pub(crate) database: Database,
    /// Starts the name of each pin of this process, so that a later one can clear them.
    pub(crate) prefix: String,
    pub(crate) verifier: Verifier,
    /// The bytes of the layers that are being written, which their rows do not count yet.
    pub(crate) unrecorded: AtomicU64,
    /// The holders whose pins could not be cleared when they ended.
    pub(crate) unreleased: Mutex<Vec<String>>,
    pub(crate) remote: Option<Remote>,
    pub(crate) space: Arc<Space>,
    limit_mib: Option<u64>,
    may_have_garbage: AtomicBool,
}

/// Whether a new layer may take from the space that is kept free.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    Normal,
    /// What it holds would otherwise be lost.
    Urgent,
}

impl Layers {
    /// `runtime` names this process in the catalog.
    pub fn new(
        folder: &Folder,
        database: Database,
        runtime: &str,
        limit_mib: Option<u64>,
        remote: Option<Remote>,
    ) -> Arc<Self> {
        Arc::new(Self {
            folder: folder.layers(),
            database,
            prefix: pins::prefix(runtime),
            remote,
            unreleased: Mutex::default(),
            verifier: Verifier::default(),
            unrecorded: AtomicU64::new(0),
            space: folder.space().clone(),
            limit_mib,
            may_have_garbage: true.into(),
        })
    }

    /// Refuses if `more` bytes would pass the limit on layers, or leave the disk too full.
    pub async fn check_room(&self, more: u64) -> Result<()> {
        self.space.check(more)?;
        match self.limit_mib {
            Some(_) => self.check_limit(self.database.read(pins::total_bytes).await?, more),
            None => Ok(()),
        }
    }

    /// The same, on a thread that may block.
    pub fn check_room_blocking(&self, more: u64, urgency: Urgency) -> Result<()> {
        if urgency == Urgency::Urgent {
            return self.space.check_urgent(more);
        }
        self.space.check(more)?;
        match self.limit_mib {
            Some(_) => self.check_limit(self.database.blocking().read(pins::total_bytes)?, more),
            None => Ok(()),
        }
    }

    fn check_limit(&self, total: u64, more: u64) -> Result<()> {
        let total = total + self.unrecorded.load(Ordering::Relaxed);
        match self.limit_mib {
            Some(mib) if total.saturating_add(more) >> 20 >= mib => {
                let message =
                    format!("layers would pass limits.disk_mib ({mib}); delete snapshots");
                Err(Error::new(Code::DiskFull, message))
            }
            _ => Ok(()),
        }
    }

    /// Opens the file that has this layer's name, and checks nothing.
    pub fn file(&self, id: &LayerId) -> Result<File> {
        File::open(self.folder.join(&**id)).map_err(|error| {
            Error::new(Code::Corrupt, error).during(format_args!("cannot open layer {id}"))
        })
    }

    /// Keeps the file of a layer open, for [`Layers::check_pages`].
    pub fn keep_open(&self, id: &LayerId, file: &File) -> Result<Arc<OpenLayer>> {
        self.verifier.keep_open(id, file)
    }

    /// Checks that a file which a VMM reads still holds its pages. With `reread` they are read even
    /// if nothing says that the file was touched.
    pub async fn check_pages(self: &Arc<Self>, open: &Arc<OpenLayer>, reread: bool) -> Result<()> {
        if !reread && self.verifier.is_verified(&open.id, &open.file)? {
            return Ok(());
        }
        let (layers, open) = (self.clone(), open.clone());
        spawn_blocking(move || layers.verifier.verify_pages(&open)).await?
    }

    /// Clears the pins that a process held, once it has ended or is about to.
    pub async fn release_pins(&self, runtime: &str) -> Result<()> {
        let prefix = pins::prefix(runtime);
        self.database.write(move |db| pins::clear_all(db, &prefix)).await?;
        self.note_garbage();
        Ok(())
    }

    /// Says that some layer may have lost its last pin.
    pub fn note_garbage(&self) {
        self.may_have_garbage.store(true, Ordering::Relaxed);
    }

    pub async fn collect_if_needed(self: &Arc<Self>) {
        let holders = std::mem::take(&mut *self.unreleased.lock());
        if !holders.is_empty() {
            let names = holders.clone();
            let clear = move |db: &Sql| names.iter().try_for_each(|name| pins::clear(db, name));
            match self.database.write_lazily(clear).await {
                Ok(()) => self.note_garbage(),
                Err(_) => self.unreleased.lock().extend(holders),
            }
        }
        if self.may_have_garbage.load(Ordering::Relaxed) {
            self.collect().await;
        }
    }

    /// Removes the layers that nothing pins. A fleet's go later: see [`Self::collect_remote`].
    ///
    /// That takes three steps, each durable before the next, so that after a loss of power no record
    /// names a missing file and no file lacks its row. The first commit also makes every earlier one
    /// durable, whichever process made it.
    pub async fn collect(self: &Arc<Self>) {
        self.may_have_garbage.store(false, Ordering::Relaxed);
        if self.remote.is_some() {
            return;
        }
        let layers = self.clone();
        let collected = match self.database.write(pins::begin_removal).await {
            Ok(ids) if ids.is_empty() => Ok(()),
            Ok(ids) => spawn_blocking(move || layers.remove(ids)).await.unwrap_or(Ok(())),
            Err(error) => Err(error),
        };
        if let Err(error) = collected {
            tracing::warn!(%error, "cannot collect layers");
            self.note_garbage();
        }
    }

    fn remove(&self, mut ids: Vec<LayerId>) -> Result<()> {
        ids.retain(|id| {
            let warn = |error: &Error| tracing::warn!(%error, layer = %id, "cannot remove a layer");
            self.discard(id).inspect_err(warn).is_ok()
        });
        self.sync_folder()?;
        let forget = |db: &Sql| ids.iter().try_for_each(|id| pins::end_removal(db, id));
        self.database.blocking().write_lazily(forget)
    }

    /// Removes the files that have no row. With another folder's database that would be all of them,
    /// so nothing goes unless the database names a layer, and each one that it names is here.
    pub async fn sweep(self: &Arc<Self>) -> Result<()> {
        let layers = self.clone();
        spawn_blocking(move || {
            // A row exists before its file does, so the files are listed first.
            let mut files = Vec::new();
            for entry in fs::read_dir(&layers.folder)? {
                let name = entry?.file_name().to_string_lossy().into_owned();
                files.push(LayerId::from(name.trim_end_matches(".part").to_owned()));
            }
            let rows = layers.database.blocking().read(pins::layers)?;
            let rows: HashMap<_, _> = rows.into_iter().collect();
            files.retain(|id| id.starts_with(LayerId::PREFIX) && !rows.contains_key(id));
            let mut needed = rows.iter().filter(|(_, is_needed)| **is_needed).peekable();
            let is_ours = needed.peek().is_some() && needed.all(|(id, _)| layers.file(id).is_ok());
            match (files.len(), is_ours) {
                (0, _) => {}
                (count, true) => tracing::info!(count, "removing layers that no record names"),
                (count, false) => tracing::warn!(
                    count,
                    "keeping layers that no record names: caisson.db may be another folder's"
                ),
            }
            files.iter().filter(|_| is_ours).try_for_each(|id| layers.discard(id))
        })
        .await?
    }

    pub(crate) fn sync_folder(&self) -> io::Result<()> {
        File::open(&self.folder)?.sync_all()
    }

    pub(crate) fn discard(&self, id: &LayerId) -> Result<()> {
        self.verifier.forget(id);
        let path = self.folder.join(&**id);
        for path in [self.folder.join(format!("{id}.part")), path] {
            match fs::remove_file(path) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(())
    }
}
