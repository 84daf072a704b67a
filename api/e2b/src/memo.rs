//! What is remembered of a sandbox between calls. A daemon's restart may lose it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

use caisson_model::{Error, SandboxId, Time};
use caisson_service::{GuestUsage, Sandbox};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Default)]
pub struct Memos(Arc<Mutex<HashMap<SandboxId, Arc<Memo>>>>);

#[derive(Default)]
pub struct Memo {
    pub default_user: OnceLock<String>,
    /// How each command that runs was started, by its id.
    pub launches: Mutex<HashMap<String, Launch>>,
    pub watchers: Mutex<HashMap<String, Watcher>>,
    pub samples: Mutex<VecDeque<Sample>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub cmd: String,
    pub args: Vec<String>,
    pub envs: BTreeMap<String, String>,
    pub cwd: Option<String>,
}

pub struct Watcher {
    pub waiting: Arc<Mutex<Waiting>>,
    pub _gatherer: AbortOnDropHandle<()>,
}

#[derive(Default)]
pub struct Waiting {
    pub events: Vec<Value>,
    pub bytes: usize,
    /// Why no more will come.
    pub end: Option<Error>,
}

pub struct Sample {
    pub time: Time,
    pub usage: GuestUsage,
    pub load_percent: f64,
}

impl Memos {
    /// It is forgotten when the sandbox has gone.
    pub fn of(&self, sandbox: &Sandbox) -> Arc<Memo> {
        let new = || {
            let (memos, id, gone) = (self.clone(), sandbox.id().clone(), sandbox.gone());
            tokio::spawn(async move {
                gone.await;
                memos.0.lock().remove(&id);
            });
            Arc::default()
        };
        self.0.lock().entry(sandbox.id().clone()).or_insert_with(new).clone()
    }
}
