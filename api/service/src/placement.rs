//! Chooses the host for a sandbox: the best of three that fit, by their free memory and by the layers
//! that they hold. Each is asked, so a host that has just died or filled up is passed over.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use caisson_catalog::records::SandboxRecord;
use caisson_host::{Peer, Room};
use caisson_model::{HostState, LayerId, Result, random};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use crate::peers::{Call, Peers};

const CHOICES: usize = 3;
const OFFER_TIMEOUT: Duration = Duration::from_secs(1);
/// In MiB of free memory: what each MiB of layers that need not be fetched is worth, and what it is
/// worth that none must be.
const PER_CACHED_MIB: u64 = 4;
const ALL_CACHED: u64 = 512;

/// What a sandbox asks of a host.
#[derive(Default)]
pub struct Need {
    pub memory_mib: u64,
    pub layers: Vec<LayerId>,
    /// The processor of its saved memory.
    pub processor: Option<String>,
    /// The name of a host that is likely to have its layers.
    pub last_host: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    pub room: Room,
    cached_mib: u64,
    has_all_layers: bool,
    processor: Option<String>,
}

impl Need {
    pub fn of(record: &SandboxRecord) -> Self {
        Self {
            memory_mib: record.info.size.memory_mib.into(),
            layers: record.head.layers().cloned().collect(),
            processor: record.processor.clone().filter(|_| !record.head.memory.is_empty()),
            last_host: record.host.clone(),
        }
    }
}

impl Offer {
    /// The greater is the better. One that does not fit can still say why, or serve a call that
    /// needs no machine.
    fn rank(&self, need: &Need) -> (bool, bool, u64) {
        let processors = need.processor.as_ref().zip(self.processor.as_ref());
        let can_restore = processors.is_none_or(|(saved, here)| has_features(here, saved));
        let layers = PER_CACHED_MIB * self.cached_mib + ALL_CACHED * u64::from(self.has_all_layers);
        // Guests take their memory only as they write, so the sizes that are admitted count too.
        let memory = self.room.free_mib + self.room.admits_mib / 4;
        (can_restore, self.room.admits_mib >= need.memory_mib.max(1), memory + layers)
    }
}

/// Each is the vendor, the signature and then the features.
fn has_features(here: &str, saved: &str) -> bool {
    let words = |text| str::split(text, ' ').enumerate().filter(|(at, _)| *at != 1).map(|it| it.1);
    words(saved).collect::<HashSet<_>>().is_subset(&words(here).collect())
}

impl Peers {
    /// What this host can give, if it takes work.
    pub fn offer(&self, layers: &[LayerId]) -> Option<Offer> {
        let resources = &self.host.resources;
        let takes_work = self.is_prepared.load(Relaxed)
            && self.membership().ok()?.state() == HostState::Ready
            && resources.machines.has_lease();
        let sizes: Vec<_> =
            layers.iter().filter_map(|id| resources.layers.cached_size(id)).collect();
        takes_work.then(|| Offer {
            room: resources.room(),
            cached_mib: sizes.iter().sum::<u64>() >> 20,
            has_all_layers: sizes.len() == layers.len(),
            processor: resources.boot_processor(),
        })
    }

    pub async fn ask(self: &Arc<Self>, peer: &Peer, layers: &[LayerId]) -> Option<Offer> {
        if self.is_self(peer) {
            return self.offer(layers);
        }
        let (remote, call) = (self.remote(peer.clone()), Call::Offer { layers: layers.into() });
        timeout(OFFER_TIMEOUT, remote.call(call)).await.ok()?.ok()?
    }

    /// The hosts that take work, as far as is known.
    pub fn ready(&self) -> Result<Vec<Peer>> {
        let mut hosts = self.membership()?.peers();
        hosts.retain(|peer| peer.row.state == HostState::Ready);
        Ok(hosts)
    }

    /// None if no host takes work.
    pub async fn place(self: &Arc<Self>, need: &Need) -> Result<Option<Peer>> {
        let (mut hosts, mut best) = (self.ready()?, None);
        hosts.sort_by_cached_key(|peer| {
            let is_full = peer.row.record.free_memory_mib == 0;
            (need.last_host.as_deref() != Some(peer.name()), is_full, random::<4>().ok())
        });
        for some in hosts.chunks(CHOICES) {
            let offers = join_all(some.iter().map(|peer| self.ask(peer, &need.layers))).await;
            let ranked =
                some.iter().zip(offers).filter_map(|(peer, it)| Some((it?.rank(need), peer)));
            best = best.into_iter().chain(ranked).max_by_key(|(rank, _)| *rank);
            if matches!(best, Some(((true, true, _), _))) {
                break;
            }
        }
        Ok(best.map(|(_, peer)| peer.clone()))
    }

    /// How many machines of this size the other hosts would admit, up to `wanted`.
    pub async fn room_elsewhere(self: &Arc<Self>, memory_mib: u64, wanted: u64) -> Result<u64> {
        let (mut hosts, mut count) = (self.ready()?, 0);
        hosts.retain(|peer| !self.is_self(peer));
        for some in hosts.chunks(CHOICES) {
            if count >= wanted {
                break;
            }
            let offers = join_all(some.iter().map(|peer| self.ask(peer, &[]))).await;
            let fits = offers.iter().flatten().map(|it| it.room.admits_mib / memory_mib.max(1));
            count += fits.sum::<u64>();
        }
        Ok(count.min(wanted))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn offer(admits_mib: u64, cached_mib: u64, processor: &str) -> Offer {
        let room = Room { free_mib: admits_mib / 4, admits_mib, used_ratio: 0.0 };
        Offer { room, cached_mib, has_all_layers: false, processor: Some(processor.into()) }
    }

    #[test]
    fn the_processor_counts_first_then_the_fit_then_memory_and_layers() {
        let need =
            Need { memory_mib: 512, processor: Some("amd 1 sse avx".into()), ..Need::default() };
        let from_worst = [
            offer(90_000, 0, "intel 1 sse avx"),
            offer(91_000, 0, "amd 1 sse"),
            offer(511, 9000, "amd 1 sse avx"),
            offer(512, 0, "amd 2 avx sse avx2"),
            offer(4096, 0, "amd 1 sse avx"),
            offer(2048, 1000, "amd 1 sse avx"),
        ];
        assert!(from_worst.map(|offer| offer.rank(&need)).is_sorted_by(|a, b| a < b));
    }
}
