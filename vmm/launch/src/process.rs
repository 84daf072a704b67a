//! One VMM process, wherever it runs.

use caisson_jail::{Identity, Jailed, ProcessUsage};

use crate::emulated::Remote;

/// A VMM process. Dropping this leaves it running; it is still reaped when it ends.
#[derive(Debug, Clone)]
pub struct Process(Place);

#[derive(Debug, Clone)]
enum Place {
    Here(Jailed),
    Emulated(Remote),
}

impl Process {
    /// Takes over a VMM that an earlier daemon started, if it still runs. This must be called
    /// within a tokio runtime.
    pub fn adopt(identity: &Identity) -> Option<Self> {
        Jailed::adopt(identity).map(Self::from)
    }

    /// What a later daemon needs to adopt it. One on an emulated host ends with this daemon.
    pub fn identity(&self) -> Option<Identity> {
        match &self.0 {
            Place::Here(jailed) => jailed.identity().cloned(),
            Place::Emulated(_) => None,
        }
    }

    /// What it has used, unless it has ended.
    pub async fn usage(&self) -> Option<ProcessUsage> {
        match &self.0 {
            Place::Here(jailed) => jailed.usage(),
            Place::Emulated(remote) => remote.usage().await,
        }
    }

    /// Ends it, and waits until nothing of it is left.
    pub async fn kill(&self) {
        match &self.0 {
            Place::Here(jailed) => jailed.kill(),
            Place::Emulated(remote) => remote.kill(),
        }
        self.wait().await;
    }

    /// Waits until it has ended, and says how, with what it wrote to its standard error.
    pub async fn wait(&self) -> String {
        match &self.0 {
            Place::Here(jailed) => jailed.wait().await.to_string(),
            Place::Emulated(remote) => remote.wait().await,
        }
    }
}

impl From<Jailed> for Process {
    fn from(jailed: Jailed) -> Self {
        Self(Place::Here(jailed))
    }
}

impl From<Remote> for Process {
    fn from(remote: Remote) -> Self {
        Self(Place::Emulated(remote))
    }
}
