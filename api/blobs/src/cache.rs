//! Keeps a fleet host's folder of layers within its bound, and collects the fleet's layers.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_catalog::uploads;
use caisson_model::{LayerId, Result, Time};
use tokio::task::spawn_blocking;

use crate::layers::Layers;

/// A layer that was opened this recently may be about to serve a machine.
const RECENT: Duration = Duration::from_secs(10);

impl Layers {
    /// The size of a layer's file, if this host has it.
    pub fn cached_size(&self, id: &LayerId) -> Option<u64> {
        self.file(id).ok()?.metadata().ok().map(|file| file.len())
    }

    /// In a fleet, the size of the cache, and all that has been fetched into it.
    pub fn cache_bytes(&self) -> Option<(u64, u64)> {
        let remote = self.remote.as_ref()?;
        Some((remote.cached_bytes.load(Relaxed), remote.fetched_bytes.load(Relaxed)))
    }

    /// Whether the cache is over its bound, or the disk is short of space.
    pub fn is_cache_full(&self) -> bool {
        let Some(remote) = &self.remote else { return false };
        remote.cached_bytes.load(Relaxed) > remote.limit_bytes || self.space.check(0).is_err()
    }

    /// Removes the files of layers that the fleet has collected. Then, while the cache is full, it
    /// removes those that were used longest ago, if the bucket has them and they are not `in_use`.
    pub async fn trim_cache(self: &Arc<Self>, in_use: HashSet<LayerId>) -> Result<()> {
        let layers = self.clone();
        spawn_blocking(move || layers.trim(&in_use)).await?
    }

    fn trim(&self, in_use: &HashSet<LayerId>) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        // A row exists before its file does, so the files are listed first.
        let mut files = HashMap::<LayerId, u64>::new();
        for entry in fs::read_dir(&self.folder)?.flatten() {
            let name = entry.file_name().to_string_lossy().trim_end_matches(".part").to_owned();
            if let (true, Ok(file)) = (name.starts_with(LayerId::PREFIX), entry.metadata()) {
                *files.entry(name.into()).or_default() += file.len();
            }
        }
        remote.cached_bytes.store(files.values().sum(), Relaxed);
        let ids: Vec<_> = files.keys().cloned().collect();
        let rows = self.database.blocking().read(|db| uploads::objects(db, &ids))?;
        let rows: HashMap<_, _> = rows.into_iter().collect();
        let remove = |id: &LayerId| {
            self.discard(id).map(|()| remote.cached_bytes.fetch_sub(files[id], Relaxed)).map(drop)
        };
        ids.iter().filter(|id| !rows.contains_key(*id)).try_for_each(remove)?;

        remote.uploaded.lock().retain(|id| rows.contains_key(id) || in_use.contains(id));
        remote.last_used.lock().retain(|id, at| rows.contains_key(id) || at.elapsed() < RECENT);
        let last_used = |id: &LayerId| remote.last_used.lock().get(id).copied();
        let uploaded = rows.iter().filter(|(_, object)| object.is_some()).map(|(id, _)| id);
        let mut spare: Vec<_> = uploaded.filter(|id| !in_use.contains(*id)).collect();
        spare.sort_by_cached_key(|id| last_used(id));
        spare.retain(|id| last_used(id).is_none_or(|at| at.elapsed() > RECENT));
        spare.into_iter().take_while(|_| self.is_cache_full()).try_for_each(remove)
    }

    /// Removes from a fleet the layers that nothing has pinned for the grace period. That leaves
    /// time to pin them again after a commit whose outcome was not heard.
    pub async fn collect_remote(&self) -> Result<()> {
        let Some(remote) = &self.remote else { return Ok(()) };
        let now = Time::now();
        let grace = remote.objects.grace().as_millis().try_into().unwrap_or(u64::MAX);
        let before = Time::from_unix_ms(now.unix_ms().saturating_sub(grace));
        self.database.write(move |db| uploads::mark_unpinned(db, now)).await?;
        while self.database.write(move |db| uploads::remove_unpinned(db, before)).await? > 0 {}
        Ok(())
    }
}
