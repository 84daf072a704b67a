//! Named locks, for work that must be done once: in this process, and in the whole of a fleet.

use std::sync::Arc;
use std::time::Duration;

use caisson_catalog::locks;
use caisson_model::Result;
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;

use crate::resources::{Resources, detached};

/// How often another host's lock is tried, and a release that failed.
const RETRY: Duration = Duration::from_millis(200);

/// It ends on drop.
pub struct Lock {
    resources: Arc<Resources>,
    name: String,
    local: Option<OwnedMutexGuard<()>>,
}

impl Resources {
    pub async fn lock(self: &Arc<Self>, name: String) -> Result<Lock> {
        let local = Some(self.locks.lock(name.clone()).await);
        let mut lock = Lock { resources: self.clone(), name, local };
        let Some(fleet) = &self.fleet else { return Ok(lock) };
        loop {
            let (name, host) = (lock.name.clone(), fleet.id.clone());
            let taken = self.records().write(move |db| locks::try_take(db, &name, &host));
            // If the caller goes away, the release still comes after this.
            let is_taken;
            (is_taken, lock) = detached(async { Ok((taken.await?, lock)) }).await?;
            if is_taken {
                return Ok(lock);
            }
            sleep(RETRY).await;
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        let (Some(fleet), Ok(runtime)) =
            (&self.resources.fleet, tokio::runtime::Handle::try_current())
        else {
            return;
        };
        let (name, host, local) = (self.name.clone(), fleet.id.clone(), self.local.take());
        let release = move |db: &caisson_sql::Sql| locks::release(db, &name, &host);
        let (records, closing) = (self.resources.records().clone(), self.resources.closing.clone());
        runtime.spawn(closing.run_until_cancelled_owned(async move {
            while records.write(release.clone()).await.is_err() {
                sleep(RETRY).await;
            }
            drop(local);
        }));
    }
}
