//! Takes sandboxes for this host, and hands them over.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use caisson_catalog::holders::{self, Location};
use caisson_catalog::keys;
use caisson_catalog::sandboxes::{self, Holder};
use caisson_egress::Fleet;
use caisson_journal::lose_all;
use caisson_model::{Code, Error, Event, EventKind, Result, SandboxId};
use caisson_sql::Sql;

use super::lease::{self, membership};
use crate::host::Host;
use crate::recover::{Found, reopen};
use crate::resources::detached;
use crate::sandbox::{LiveSandbox, let_go};

impl Host {
    /// The task of a sandbox that this host holds, or now takes because none does. None if it is
    /// deleted. It fails as moved if another host has it.
    pub async fn take(self: &Arc<Self>, id: &SandboxId) -> Result<Option<Arc<LiveSandbox>>> {
        let (host, id) = (self.clone(), id.clone());
        detached(async move {
            let _loading = host.sandboxes.loading.lock(id.to_string()).await;
            match host.sandboxes.get(&id) {
                Some(leaving) if leaving.has_moved() => leaving.gone().await,
                Some(live) => return Ok(Some(live)),
                None => {}
            }
            if host.resources.closing.is_cancelled() {
                return Err(Error::moved());
            }
            host.claim(&id).await
        })
        .await
    }

    async fn claim(&self, id: &SandboxId) -> Result<Option<Arc<LiveSandbox>>> {
        let (resources, fleet) = (&self.resources, membership(&self.resources)?);
        let (term, wanted, host) = (fleet.term(), id.clone(), fleet.id.clone());
        let claim = move |db: &Sql| {
            let location = holders::claim(db, &wanted, &host)?;
            let row = sandboxes::row(db, &wanted)?;
            let row = row.ok_or_else(|| Error::not_found("sandbox", &wanted))?;
            let is_revoked = match row.owner.key() {
                Some(key) => keys::find(db, &key)?.is_none(),
                None => false,
            };
            Ok((location, row, is_revoked))
        };
        let (Location { holder, is_deleted, lost_host }, row, is_revoked) =
            resources.records().write(claim).await?;
        let gap = lost_host.as_deref().map(gap);
        let holder = match holder {
            Some(holder) if holder.runtime == fleet.id => holder,
            Some(_) => return Err(Error::moved()),
            None => return fleet.archive.load_ended(id, gap).await.map(|()| None),
        };
        fleet.archive.load(id, holder.epoch, gap).await?;
        if is_deleted {
            // This host can serve its journal even while that cannot be uploaded.
            if let Err(error) = self.finish_delete(id, &holder).await {
                tracing::debug!(sandbox = %id, %error, "cannot upload a journal yet");
            }
            return Ok(None);
        }
        let is_unwanted = self.sandboxes.unconfirmed.lock().get(id) == Some(&false);
        if is_unwanted {
            let (unwanted, fenced) = (id.clone(), holder.clone());
            let delete = move |db: &Sql| {
                sandboxes::fence(db, &unwanted, &fenced)?;
                sandboxes::mark_deleted(db, &unwanted)
            };
            resources.records().write(delete).await?;
            return Ok(None);
        }
        let sandbox = reopen(self, Found { row, holder, term, lost_host, is_revoked }).await?;
        self.sandboxes.unconfirmed.lock().remove(id);
        Ok(Some(sandbox))
    }

    async fn finish_delete(&self, id: &SandboxId, holder: &Holder) -> Result<()> {
        let (fleet, deleted) = (membership(&self.resources)?, id.clone());
        fleet.journals.write(move |db| lose_all(db, &deleted, "the sandbox was deleted")).await?;
        let_go(fleet, (id, &self.resources.journal(id)), holder, None).await
    }

    /// The sandboxes whose rows name this host.
    pub async fn held(&self) -> Result<Vec<SandboxId>> {
        let host = membership(&self.resources)?.id.clone();
        self.resources.records().read(move |db| holders::held_by(db, &host)).await
    }

    /// Stops or starts taking work. A drain returns once no sandbox is still being started.
    pub async fn set_draining(&self, is_draining: bool) -> Result<()> {
        let (resources, fleet) = (&self.resources, membership(&self.resources)?);
        let was_draining = fleet.is_draining.swap(is_draining, Relaxed);
        if let Err(error) = lease::renew(resources).await {
            fleet.is_draining.store(was_draining, Relaxed);
            return Err(error);
        }
        if is_draining {
            drop(resources.shutdown_gate.write().await);
            self.spares.drain(|_| true).await;
        }
        Ok(())
    }

    /// Suspends and releases a sandbox, and says whether another host must wake it. The sandbox may
    /// still be here afterwards, if a call came between.
    pub async fn hand_over(self: &Arc<Self>, id: &SandboxId) -> Result<bool> {
        let hand_over = async {
            let Some(sandbox) = self.take(id).await? else { return Ok(false) };
            sandbox.hand_over().await?;
            Ok::<_, Error>(sandbox.has_moved() && sandbox.record()?.must_wake)
        };
        match hand_over.await {
            Err(error) if error.is_moved() || error.code() == Code::NotFound => Ok(false),
            outcome => outcome.map_err(|error| error.during(format_args!("cannot move {id}"))),
        }
    }

    /// Keeps guests from the fleet's hosts and stores, as they are now known.
    pub async fn forbid_fleet(&self) {
        let Some(fleet) = &self.resources.fleet else { return };
        let mut peers = Vec::new();
        for peer in fleet.peers() {
            let record = peer.row.record;
            if let Some((name, Ok(port))) =
                record.address.rsplit_once(':').map(|(a, b)| (a, b.parse()))
            {
                let name = name.trim_matches(['[', ']']);
                peers.extend([(name.to_owned(), port), (name.to_owned(), record.api_port)]);
            }
        }
        let (database, bucket) = (fleet.config.leases.addresses(), fleet.config.bucket.address());
        self.resources.config.dialer.forbid_fleet(Fleet { peers, database, bucket }).await;
    }
}

fn gap(host: &str) -> Event {
    let detail = format!(
        "host {host} was lost, and with it any commands, output and events of its last few seconds"
    );
    Event::note(EventKind::Lifecycle, "trace_gap", Some(detail))
}
