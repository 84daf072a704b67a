//! This host's place in a fleet, and what it knows of the others.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_blobs::Remote;
use caisson_bucket::{Bucket, Objects};
use caisson_catalog::{Catalog, hosts};
use caisson_folder::Folder;
use caisson_journal::Archive;
use caisson_model::{Error, HostState, Result};
use caisson_sql::Database;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct FleetConfig {
    /// Where peers reach this host.
    pub address: String,
    pub api_port: u16,
    pub lease_seconds: u64,
    pub cache_mib: Option<u64>,
    pub catalog: Catalog,
    /// The catalog again, over a connection on which no other work can hold up a renewal.
    pub leases: Database,
    pub bucket: Bucket,
}

pub struct Membership {
    pub id: String,
    pub config: FleetConfig,
    pub archive: Arc<Archive>,
    pub(crate) objects: Arc<Objects>,
    /// `journal.db`.
    pub(crate) journals: Database,
    pub(crate) is_draining: AtomicBool,
    /// Fires when this host learns that it was declared lost. It then gets a new one.
    term: Mutex<CancellationToken>,
    peers: Mutex<Vec<Peer>>,
}

/// A host of the fleet, which may be this one, as it was last read.
#[derive(Debug, Clone)]
pub struct Peer {
    pub row: hosts::Row,
    /// Fires once it is known to be lost.
    pub lost: CancellationToken,
}

impl Membership {
    /// This blocks.
    pub(crate) fn open(folder: &Arc<Folder>, name: &str, config: FleetConfig) -> Result<Self> {
        if folder.root().join("caisson.db").exists() {
            return Err(Error::conflict(format!(
                "{} holds a single host's records; move them into the fleet with `caisson fleet \
                 join`, or choose another --data-dir",
                folder.root().display()
            )));
        }
        let (journals, folder_id) = Archive::open_database(folder)?;
        let (id, catalog) = (hosts::id(name, &folder_id), &config.catalog);
        let grace = 2 * Duration::from_secs(config.lease_seconds);
        let objects = Objects::new(config.bucket.clone(), catalog.clone(), id.clone(), grace);
        let archive = Archive::new(
            folder.clone(),
            journals.clone(),
            catalog.records.clone(),
            objects.clone(),
        );
        let (is_draining, term, peers) = Default::default();
        Ok(Self { id, config, archive, objects, journals, is_draining, term, peers })
    }

    pub(crate) fn remote_layers(&self, folder: &Folder) -> Remote {
        let configured = self.config.cache_mib.map(|mib| mib.saturating_mul(1 << 20));
        Remote::new(self.objects.clone(), configured.unwrap_or(folder.space().disk_bytes() / 2))
    }

    pub fn lease(&self) -> Duration {
        Duration::from_secs(self.config.lease_seconds)
    }

    pub fn state(&self) -> HostState {
        if self.is_draining.load(Relaxed) { HostState::Draining } else { HostState::Ready }
    }

    /// Take this before the transaction that gives this host a sandbox.
    pub(crate) fn term(&self) -> CancellationToken {
        self.term.lock().clone()
    }

    pub(crate) fn begin_term(&self) {
        *self.term.lock() = CancellationToken::new();
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.peers.lock().clone()
    }

    pub async fn read_peers(&self) -> Result<Vec<Peer>> {
        self.set_peers(self.config.catalog.records.read(hosts::list).await?);
        Ok(self.peers())
    }

    pub(crate) fn set_peers(&self, rows: Vec<hosts::Row>) {
        let mut peers = self.peers.lock();
        let update = |row: hosts::Row| {
            let known = peers.iter().find(|it| it.row.id == row.id && !it.lost.is_cancelled());
            let lost = known.map(|known| known.lost.clone()).unwrap_or_default();
            if row.state == HostState::Lost {
                lost.cancel();
            }
            Peer { row, lost }
        };
        let now: Vec<_> = rows.into_iter().map(update).collect();
        // A host whose name another has taken is lost, though its row never says so here.
        let is_replaced =
            |old: &&Peer| now.iter().any(|it| it.name() == old.name() && it.row.id != old.row.id);
        peers.iter().filter(is_replaced).for_each(|old| old.lost.cancel());
        *peers = now;
    }

    /// Whether this host does the work that one host is enough for. Two that both think so do no harm.
    pub(crate) fn is_first(&self) -> bool {
        let peers = self.peers.lock();
        peers
            .iter()
            .find(|it| it.row.state != HostState::Lost)
            .is_some_and(|it| it.row.id == self.id)
    }
}

impl Peer {
    pub fn name(&self) -> &str {
        hosts::name(&self.row.id)
    }
}
