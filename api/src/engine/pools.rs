//! Warm pools: restored machines with no policy, each of which becomes at most one sandbox.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{Engine, Hold};
use crate::caller::Caller;
use crate::config::Pool;
use crate::error::{Code, Result};
use crate::id;
use crate::image::{self, Wanted};
use crate::machine::Machine;
use crate::store::records::Stack;

/// How often a full pool is looked at, and how long a failing one is left alone.
const RECHECK: Duration = Duration::from_secs(10);
/// Lets the sandbox that was just claimed run its first command before the refill competes.
const REFILL_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub(crate) struct Pools {
    spares: Mutex<Vec<Spare>>,
    claimed: Notify,
}

/// A machine whose guest is already set up as the sandbox `id`.
#[derive(Debug)]
pub(crate) struct Spare {
    pub id: String,
    pub machine: Arc<Machine>,
    _hold: Hold,
}

impl Spare {
    fn is_of(&self, base: &Stack) -> bool {
        self.machine.running.mapped == *base && !self.machine.link.is_closed()
    }
}

impl Pools {
    /// The oldest spare that was restored from `base`.
    pub fn claim(&self, base: &Stack) -> Option<Spare> {
        let mut spares = self.spares.lock();
        let index = spares.iter().position(|spare| spare.is_of(base))?;
        self.claimed.notify_waiters();
        Some(spares.remove(index))
    }

    /// How many spares there are.
    pub fn ready(&self) -> usize {
        self.spares.lock().len()
    }

    /// Ends the spares whose stack is `unwanted`, and those that have died.
    pub async fn drain(&self, unwanted: impl Fn(&Stack) -> bool) {
        let ended: Vec<_> = (self.spares.lock())
            .extract_if(.., |Spare { machine, .. }| {
                machine.link.is_closed() || unwanted(&machine.running.mapped)
            })
            .collect();
        join_all(ended.iter().map(|spare| spare.machine.kill())).await;
    }
}

impl Engine {
    /// Keeps each configured pool full, in the background.
    pub fn start_pools(self: &Arc<Self>) {
        for pool in self.config.pools.clone() {
            let engine = self.clone();
            tokio::spawn(async move {
                while !engine.closing.is_cancelled() {
                    let claimed = engine.pools.claimed.notified();
                    match engine.refill(&pool).await {
                        Ok(true) => continue,
                        Err(error) if error.code() != Code::Unavailable => {
                            tracing::warn!(%error, image = pool.image, "cannot fill a pool");
                        }
                        _ => {}
                    }
                    let _ = tokio::time::timeout(RECHECK, claimed).await;
                    tokio::time::sleep(REFILL_DELAY).await;
                }
            });
        }
    }

    /// Adds one spare to the pool. False if it was full.
    async fn refill(self: &Arc<Self>, pool: &Pool) -> Result<bool> {
        let Pool { vcpus, memory_mib, disk_mib, .. } = *pool;
        let name = pool.image.as_deref().unwrap_or(image::DEFAULT);
        let image = self.image(&Caller::operator(), name).await?;
        let size = Wanted { vcpus, memory_mib, disk_mib }.size_for(self, &image)?;
        let base = self.base(&image, size).await?;
        self.pools.drain(|_| false).await;
        if self.pools.spares.lock().iter().filter(|spare| spare.is_of(&base)).count() >= pool.size {
            return Ok(false);
        }
        let _open = self.enter()?;
        let machine = self.restore_base(&image, size, &base).await?;
        let prepared = async {
            let (id, _hold) = (id::new("sbx")?, self.layers.hold(&machine.running.mapped)?);
            machine.setup(&id, self.authority.pem(), Vec::new()).await?;
            machine.rehearse().await?;
            self.pools.spares.lock().push(Spare { id, machine: machine.clone(), _hold });
            Ok(true)
        }
        .await;
        if prepared.is_err() {
            machine.kill().await;
        }
        prepared
    }
}
