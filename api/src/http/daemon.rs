//! The daemon: one for each data folder, whose sandboxes outlive it.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router, middleware};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use super::auth::{self, Gate};
use super::tls::Tls;
use crate::engine::Engine;
use crate::error::{Code, Error, Result};
use crate::image::{self, Wanted};
use crate::{Accel, Caisson, Config};

/// The connections that are served at once. Further ones wait in the listener's queue.
const MAX_CONNECTIONS: usize = 8192;
/// The pause after a failed `accept`, which usually means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Serves the HTTP API.
#[derive(Debug)]
pub struct Daemon {
    caisson: Caisson,
    listener: TcpListener,
    gate: Gate,
    tls: Option<Arc<Tls>>,
}

impl Daemon {
    /// Claims the address and the data folder, and adopts what an earlier daemon left there.
    pub async fn start(config: Config, listen: SocketAddr) -> Result<Self> {
        let tls = Tls::configured(&config.api, listen)?;
        let listener = TcpListener::bind(listen).await.map_err(|error| {
            let remedy = match error.kind() {
                io::ErrorKind::AddrInUse => {
                    "stop what uses the port, or choose another with --listen"
                }
                _ => "choose another address with --listen",
            };
            Error::new(Code::Unavailable, format!("cannot listen on {listen}: {error}; {remedy}"))
        })?;
        let address = listener.local_addr()?;
        let token = auth::token_from_environment()?;
        let engine = Engine::open(config, Some(address.port())).await?;
        let caisson = Caisson::on(engine.clone());
        let gate = Gate::new(caisson.clone(), token)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        engine.folder.publish(&format!("{scheme}://{address}"))?;
        Ok(Self { caisson, listener, gate, tls })
    }

    /// The address on which it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// The library's handle to the daemon's sandboxes.
    pub fn caisson(&self) -> &Caisson {
        &self.caisson
    }

    /// Serves until `stop` completes, and then suspends every sandbox.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let ready = Arc::new(AtomicBool::new(false));
        let router = self.router(ready.clone());
        let prepare = async {
            self.prepare().await?;
            ready.store(true, Ordering::Relaxed);
            tracing::info!("ready");
            std::future::pending().await
        };
        let mut connections = JoinSet::new();
        let result = tokio::select! {
            () = stop => Ok(()),
            () = accept(&self.listener, self.tls.clone(), router, &mut connections) => Ok(()),
            failed = prepare => failed,
        };
        drop(self.listener);
        tracing::info!("suspending every sandbox");
        self.caisson.close().await;
        result
    }

    /// Shows that a sandbox can be made, and makes the first one quick.
    async fn prepare(&self) -> Result<()> {
        let Caisson { engine, caller, .. } = &self.caisson;
        engine.launcher().await?;
        let base = async {
            let image = engine.image(caller, image::DEFAULT).await?;
            engine.base(&image, Wanted::default().size_for(engine, &image)?).await
        };
        match base.await {
            // Only a daemon that serves can be told to make room.
            Err(error) if matches!(error.code(), Code::DiskFull | Code::LimitReached) => {
                tracing::warn!(%error, "cannot prepare the default image");
            }
            base => drop(base?),
        }
        engine.start_pools();
        Ok(())
    }

    fn router(&self, ready: Arc<AtomicBool>) -> Router {
        let engine = self.caisson.engine.clone();
        let health = async move || health(&engine, ready.load(Ordering::Relaxed));
        let guarded =
            super::api().layer(middleware::from_fn_with_state(self.gate.clone(), auth::admit));
        let guarded = crate::e2b::in_front_of(guarded, &self.caisson, self.gate.clone());
        Router::new()
            .route("/healthz", get(health))
            .route("/openapi.json", get(async || Json(super::spec::document())))
            .fallback_service(guarded)
            .layer(middleware::from_fn_with_state(self.caisson.clone(), super::metrics::count))
    }
}

/// Whether sandboxes can be created. Anyone may ask, so the causes are only in the log.
fn health(engine: &Engine, ready: bool) -> Result<Json<Value>> {
    let unavailable = |why| Err(Error::new(Code::Unavailable, why));
    let accel = match engine.emulated_status() {
        _ if !ready => return unavailable("the daemon is starting"),
        None => Accel::Kvm,
        Some(status) if status.running => Accel::Emulated,
        Some(_) => return unavailable("the emulated host has ended, and another is starting"),
    };
    Ok(Json(json!({ "status": "ok", "accel": accel })))
}

async fn accept(
    listener: &TcpListener,
    tls: Option<Arc<Tls>>,
    router: Router,
    connections: &mut JoinSet<()>,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                let (tls, router) = (tls.clone(), router.clone());
                connections.spawn(async move {
                    match tls {
                        Some(tls) => tls.serve(stream, router).await,
                        None => super::serve(stream, router).await,
                    }
                    drop(place);
                });
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                tokio::time::sleep(ACCEPT_BACKOFF).await;
            }
        }
        while connections.try_join_next().is_some() {}
    }
}
