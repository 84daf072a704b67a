//! What holds each layer, and whose that is: the pins, read the other way round.

use std::collections::HashMap;

use caisson_model::{DiskKind, LayerId, Owner, Result, SandboxId, SnapshotId, VolumeId};
use caisson_sql::Sql;

use crate::{build_cache, images, pins};

/// A layer that has a row.
#[derive(Debug, Default)]
pub struct Held {
    pub bytes: u64,
    pub holders: Vec<String>,
}

pub type Holdings = HashMap<LayerId, Held>;

/// In one statement, so it is of one instant.
pub fn read(db: &Sql) -> Result<Holdings> {
    let sql = "SELECT id, bytes, holder FROM layers LEFT JOIN pins ON layer = id";
    let mut all = Holdings::new();
    for (id, bytes, holder) in db.rows::<(LayerId, u64, Option<String>)>(sql, &[])? {
        let held = all.entry(id).or_default();
        held.bytes = bytes;
        held.holders.extend(holder.filter(|holder| holder != pins::REMOVING));
    }
    Ok(all)
}

pub fn holders_of(db: &Sql, layer: &LayerId) -> Result<Vec<String>> {
    db.rows("SELECT holder FROM pins WHERE layer = $1", &[layer])
}

/// `Pending` for work that is under way, which pins layers only while it lasts.
pub fn kind_of(holder: &str) -> DiskKind {
    let kinds = [
        (images::HOLDER, DiskKind::Images),
        (images::BASE, DiskKind::Images),
        (VolumeId::PREFIX, DiskKind::Volumes),
        (SnapshotId::PREFIX, DiskKind::Snapshots),
        (SandboxId::PREFIX, DiskKind::Sandboxes),
        (build_cache::HOLDER, DiskKind::BuildCache),
    ];
    let found = kinds.iter().find(|(prefix, _)| holder.starts_with(prefix));
    found.map_or(DiskKind::Pending, |(_, kind)| *kind)
}

impl Held {
    /// The kind in which the layer counts.
    pub fn kind(&self) -> DiskKind {
        self.holders.iter().map(|holder| kind_of(holder)).min().unwrap_or(DiskKind::Pending)
    }
}

/// How many records there are of each kind that holds layers.
pub fn counts(db: &Sql) -> Result<Vec<(DiskKind, u64)>> {
    let count = |(kind, rows)| {
        Ok((kind, db.row(&format!("SELECT count(*) FROM {rows}"), &[])?.unwrap_or(0)))
    };
    let tables = [
        (DiskKind::Images, "images"),
        (DiskKind::Volumes, "volumes"),
        (DiskKind::Snapshots, "snapshots"),
        (DiskKind::Sandboxes, "sandboxes WHERE deleted_ms IS NULL"),
        (DiskKind::BuildCache, "build_cache"),
    ];
    tables.into_iter().map(count).collect()
}

/// For each owner, the size of the layers that no other holds. A base counts as its image's owner's.
pub fn bytes_by_owner(db: &Sql) -> Result<HashMap<Owner, u64>> {
    let holdings = read(db)?;
    let sql = "SELECT id, owner FROM sandboxes WHERE deleted_ms IS NULL
               UNION ALL SELECT id, owner FROM snapshots
               UNION ALL SELECT id, owner FROM volumes";
    let by_id: HashMap<String, Owner> = db.rows(sql, &[])?.into_iter().collect();
    let bases: HashMap<_, _> = images::bases(db)?.into_iter().collect();
    let in_name = |holder: &str, prefix: &str| {
        Some(Owner::from(holder.strip_prefix(prefix)?.split_once('/')?.0.to_owned()))
    };
    let owners = |holder: &String| -> Vec<Owner> {
        match bases.get(holder).and_then(|layer| holdings.get(layer)) {
            Some(image) => {
                image.holders.iter().flat_map(|it| in_name(it, images::HOLDER)).collect()
            }
            None => [images::HOLDER, build_cache::HOLDER]
                .into_iter()
                .flat_map(|prefix| in_name(holder, prefix))
                .chain(by_id.get(holder).cloned())
                .collect(),
        }
    };
    let mut bytes = HashMap::new();
    for held in holdings.values() {
        let mut all = held.holders.iter().flat_map(owners);
        if let Some(owner) = all.next().filter(|first| all.all(|other| other == *first)) {
            *bytes.entry(owner).or_default() += held.bytes;
        }
    }
    Ok(bytes)
}
