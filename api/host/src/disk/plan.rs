//! Finds what a prune may remove. That can change at any moment, so each removal checks again.

use std::collections::{BTreeMap, HashMap, HashSet};

use caisson_catalog::holdings::{Holdings, kind_of};
use caisson_catalog::records::ImageRecord;
use caisson_catalog::{build_cache, builds, hosts, images, sandboxes, snapshots};
use caisson_model::{
    DiskKind, LayerId, Owner, Prune, PrunedItem, PrunedKind, Result, SandboxId, SnapshotId, Time,
};
use caisson_sql::Sql;

use crate::images::DEFAULT;
use crate::resources::Resources;

/// Something that may go.
pub struct Candidate {
    /// Its `bytes` are not yet known.
    pub item: PrunedItem,
    /// The pins that go with it.
    pub holders: Vec<String>,
    pub removal: Removal,
}

#[derive(Clone)]
pub enum Removal {
    BuildCache(Owner),
    Base(String),
    Image(Owner, Box<ImageRecord>),
    Snapshot(SnapshotId),
    Trace(SandboxId),
}

struct Planner<'a> {
    db: &'a Sql<'a>,
    holdings: &'a Holdings,
    wanted: &'a Prune,
    only: Option<HashSet<&'a String>>,
    before: Time,
    found: Vec<Candidate>,
}

/// Only what was made or used up to this time may go.
pub fn cutoff(wanted: &Prune) -> Time {
    let age_ms = wanted.older_than_seconds.unwrap_or(0).saturating_mul(1000);
    Time::from_unix_ms(Time::now().unix_ms().saturating_sub(age_ms))
}

/// In the order in which they must go: a snapshot before the image that only it uses.
pub fn plan(
    resources: &Resources,
    db: &Sql,
    holdings: &Holdings,
    wanted: &Prune,
) -> Result<Vec<Candidate>> {
    let only = wanted.only.as_ref().map(|ids| ids.iter().collect());
    let mut planner =
        Planner { db, holdings, wanted, only, before: cutoff(wanted), found: Vec::new() };
    let (images, building) = (images::all(db)?, builds::owners_of_running(db)?);
    planner.snapshots()?;
    planner.images(resources, &images, &building)?;
    planner.bases(&images)?;
    planner.build_caches(&building)?;
    planner.traces()?;
    Ok(planner.found)
}

/// Each layer that only these candidates hold, with the place of the first that does.
pub fn freed<'a>(candidates: &[Candidate], holdings: &'a Holdings) -> HashMap<&'a LayerId, usize> {
    let mut places = HashMap::new();
    for (place, candidate) in candidates.iter().enumerate() {
        places.extend(candidate.holders.iter().map(|holder| (holder, place)));
    }
    // `None` is the least, so one holder that stays keeps the layer.
    let first = |holders: &[String]| holders.iter().map(|it| places.get(it).copied()).min()?;
    holdings.iter().filter_map(|(id, held)| Some((id, first(&held.holders)?))).collect()
}

/// Whether an image is in use if this pins its newest layer.
pub fn uses_image(holder: &str) -> bool {
    matches!(kind_of(holder), DiskKind::Sandboxes | DiskKind::Snapshots | DiskKind::Pending)
}

/// Whether a build that runs may yet name one of this owner's images.
pub fn may_build_on(owner: &Owner, building: &HashSet<Owner>) -> bool {
    building.contains(owner) || *owner == Owner::SHARED && !building.is_empty()
}

impl Planner<'_> {
    fn add(&mut self, removal: Removal, name: &str, owner: &Owner, holders: Vec<String>) {
        let (kind, id) = match &removal {
            Removal::BuildCache(owner) => (PrunedKind::BuildCache, format!("cache/{owner}")),
            Removal::Base(key) => (PrunedKind::BootSnapshot, key.clone()),
            // An image that takes its name meanwhile is another.
            Removal::Image(owner, image) => {
                let newest = image.chains.disk.last().cloned().unwrap_or_default();
                (PrunedKind::Image, format!("image/{owner}/{name}/{newest}"))
            }
            Removal::Snapshot(id) => (PrunedKind::Snapshot, id.to_string()),
            Removal::Trace(id) => (PrunedKind::Trace, id.to_string()),
        };
        if self.only.as_ref().is_none_or(|only| only.contains(&id)) {
            let item = PrunedItem { id, kind, name: name.into(), key: owner.key(), bytes: 0 };
            self.found.push(Candidate { item, holders, removal });
        }
    }

    fn snapshots(&mut self) -> Result<()> {
        if !self.wanted.snapshots {
            return Ok(());
        }
        let mut in_use = HashSet::<String>::new();
        for row in sandboxes::list(self.db, None, 0, u64::MAX)? {
            in_use.extend(row.record.ok().and_then(|it| it.info.snapshot).map(String::from));
            in_use.insert(row.id.into());
        }
        for snapshot in snapshots::unnamed(self.db)? {
            let (id, info) = (&snapshot.info.id, &snapshot.info);
            let is_used = in_use.contains(&**id) || in_use.contains(&*info.sandbox);
            if !is_used && info.created_at <= self.before {
                self.add(Removal::Snapshot(id.clone()), id, &snapshot.owner, vec![id.to_string()]);
            }
        }
        Ok(())
    }

    fn images(
        &mut self,
        resources: &Resources,
        all: &[(Owner, ImageRecord)],
        building: &HashSet<Owner>,
    ) -> Result<()> {
        if !self.wanted.images {
            return Ok(());
        }
        let going: HashSet<_> = self.found.iter().flat_map(|it| it.holders.clone()).collect();
        let pooled: Vec<_> = resources.config.pools.iter().flat_map(|it| &it.image).collect();
        let is_unused = |(owner, image): &&(Owner, ImageRecord)| {
            let held = image.chains.disk.last().and_then(|newest| self.holdings.get(newest));
            let mut holders = held.iter().flat_map(|held| &held.holders);
            let is_kept = image.info.name == DEFAULT
                || image.info.shared
                || owner.key().is_none() && pooled.contains(&&image.info.name)
                || may_build_on(owner, building)
                || image.info.created_at > Some(self.before);
            !is_kept && !holders.any(|holder| uses_image(holder) && !going.contains(holder))
        };
        let (unused, kept): (Vec<_>, Vec<_>) = all.iter().partition(is_unused);
        let bases = images::bases(self.db)?;
        for (owner, image) in unused {
            let (name, newest) = (&image.info.name, image.chains.disk.last());
            let mut holders = vec![images::holder(owner, name)];
            // Its bases stay while its owner has it under another name.
            if !kept.iter().any(|(its, other)| its == owner && other.chains == image.chains) {
                let own = bases.iter().filter(|(_, layer)| Some(layer) == newest);
                holders.extend(own.map(|(key, _)| key.clone()));
            }
            self.add(Removal::Image(owner.clone(), image.clone().into()), name, owner, holders);
        }
        Ok(())
    }

    /// Those that no create can ask for again.
    fn bases(&mut self, all: &[(Owner, ImageRecord)]) -> Result<()> {
        let mut releases = vec![caisson_assets::FINGERPRINT.to_owned()];
        releases.extend(hosts::list(self.db)?.into_iter().map(|host| host.record.assets));
        let going: HashSet<_> = self.found.iter().flat_map(|it| it.holders.clone()).collect();
        for (key, layer) in images::bases(self.db)? {
            let image = all.iter().find(|(_, image)| image.chains.disk.last() == Some(&layer));
            let is_current = key.split('/').any(|part| releases.iter().any(|it| it == part));
            let (name, owner) = match image {
                _ if going.contains(&key) => continue,
                Some(_) if is_current => continue,
                Some((owner, image)) => (format!("{}, by another release", image.info.name), owner),
                None => ("a deleted image".into(), &Owner::SHARED),
            };
            self.add(Removal::Base(key.clone()), &name, owner, vec![key]);
        }
        Ok(())
    }

    fn build_caches(&mut self, building: &HashSet<Owner>) -> Result<()> {
        let mut by_owner = BTreeMap::<Owner, Vec<String>>::new();
        for (owner, key) in build_cache::unused_since(self.db, None, self.before)? {
            let holder = build_cache::holder(&owner, &key);
            by_owner.entry(owner).or_default().push(holder);
        }
        for (owner, holders) in by_owner.into_iter().filter(|it| !building.contains(&it.0)) {
            let name = counted(holders.len() as u64, "step");
            self.add(Removal::BuildCache(owner.clone()), &name, &owner, holders);
        }
        Ok(())
    }

    fn traces(&mut self) -> Result<()> {
        if self.wanted.traces {
            for (id, owner) in sandboxes::deleted_by(self.db, self.before)? {
                self.add(Removal::Trace(id.clone()), &id, &owner, Vec::new());
            }
        }
        Ok(())
    }
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
