//! A caller's handle to a data folder, from which everything else is reached.

use std::collections::HashMap;
use std::sync::Arc;

use caisson_catalog::replies::{self, Receipt};
use caisson_host::{Host, detached};
use caisson_model::{Code, Error, KeyId, Owner, Result};
use caisson_policy::Grants;
use caisson_registries::Finder;
use caisson_sql::Database;
use caisson_telemetry::{Telemetry, current, within};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::caller::Caller;
use crate::config::Config;
use crate::peers::{Change, Peers};
use crate::url_domain::UrlDomain;

/// When the last one is dropped, the host closes.
#[derive(Clone)]
pub struct Caisson {
    pub(crate) shared: Arc<Shared>,
    pub(crate) caller: Arc<Caller>,
    pub(crate) once: Option<Arc<Once>>,
}

pub(crate) struct Shared {
    pub host: Arc<Host>,
    pub config: Config,
    pub grants: Grants,
    pub finder: Finder,
    /// For each key that this process has let in, the signal that ends its open requests.
    pub admitted: Arc<Mutex<HashMap<KeyId, CancellationToken>>>,
    pub peers: Option<Arc<Peers>>,
    /// Only a daemon serves URLs.
    pub url_domain: Option<UrlDomain>,
    pub signing_key: tokio::sync::OnceCell<ring::hmac::Key>,
}

/// A request with an `Idempotency-Key`.
pub(crate) struct Once {
    pub receipt: Receipt,
    /// What an earlier attempt made, before its daemon died.
    pub made: Vec<String>,
}

impl Drop for Shared {
    fn drop(&mut self) {
        let host = self.host.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current()
            && !host.resources.closing.is_cancelled()
        {
            runtime.spawn(async move { host.close().await });
        }
    }
}

impl Caisson {
    pub fn config(&self) -> &Config {
        &self.shared.config
    }

    /// Whose handle this is.
    pub fn owner(&self) -> &Owner {
        &self.caller.owner
    }

    /// Fires when this caller's key is revoked. The operator has none.
    pub fn revoked(&self) -> Option<&CancellationToken> {
        self.caller.revoked.as_ref()
    }

    /// Suspends a daemon's sandboxes, or deletes an embedding program's, and waits for that.
    pub async fn close(self) {
        self.host().close().await;
    }

    /// The metrics, in Prometheus's text format.
    pub async fn metrics(&self) -> Result<String> {
        self.owner().require_operator("reading metrics")?;
        self.host().render_metrics().await
    }

    pub fn telemetry(&self) -> Telemetry {
        self.host().resources.config.telemetry.clone()
    }

    /// Counts an answer of the API.
    pub fn count_answer(&self, status: u16) {
        self.host().resources.metrics.answered(status);
    }

    pub(crate) fn host(&self) -> &Arc<Host> {
        &self.shared.host
    }

    /// Has the other hosts of a fleet act on a change now. One that does not hear finds it soon.
    pub(crate) async fn announce(&self, change: Change) {
        if let Some(peers) = &self.shared.peers {
            peers.announce(change).await;
        }
    }

    pub(crate) fn records(&self) -> &Database {
        self.host().resources.records()
    }

    /// Runs `work` to its end even if the caller goes away. It stays under the call's span.
    pub(crate) fn detach<T, F>(&self, work: impl FnOnce(Self) -> F) -> BoxFuture<'static, Result<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>> + Send + 'static,
    {
        detached(within(current(), Box::pin(work(self.clone()))))
    }

    /// The ids of what this very request has made before.
    pub(crate) fn made_before(&self) -> &[String] {
        self.once.as_ref().map_or(&[], |once| &once.made)
    }

    /// What must be stored together with whatever this request makes.
    pub(crate) fn receipt(&self) -> Option<Receipt> {
        self.once.as_ref().map(|once| once.receipt.clone())
    }

    /// Passes on the outcome of making something. If that was undone, the request may be repeated.
    pub(crate) async fn or_forget<T>(&self, outcome: Result<T>) -> Result<T> {
        // What a fleet's database did not confirm may have been made, and a repeat must find it.
        let is_unsure =
            |error: &Error| self.shared.peers.is_some() && error.code() == Code::Unavailable;
        if let Some(receipt) =
            self.receipt().filter(|_| outcome.as_ref().is_err_and(|it| !is_unsure(it)))
        {
            let _ = self.records().write(move |db| replies::remove(db, &receipt)).await;
        }
        outcome
    }
}

impl std::fmt::Debug for Caisson {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_tuple("Caisson").field(self.host()).finish()
    }
}
