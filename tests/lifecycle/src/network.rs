//! What lies between the hosts of a fleet, and between them and its stores.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response};
use caisson_model::{Code, Error};
use caisson_peers::{SendError, Transport};
use caisson_sql::Moment;
use futures_util::future::BoxFuture;
use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::sleep;
use tower::ServiceExt;

const LATENCY: Duration = Duration::from_millis(1);

/// What is wrong with one host's connections.
#[derive(Debug, Clone, Default)]
pub struct Faults {
    /// It cannot reach the database.
    pub database: bool,
    /// It cannot reach its peers, nor they it.
    pub peers: bool,
    /// How long the bucket takes over each request. With ten seconds, it counts as away.
    pub bucket_delay: Duration,
    /// For each of its next commits, from the lowest bit: it is made, and reported as failed.
    pub unheard_commits: u64,
}

pub(crate) type SharedFaults = watch::Sender<Faults>;

/// The hosts that listen, by their addresses.
pub(crate) type Listeners = Arc<Mutex<HashMap<String, (Router, SharedFaults)>>>;

/// One host's way to the others.
pub(crate) struct Wire {
    pub listeners: Listeners,
    pub faults: SharedFaults,
}

pub(crate) fn outage(faults: &SharedFaults) -> Arc<dyn Fn(Moment) -> bool + Send + Sync> {
    let faults = faults.clone();
    Arc::new(move |moment| {
        let mut strikes = false;
        faults.send_if_modified(|faults| {
            strikes = faults.database;
            if moment == Moment::AfterCommit {
                strikes |= faults.unheard_commits & 1 == 1;
                faults.unheard_commits >>= 1;
            }
            false
        });
        strikes
    })
}

impl Transport for Wire {
    fn send(
        &self,
        address: &str,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, SendError>> {
        let (ours, found) = (self.faults.clone(), self.listeners.lock().get(address).cloned());
        let silent = || Error::new(Code::Unavailable, "the connection failed");
        Box::pin(async move {
            sleep(LATENCY).await;
            let is_up = |faults: &SharedFaults| !faults.borrow().peers;
            let found = found.filter(|(_, theirs)| is_up(&ours) && is_up(theirs));
            let (router, theirs) = found.ok_or_else(|| SendError::NotSent(silent()))?;
            let mut cut = Box::pin(async move {
                tokio::select! { () = until_cut(ours) => {}, () = until_cut(theirs) => {} }
            });
            let served = tokio::spawn(router.oneshot(request));
            let response = tokio::select! {
                response = served => response.unwrap().unwrap(),
                () = &mut cut => return Err(SendError::Broken(silent())),
            };
            let (mut parts, body) = response.into_parts();
            parts.extensions.clear();
            let pieces = stream::unfold(
                (body.into_data_stream(), cut),
                move |(mut body, mut cut)| async move {
                    tokio::select! {
                        piece = body.next() => Some((piece?.map_err(|_| silent()), (body, cut))),
                        () = &mut cut => Some((Err(silent()), (body, cut))),
                    }
                },
            );
            Ok(Response::from_parts(parts, Body::from_stream(pieces)))
        })
    }
}

async fn until_cut(faults: SharedFaults) {
    let _ = faults.subscribe().wait_for(|faults| faults.peers).await;
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("Wire")
    }
}
