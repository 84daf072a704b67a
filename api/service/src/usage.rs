//! What the operator and each key hold and have used.

use std::collections::BTreeMap;

use caisson_catalog::records::UsageRecord;
use caisson_catalog::usage::{self, Counted};
use caisson_catalog::{holdings, keys};
use caisson_model::{Owner, OwnerUsage, Result, SandboxState};
use caisson_sql::Sql;
use futures_util::future::join_all;

use crate::caisson::Caisson;

/// Each owner's row, with the place of its key among the keys.
#[derive(Default)]
struct Rows(BTreeMap<Owner, (usize, OwnerUsage)>);

impl Caisson {
    /// For the operator: its own, each key's, and then that of each revoked key that has records
    /// left. For a key, its own alone.
    pub async fn usage(&self) -> Result<Vec<OwnerUsage>> {
        let (mut rows, mut after) = (self.records().read(Rows::of_records).await?, 0);
        loop {
            let owner = self.owner().scope().cloned();
            let read = move |db: &Sql| usage::sandboxes(db, owner.as_ref(), after);
            let batch = self.records().read(read).await?;
            let Some(last) = batch.last() else { break };
            after = last.seq;
            let used = join_all(batch.iter().map(|sandbox| self.used_by(sandbox))).await;
            batch.iter().zip(used).for_each(|(sandbox, used)| rows.add_sandbox(sandbox, &used));
        }
        let is_listed = |owner: &Owner| {
            self.owner().sees(owner) && (owner.key().is_some() || *owner == Owner::operator())
        };
        let mut rows: Vec<_> = rows.0.into_iter().filter(|(owner, _)| is_listed(owner)).collect();
        rows.sort_by_key(|(_, (place, _))| *place);
        Ok(rows.into_iter().map(|(_, (_, row))| row).collect())
    }

    /// A record may lag behind what its host has measured.
    async fn used_by(&self, sandbox: &Counted) -> UsageRecord {
        let Some(record) = &sandbox.record else { return UsageRecord::default() };
        match self.local(&record.info.id) {
            Some(live) => live.usage().await,
            None => record.usage.clone(),
        }
    }
}

impl Rows {
    /// All but the sandboxes.
    fn of_records(db: &Sql) -> Result<Self> {
        let mut rows = Self::default();
        rows.0.insert(Owner::operator(), Default::default());
        for (place, key) in (1..).zip(keys::list(db)?) {
            let (id, name, quota) = (key.id, key.name, key.quota);
            let row = OwnerUsage { key: Some(id.clone()), name, quota, ..OwnerUsage::default() };
            rows.0.insert(id.into(), (place, row));
        }
        for (owner, count) in usage::snapshots(db)? {
            rows.of(&owner).snapshots = count;
        }
        for (owner, count) in usage::images(db)? {
            rows.of(&owner).images = count;
        }
        for (owner, count, mib) in usage::volumes(db)? {
            let row = rows.of(&owner);
            (row.volumes, row.volume_mib) = (count, mib);
        }
        for (owner, bytes) in holdings::bytes_by_owner(db)? {
            rows.of(&owner).disk_bytes = bytes;
        }
        Ok(rows)
    }

    fn of(&mut self, owner: &Owner) -> &mut OwnerUsage {
        let revoked = || OwnerUsage { key: owner.key(), revoked: true, ..OwnerUsage::default() };
        &mut self.0.entry(owner.clone()).or_insert_with(|| (usize::MAX, revoked())).1
    }

    fn add_sandbox(&mut self, sandbox: &Counted, used: &UsageRecord) {
        let row = self.of(&sandbox.owner);
        if sandbox.is_live {
            let state = sandbox.record.as_ref().map(|record| record.info.state);
            row.sandboxes += 1;
            row.running += u64::from(state == Some(SandboxState::Running));
            row.memory_mib += sandbox.memory_mib;
        }
        row.cpu_seconds += used.cpu_ms as f64 / 1000.0;
        row.requests = row.requests.saturating_add(used.requests);
        row.bytes_in = row.bytes_in.saturating_add(used.bytes_in);
        row.bytes_out = row.bytes_out.saturating_add(used.bytes_out);
    }
}
