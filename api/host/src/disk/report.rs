//! Accounts for each byte of the data folder, and of a fleet's bucket.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use caisson_catalog::holdings::{self, Holdings};
use caisson_catalog::{objects, sandboxes, segments};
use caisson_folder::Content;
use caisson_model::{DiskKind, DiskPart, HostDisk, Prune, Result, SandboxId, UnknownFile};
use caisson_sql::Sql;

use super::plan::{Removal, freed, plan};
use crate::host::Host;
use crate::resources::Resources;

/// How many unknown files are named.
const MAX_UNKNOWN: usize = 100;

/// What the catalog says of stored bytes.
struct Accounts {
    holdings: Holdings,
    counts: Vec<(DiskKind, u64)>,
    /// The ids of the layers, and of the sandboxes whose output, a prune can remove.
    reclaimable: HashSet<String>,
}

struct Parts(BTreeMap<DiskKind, DiskPart>);

impl Host {
    /// This host's data folder.
    pub async fn disk(&self) -> Result<HostDisk> {
        // A row exists before its file does, so the files are listed first.
        let inventory = self.resources.inventory().await?;
        let (resources, folder) = (self.resources.clone(), &self.resources.folder);
        let read = move |db: &Sql| Ok((Accounts::read(&resources, db)?, sandboxes::ids(db)?));
        let (accounts, sandboxes) = self.resources.records().read(read).await?;
        let sandboxes: HashSet<SandboxId> = sandboxes.into_iter().collect();
        let is_fleets = self.resources.fleet.is_some();

        let (mut parts, mut unknown) = (Parts::new(), Vec::new());
        for (content, measured) in inventory {
            let mut stray = |path: &Path| {
                // Otherwise its row went after the files were listed.
                if folder.root().join(path).symlink_metadata().is_err() {
                    return DiskKind::Pending;
                }
                unknown
                    .push(UnknownFile { path: path.display().to_string(), bytes: measured.bytes });
                DiskKind::Unknown
            };
            let (kind, id) = match &content {
                Content::Layer(id) => match accounts.holdings.get(id) {
                    Some(held) => (held.kind(), &**id),
                    // A copy of a layer that the fleet has collected.
                    None if is_fleets => (DiskKind::Pending, ""),
                    None => (stray(&Path::new("layers").join(&**id)), ""),
                },
                Content::Output(id) if is_fleets || sandboxes.contains(id) => {
                    (DiskKind::Output, &**id)
                }
                Content::Output(id) => (stray(&Path::new("output").join(&**id)), ""),
                Content::Downloads => (DiskKind::Downloads, ""),
                Content::Database => (DiskKind::Database, ""),
                Content::System => (DiskKind::System, ""),
                Content::Unknown(path) => (stray(path), ""),
            };
            let count = if kind == DiskKind::Output { 1 } else { measured.files };
            parts.add(kind, count, measured.bytes, accounts.reclaimable.contains(id));
        }
        let downloads = self.prune_downloads(&Prune { dry_run: true, ..Prune::default() }).await?;
        parts.of(DiskKind::Downloads).reclaimable_bytes = downloads.map_or(0, |it| it.bytes);

        unknown.sort_by_key(|file| std::cmp::Reverse(file.bytes));
        unknown.truncate(MAX_UNKNOWN);
        let parts = parts.finish(&accounts);
        Ok(HostDisk {
            host: self.resources.config.name.clone(),
            error: None,
            folder: folder.root().display().to_string(),
            bytes: parts.iter().map(|part| part.bytes).sum(),
            free_bytes: folder.space().free_bytes(),
            parts,
            unknown,
        })
    }

    /// What the bucket holds, if this host is in a fleet.
    pub async fn bucket(&self) -> Result<Option<Vec<DiskPart>>> {
        let resources = self.resources.clone();
        let read = move |db: &Sql| {
            let (accounts, mut parts) = (Accounts::read(&resources, db)?, Parts::new());
            for (id, bytes) in objects::of_layers(db)? {
                let kind = accounts.holdings.get(&id).map_or(DiskKind::Pending, |it| it.kind());
                parts.add(kind, 1, bytes, accounts.reclaimable.contains(&*id));
            }
            for (id, bytes) in segments::bytes(db)? {
                parts.add(DiskKind::Output, 1, bytes, accounts.reclaimable.contains(&*id));
            }
            let (count, bytes) = objects::unnamed(db)?;
            parts.add(DiskKind::Pending, count, bytes, false);
            let mut parts = parts.finish(&accounts);
            parts.retain(|part| part.kind <= DiskKind::Pending || part.kind == DiskKind::Output);
            Ok(parts)
        };
        match self.resources.fleet {
            Some(_) => self.resources.records().read(read).await.map(Some),
            None => Ok(None),
        }
    }
}

impl Accounts {
    fn read(resources: &Resources, db: &Sql) -> Result<Self> {
        let (holdings, mut reclaimable) = (holdings::read(db)?, HashSet::new());
        // Each kind shows what its own option frees. Together they can free more.
        let images = Prune { images: true, ..Prune::default() };
        for wanted in [images, Prune { snapshots: true, traces: true, ..Prune::default() }] {
            let found = plan(resources, db, &holdings, &wanted)?;
            reclaimable.extend(freed(&found, &holdings).keys().map(ToString::to_string));
            reclaimable.extend(found.into_iter().filter_map(|it| match it.removal {
                Removal::Trace(id) => Some(id.into()),
                _ => None,
            }));
        }
        Ok(Self { counts: holdings::counts(db)?, holdings, reclaimable })
    }
}

impl Parts {
    fn new() -> Self {
        let mut parts = Self(BTreeMap::new());
        DiskKind::ALL.into_iter().for_each(|kind| parts.add(kind, 0, 0, false));
        parts
    }

    fn of(&mut self, kind: DiskKind) -> &mut DiskPart {
        self.0.entry(kind).or_insert(DiskPart { kind, count: 0, bytes: 0, reclaimable_bytes: 0 })
    }

    fn add(&mut self, kind: DiskKind, count: u64, bytes: u64, is_reclaimable: bool) {
        let part = self.of(kind);
        part.count += count;
        part.bytes += bytes;
        part.reclaimable_bytes += if is_reclaimable { bytes } else { 0 };
    }

    /// Where there are records, people count those and not their layers.
    fn finish(mut self, accounts: &Accounts) -> Vec<DiskPart> {
        accounts.counts.iter().for_each(|&(kind, count)| self.of(kind).count = count);
        self.0.into_values().collect()
    }
}
