//! Snapshots, as a caller may reach them.

use caisson_catalog::records::{Chains, SnapshotFields, SnapshotRecord};
use caisson_catalog::snapshots;
use caisson_host::snapshots::{Import, compare, download, export, import, manifest, pack};
use caisson_model::{
    ByteStream, Change, Error, ListFilter, Owner, Page, Result, Size, SnapshotInfo, SnapshotUpdate,
    Time, check_name, check_seconds,
};

use crate::caisson::Caisson;
use crate::paths::checked;

/// A snapshot. It never changes, and outlives its sandbox.
#[derive(Debug, Clone)]
pub struct Snapshot {
    pub(crate) caisson: Caisson,
    pub(crate) record: SnapshotRecord,
}

impl Caisson {
    /// The snapshot with this id or name.
    pub async fn snapshot(&self, key: &str) -> Result<Snapshot> {
        let found = self.find_snapshot(self.owner(), key).await?;
        let record = found.filter(|found| self.owner().sees(&found.owner));
        let record = record.ok_or_else(|| Error::not_found("snapshot", key))?;
        Ok(Snapshot { caisson: self.clone(), record })
    }

    pub async fn snapshots(&self, filter: &ListFilter) -> Result<Page<SnapshotInfo>> {
        let (owner, filter) = (self.owner().clone(), filter.clone());
        self.records().read(move |db| snapshots::list(db, owner.scope(), &filter)).await
    }

    /// Stores what [`Snapshot::export`] wrote, under a new id, and under `name` or else the name that
    /// it had. If that fails, as when the name is in use, nothing changes.
    pub async fn import(&self, name: Option<String>, archive: ByteStream) -> Result<Snapshot> {
        if let Some(id) = self.made_before().first() {
            return self.snapshot(id).await;
        }
        let wanted = Import { owner: self.owner().clone(), name, receipt: self.receipt() };
        let record = import(&self.host().resources, wanted, archive).await?;
        Ok(Snapshot { caisson: self.clone(), record })
    }

    /// Anyone's snapshot with this id, or `owner`'s with this name.
    pub(crate) async fn find_snapshot(
        &self,
        owner: &Owner,
        key: &str,
    ) -> Result<Option<SnapshotRecord>> {
        let (owner, key) = (owner.clone(), key.to_owned());
        self.records().read(move |db| snapshots::find(db, &owner, &key)).await
    }
}

impl Snapshot {
    pub fn info(&self) -> SnapshotInfo {
        self.record.info.clone().into()
    }

    /// Whether it is the caller's. The operator sees others' too.
    pub fn is_own(&self) -> bool {
        self.record.owner == *self.caisson.owner()
    }

    /// The files that differ from an earlier snapshot, or else from how its sandbox was created.
    pub async fn changes(&self, since: Option<&str>) -> Result<Vec<Change>> {
        let before = self.earlier_state(since).await?;
        let resources = &self.caisson.host().resources;
        let (before, after) =
            tokio::try_join!(manifest(resources, before), manifest(resources, self.state()))?;
        Ok(compare(before, after))
    }

    pub(crate) async fn earlier_state(&self, since: Option<&str>) -> Result<(Chains, Size)> {
        match since {
            Some(since) => Ok(self.caisson.snapshot(since).await?.state()),
            None => (self.record.origin.clone())
                .ok_or_else(|| Error::invalid("an imported snapshot has no origin; give `since`")),
        }
    }

    /// Changes its name or its lifetime.
    pub async fn update(&self, update: SnapshotUpdate) -> Result<SnapshotInfo> {
        let (SnapshotUpdate { name, ttl_seconds }, id) = (update, self.record.info.id.clone());
        name.iter().flatten().try_for_each(|name| check_name("a snapshot", name))?;
        check_seconds("ttl_seconds", ttl_seconds.flatten())?;
        let change = move |info: &mut SnapshotFields| {
            info.name = name.unwrap_or(info.name.take());
            info.expires_at = ttl_seconds.map_or(info.expires_at, |it| it.map(Time::after_seconds));
        };
        let updated =
            self.caisson.records().write(move |db| snapshots::update(db, &id, change)).await?;
        Ok(updated.ok_or_else(|| Error::not_found("snapshot", &self.record.info.id))?.info.into())
    }

    /// Streams out a tar of what one of its folders holds. Its guest makes that: unpack it with the
    /// care due to hostile input.
    pub async fn pack(&self, path: &str) -> Result<ByteStream> {
        pack(&self.caisson.host().resources, self.state(), checked(path)?).await
    }

    /// Streams out one of its files.
    pub async fn download(&self, path: &str) -> Result<ByteStream> {
        download(&self.caisson.host().resources, self.state(), checked(path)?).await
    }

    /// Streams out an archive that [`Caisson::import`] reads, on any host.
    pub async fn export(&self) -> Result<ByteStream> {
        export(&self.caisson.host().resources, &self.record).await
    }

    /// Deletes it. Sandboxes and snapshots that descend from it keep what they need.
    pub async fn delete(&self) -> Result<()> {
        let (id, variables) = (self.record.info.id.clone(), self.record.variables.clone());
        let delete = async move |caisson: Caisson| {
            let resources = &caisson.host().resources;
            caisson.records().write(move |db| snapshots::remove(db, &id)).await?;
            resources.layers.collect().await;
            resources.catalog.wipe_after(None, &variables).await
        };
        self.caisson.detach(delete).await
    }

    pub(crate) fn state(&self) -> (Chains, Size) {
        (self.record.chains.clone(), self.record.info.machine)
    }
}
