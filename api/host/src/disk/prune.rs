//! Removes what the plan has found. Each thing goes in one transaction, by the steps that delete it
//! by hand, so a prune that is broken off has only done less.

use std::collections::HashMap;
use std::time::Duration;

use caisson_catalog::holdings::{self, holders_of};
use caisson_catalog::records::ImageRecord;
use caisson_catalog::{build_cache, builds, images, segments, snapshots};
use caisson_folder::Content;
use caisson_model::{Code, Owner, Prune, Pruned, PrunedItem, PrunedKind, Result, Time};
use caisson_sql::Sql;
use tokio::task::spawn_blocking;

use super::plan::{Candidate, Removal, counted, cutoff, freed, may_build_on, plan, uses_image};
use crate::host::Host;
use crate::images::prune_downloads;

/// The most things that one call removes.
const MAX_ITEMS: usize = 10_000;

impl Host {
    /// Prunes what the catalog records, which in a fleet is every host's. Run this to its end.
    pub async fn prune_records(&self, wanted: &Prune) -> Result<Pruned> {
        let (resources, asked) = (self.resources.clone(), wanted.clone());
        let find = move |db: &Sql| {
            let holdings = holdings::read(db)?;
            Ok((plan(&resources, db, &holdings, &asked)?, holdings, segments::bytes(db)?))
        };
        let (mut found, holdings, journals) = self.resources.records().read(find).await?;
        let truncated = found.len() > MAX_ITEMS;
        found.truncate(MAX_ITEMS);
        // A fleet's host has only copies, so there it is the bucket that counts.
        let sizes: HashMap<String, u64> = if self.resources.fleet.is_some() {
            let layers = holdings.iter().map(|(id, held)| (id.to_string(), held.bytes));
            layers.chain(journals.into_iter().map(|(id, bytes)| (id.into(), bytes))).collect()
        } else {
            let size = |(content, measured): (_, caisson_folder::Measured)| match content {
                Content::Layer(id) => Some((id.into(), measured.bytes)),
                Content::Output(id) => Some((id.into(), measured.bytes)),
                _ => None,
            };
            self.resources.inventory().await?.into_iter().filter_map(size).collect()
        };

        let (mut removed, before) = (Vec::<Candidate>::new(), cutoff(wanted));
        for candidate in found {
            if wanted.dry_run || self.remove(candidate.removal.clone(), before).await? {
                removed.push(candidate);
            }
        }
        if !wanted.dry_run {
            self.resources.layers.collect().await;
        }

        let size = |id: &str| sizes.get(id).copied().unwrap_or(0);
        let layers = freed(&removed, &holdings);
        let mut items: Vec<_> = removed.into_iter().map(|candidate| candidate.item).collect();
        items.iter_mut().for_each(|item| item.bytes = size(&item.id));
        layers.into_iter().for_each(|(layer, place)| items[place].bytes += size(layer));
        Ok(Pruned { dry_run: wanted.dry_run, items, truncated, ..Pruned::default() })
    }

    /// Prunes this host's downloads, if it has any to spare.
    pub async fn prune_downloads(&self, wanted: &Prune) -> Result<Option<PrunedItem>> {
        let (resources, host) = (self.resources.clone(), &self.resources.config.name);
        let id = format!("downloads/{host}");
        if wanted.only.as_ref().is_some_and(|only| !only.contains(&id)) {
            return Ok(None);
        }
        let age = Duration::from_secs(wanted.older_than_seconds.unwrap_or(0));
        let dry_run = wanted.dry_run;
        let gone = spawn_blocking(move || prune_downloads(&resources, age, dry_run)).await??;
        let name = format!("{} on {host}", counted(gone.files, "file"));
        let item =
            PrunedItem { id, kind: PrunedKind::Downloads, name, key: None, bytes: gone.bytes };
        Ok((gone.files > 0).then_some(item))
    }

    /// False if it has come into use, or has gone already.
    async fn remove(&self, removal: Removal, before: Time) -> Result<bool> {
        let (resources, records) = (&self.resources, self.resources.records());
        let is_removed = match removal {
            Removal::BuildCache(owner) => {
                records.write(move |db| remove_build_cache(db, &owner, before)).await?
            }
            Removal::Base(key) => {
                records.write(move |db| images::remove_base(db, &key)).await.map(|()| true)?
            }
            Removal::Image(owner, image) => {
                records.write(move |db| remove_image(db, &owner, &image)).await?
            }
            Removal::Snapshot(id) => {
                match records.write(move |db| snapshots::remove_if_unused(db, &id)).await? {
                    Some(variables) => resources.catalog.wipe_after(None, &variables).await?,
                    None => return Ok(false),
                }
                true
            }
            Removal::Trace(id) => match self.purge(id).await {
                // Its host has not yet let go of it.
                Err(error) if matches!(error.code(), Code::NotFound | Code::Unavailable) => false,
                purged => purged.map(|()| true)?,
            },
        };
        resources.layers.note_garbage();
        Ok(is_removed)
    }
}

fn remove_build_cache(db: &Sql, owner: &Owner, before: Time) -> Result<bool> {
    build_cache::lock(db, owner)?;
    if builds::owners_of_running(db)?.contains(owner) {
        return Ok(false);
    }
    let unused = build_cache::unused_since(db, Some(owner), before)?;
    unused.iter().try_for_each(|(_, key)| build_cache::remove(db, owner, key).map(drop))?;
    Ok(!unused.is_empty())
}

fn remove_image(db: &Sql, owner: &Owner, image: &ImageRecord) -> Result<bool> {
    images::lock(db)?;
    let holders = image.chains.disk.last().map(|newest| holders_of(db, newest)).transpose()?;
    let is_unused = images::get(db, owner, &image.info.name)?.as_ref() == Some(image)
        && !holders.iter().flatten().any(|holder| uses_image(holder))
        && !may_build_on(owner, &builds::owners_of_running(db)?);
    Ok(is_unused && images::remove(db, owner, &image.info.name)?.is_some())
}
