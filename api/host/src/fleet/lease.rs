//! This host's lease, and the end of others'.
//!
//! Each renewal raises a counter in the host's row. A host declares another lost once it has seen
//! that counter stand still for a whole lease, while its own renewals all went through. So no two
//! clocks are compared, and after an outage of the database every host has a whole lease to renew in.
//! A host's guests stop a tenth of a lease sooner, counted from before its last renewal was sent.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::hosts::{self, Row};
use caisson_catalog::records::HostRecord;
use caisson_catalog::{holders, locks, objects, pins};
use caisson_model::{Error, HostState, Result, Time};
use caisson_sql::{Pending, Sql};
use tokio::time::{Instant, sleep, sleep_until};

use crate::host::Host;
use crate::membership::Membership;
use crate::resources::Resources;

/// How often a lease is renewed within its length.
const RENEWALS: u32 = 6;
/// The longest pause after a renewal that failed.
const RETRY: Duration = Duration::from_secs(1);

pub(super) fn membership(resources: &Resources) -> Result<&Membership> {
    let alone = || Error::conflict("this host is in no fleet; see docs/fleet.md");
    resources.fleet.as_ref().ok_or_else(alone)
}

/// Gets a lease, and gives the moment at which guests must stop unless it is renewed. If another
/// folder's host has this name, its lease must end first.
pub(super) async fn join(resources: &Resources) -> Result<Instant> {
    let (fleet, name) = (membership(resources)?, &resources.config.name);
    loop {
        let (began, clear) = (Instant::now(), clear_work(fleet, fleet.id.clone()));
        let (id, state, record) = (fleet.id.clone(), fleet.state(), describe(resources, fleet));
        let join = move |db: &Sql| {
            let has_joined = hosts::join(db, &id, state, &record)?;
            has_joined.then(|| clear(db)).transpose()?;
            Ok((has_joined, hosts::list(db)?))
        };
        let (has_joined, rows) = fleet.config.leases.write(join).await?;
        let other = rows.iter().find(|row| hosts::name(&row.id) == name).cloned();
        fleet.set_peers(rows);
        let Some(other) = other.filter(|_| !has_joined) else { return Ok(deadline(fleet, began)) };
        tracing::info!("waiting for the lease of an earlier host named {name} to end");
        let end = Instant::now() + Duration::from_secs(other.record.lease_seconds);
        let mut is_there = true;
        while is_there && Instant::now() < end {
            sleep(RETRY).await;
            let rows = fleet.config.leases.read(hosts::list).await?;
            let now =
                rows.into_iter().find(|row| row.id == other.id && row.state != HostState::Lost);
            if now.as_ref().is_some_and(|now| now.renewals != other.renewals) {
                return Err(Error::conflict(format!(
                    "the host at {} is named {name:?} too; set another fleet.name",
                    other.record.address
                )));
            }
            is_there = now.is_some();
        }
        declare_lost(fleet, other).await?;
    }
}

/// Renews the lease now, and gives every host's row. None if this host has been declared lost.
pub(super) async fn renew(resources: &Resources) -> Result<Option<Vec<Row>>> {
    let fleet = membership(resources)?;
    let (id, state, record) = (fleet.id.clone(), fleet.state(), describe(resources, fleet));
    let renew =
        move |db: &Sql| hosts::renew(db, &id, state, &record)?.then(|| hosts::list(db)).transpose();
    let rows = fleet.config.leases.write(renew).await?;
    rows.clone().into_iter().for_each(|rows| fleet.set_peers(rows));
    Ok(rows)
}

pub(super) async fn keep(host: Arc<Host>) {
    let resources = &host.resources;
    let Ok(fleet) = membership(resources) else { return };
    let (mut watch, mut is_failing) = (Watch::default(), false);
    loop {
        let began = Instant::now();
        let renewed = match renew(resources).await {
            Ok(Some(rows)) => {
                for silent in watch.observe(fleet, rows, began) {
                    drop(declare_lost(fleet, silent));
                }
                Ok(deadline(fleet, began))
            }
            Ok(None) => rejoin(&host, fleet).await,
            Err(error) => Err(error),
        };
        let pause = fleet.lease() / RENEWALS;
        match &renewed {
            Ok(deadline) => resources.machines.extend_lease(*deadline),
            Err(error) => {
                watch = Watch::default();
                if !is_failing {
                    tracing::error!(%error, "cannot renew the lease; guests stop when it ends");
                }
            }
        }
        is_failing = renewed.is_err();
        sleep_until(began + if is_failing { pause.min(RETRY) } else { pause }).await;
    }
}

/// Gives up every sandbox, as other hosts may run them by now, and starts again with none.
async fn rejoin(host: &Host, fleet: &Membership) -> Result<Instant> {
    tracing::error!("this host was declared lost, and has given up its sandboxes");
    fleet.term().cancel();
    host.resources.machines.kill_all().await;
    host.spares.drain(|_| true).await;
    fleet.begin_term();
    join(&host.resources).await
}

/// Takes this host off the list, unless it still holds a sandbox.
pub async fn leave(fleet: &Membership) -> Result<()> {
    let (id, clear) = (fleet.id.clone(), clear_work(fleet, fleet.id.clone()));
    let leave = move |db: &Sql| {
        hosts::list(db)?
            .iter()
            .filter(|it| it.id == id)
            .try_for_each(|it| hosts::remove(db, it))?;
        clear(db)
    };
    fleet.config.leases.write(leave).await
}

/// For each other host, its count of renewals, and since when that has been seen.
#[derive(Default)]
struct Watch {
    seen: HashMap<String, (u64, Instant)>,
    last: Option<Instant>,
}

impl Watch {
    /// Gives the hosts whose lease had ended when the read of `rows` `began`.
    fn observe(&mut self, fleet: &Membership, mut rows: Vec<Row>, began: Instant) -> Vec<Row> {
        let now = Instant::now();
        // The database may have stalled for all.
        if self.last.replace(now).is_none_or(|last| now - last > fleet.lease() / 2) {
            self.seen.clear();
        }
        rows.retain(|row| row.id != fleet.id && row.state != HostState::Lost);
        let since = |row: &Row| {
            let same = self.seen.get(&row.id).filter(|(renewals, _)| *renewals == row.renewals);
            (row.id.clone(), same.copied().unwrap_or((row.renewals, now)))
        };
        self.seen = rows.iter().map(since).collect();
        let lease = |row: &Row| Duration::from_secs(row.record.lease_seconds);
        rows.retain(|row| self.seen[&row.id].1 + lease(row) <= began);
        rows
    }
}

fn declare_lost(fleet: &Membership, seen: Row) -> Pending<()> {
    let clear = clear_work(fleet, seen.id.clone());
    fleet.config.catalog.records.write(move |db| {
        if hosts::mark_lost(db, &seen)? {
            let sandboxes = holders::release_lost(db, &seen.id)?;
            clear(db)?;
            tracing::warn!(host = hosts::name(&seen.id), sandboxes, "a host's lease has ended");
        }
        Ok(())
    })
}

/// What gives up the pins, locks and uploads that a host had only for its work under way.
fn clear_work(fleet: &Membership, host: String) -> impl FnOnce(&Sql) -> Result<()> + Send + use<> {
    let grace = fleet.objects.grace();
    move |db| {
        pins::clear_all(db, &pins::prefix(&host))?;
        locks::release_all(db, &host)?;
        objects::abandon(db, &host, Time::now().plus(grace))
    }
}

fn deadline(fleet: &Membership, began: Instant) -> Instant {
    began + fleet.lease() * 9 / 10
}

fn describe(resources: &Resources, fleet: &Membership) -> HostRecord {
    HostRecord {
        address: fleet.config.address.clone(),
        api_port: fleet.config.api_port,
        version: env!("CARGO_PKG_VERSION").into(),
        assets: caisson_assets::FINGERPRINT.into(),
        lease_seconds: fleet.config.lease_seconds,
        free_memory_mib: resources.room().free_mib,
        renewed_at: Time::now(),
    }
}
