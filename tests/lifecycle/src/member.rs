//! One host of a fleet.

use std::cell::RefCell;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use caisson_service::{Caisson, Config};
use object_store::memory::InMemory;
use object_store::throttle::ThrottledStore;

use crate::api::Api;
use crate::network::{Faults, SharedFaults};
use crate::stand_in::StandIn;

/// A computer with its data folder, on which one daemon runs after another.
pub struct Member {
    /// Its name in the fleet.
    pub name: String,
    /// Its VMMs, which outlive a daemon.
    pub machines: Arc<StandIn>,
    /// Its data folder.
    pub folder: PathBuf,
    pub(crate) address: String,
    pub(crate) config: Config,
    pub(crate) faults: SharedFaults,
    pub(crate) bucket: Arc<ThrottledStore<Arc<InMemory>>>,
    pub(crate) daemon: RefCell<Option<(Caisson, Api)>>,
}

impl Member {
    /// The operator's client of its daemon.
    pub fn api(&self) -> Api {
        self.daemon.borrow().as_ref().unwrap().1.clone()
    }

    /// The operator's handle to its daemon.
    pub fn caisson(&self) -> Caisson {
        self.daemon.borrow().as_ref().unwrap().0.clone()
    }

    /// Breaks or mends its connections.
    pub fn set(&self, change: impl FnOnce(&mut Faults)) {
        self.faults.send_modify(change);
        let delay = self.faults.borrow().bucket_delay;
        self.bucket.config_mut(|config| {
            (config.wait_put_per_call, config.wait_get_per_call) = (delay, delay);
            // This is for each object of a batch, and a batch keeps it to its end.
            config.wait_delete_per_call = delay / 16;
        });
    }

    /// Cuts all its connections, which to the others is the same as its death. Its VMMs run on.
    pub fn isolate(&self) {
        let bucket_delay = Duration::from_secs(15);
        self.set(|faults| {
            *faults = Faults { database: true, peers: true, bucket_delay, ..*faults }
        });
    }

    /// Isolates it for good, and breaks its clients' calls off.
    pub fn kill(&self) {
        self.isolate();
        self.api().exited.cancel();
    }

    /// Mends all its connections.
    pub fn mend(&self) {
        self.set(|faults| *faults = Faults::default());
    }

    /// The names of the layers in its cache.
    pub fn layers(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.folder.join("layers")).unwrap();
        entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
    }
}
