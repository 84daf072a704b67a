//! The daemon: one for each data folder, whose sandboxes outlive it.
//!
//! It listens, and puts the fronts behind one address. Only `/healthz`, `/openapi.json`, the console's
//! files and sandboxes' URLs answer a caller who has no token. In a fleet it listens on a second address, which serves only its peers.

#![forbid(unsafe_code)]

mod peers;
mod tls;
mod under_way;

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::routing::get;
use axum::{Json, Router, middleware};
use caisson_http::problem::Answer;
use caisson_http::{auth, metrics, sites, spans};
use caisson_model::{Code, Error, Result};
use caisson_service::{Authenticator, Caisson, Config, token_from_environment};
use futures_util::future::OptionFuture;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::tls::Tls;
use crate::under_way::UnderWay;

/// The connections that are served at once. Further ones wait in the listener's queue.
const MAX_CONNECTIONS: usize = 8192;
/// The pause after a failed `accept`, which usually means that descriptors have run out.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// Serves the HTTP API.
#[derive(Debug)]
pub struct Daemon {
    caisson: Caisson,
    listener: TcpListener,
    authenticator: Authenticator,
    tls: Option<Arc<Tls>>,
    /// Where the other hosts of a fleet reach it.
    peers: Option<TcpListener>,
}

impl Daemon {
    /// Claims the address and the data folder, and adopts what an earlier daemon left there.
    pub async fn start(mut config: Config, listen: SocketAddr) -> Result<Self> {
        let tls = Tls::configured(&config.api, listen)?;
        let listener = bind(listen).await?;
        let address = listener.local_addr()?;
        let token = token_from_environment()?;
        let mut peers = None;
        if let Some(fleet) = &mut config.fleet {
            if token.is_none() {
                return Err(Error::invalid(
                    "each host of a fleet needs the same CAISSON_TOKEN; make one with `openssl \
                     rand -hex 32`",
                ));
            }
            peers = Some(peers::listen(fleet).await?);
        }
        let caisson = Caisson::open_daemon(config, address.port()).await?;
        let authenticator = Authenticator::new(caisson.clone(), token)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        caisson.publish_url(&format!("{scheme}://{address}"))?;
        Ok(Self { caisson, listener, authenticator, tls, peers })
    }

    /// Serves one program, in plain HTTP. It shares the data folder as `caisson run` does, so no
    /// other client finds it, and its sandboxes end with it.
    pub async fn start_private(config: Config, listen: SocketAddr) -> Result<Self> {
        if !listen.ip().to_canonical().is_loopback() {
            return Err(Error::invalid("a private daemon listens only on loopback"));
        }
        if config.is_fleets()? {
            let message = "this is a host of a fleet; start its daemon with `caisson serve`";
            return Err(Error::new(Code::Unavailable, message));
        }
        let listener = bind(listen).await?;
        let caisson = Caisson::open_private(config, listener.local_addr()?.port()).await?;
        let authenticator = Authenticator::new(caisson.clone(), token_from_environment()?)?;
        Ok(Self { caisson, listener, authenticator, tls: None, peers: None })
    }

    /// The address on which it listens.
    pub fn address(&self) -> Result<SocketAddr> {
        Ok(self.listener.local_addr()?)
    }

    /// The operator's handle to the daemon's sandboxes.
    pub fn caisson(&self) -> &Caisson {
        &self.caisson
    }

    /// Serves until `stop` completes. Then a host of a fleet drains, and every sandbox that is left
    /// is suspended.
    pub async fn serve(self, stop: impl Future<Output = ()>) -> Result<()> {
        let (ready, under_way) = (Arc::new(AtomicBool::new(false)), UnderWay::default());
        let (caisson, tls) = (&self.caisson, self.tls.clone());
        let router = under_way.count(self.router(ready.clone()));
        let serve_client = move |stream| {
            let (tls, router) = (tls.clone(), router.clone());
            async move {
                match tls {
                    Some(tls) => tls.serve(stream, router).await,
                    None => caisson_http::serve(stream, router).await,
                }
            }
        };
        let router = caisson_http::for_peers(caisson.clone(), fronts(caisson, &self.authenticator));
        let router = under_way.count(router);
        let serve_peer = |stream| peers::serve(caisson.clone(), stream, router.clone());
        let prepare = async {
            caisson.prepare().await?;
            ready.store(true, Ordering::Relaxed);
            tracing::info!("ready");
            std::future::pending().await
        };
        let stop = async {
            stop.await;
            if self.peers.is_some() {
                tracing::info!("draining");
                caisson.drain_to_stop().await;
                under_way.wait().await;
            }
        };
        let (mut clients, mut peers) = (JoinSet::new(), JoinSet::new());
        let accept_peers = self.peers.as_ref().map(|it| accept(it, serve_peer, &mut peers));
        let result = tokio::select! {
            () = stop => Ok(()),
            () = accept(&self.listener, serve_client, &mut clients) => Ok(()),
            Some(()) = OptionFuture::from(accept_peers) => Ok(()),
            failed = prepare => failed,
        };
        drop((self.listener, self.peers));
        tracing::info!("suspending every sandbox");
        self.caisson.close().await;
        result
    }

    fn router(&self, ready: Arc<AtomicBool>) -> Router {
        let caisson = self.caisson.clone();
        let health = async move || health(&caisson, ready.load(Ordering::Relaxed));
        let open = Router::new()
            .route("/healthz", get(health))
            .route("/openapi.json", get(async || Json(caisson_http::document())));
        fronts_with(open, &self.caisson, &self.authenticator)
            .layer(middleware::from_fn_with_state(self.caisson.clone(), metrics::count))
    }
}

async fn bind(listen: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(listen).await.map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::AddrInUse => "stop what uses the port, or choose another with --listen",
            _ => "choose another address with --listen",
        };
        Error::new(Code::Unavailable, format!("cannot listen on {listen}: {error}; {remedy}"))
    })
}

/// Sandboxes' URLs, the console, and every route that needs a token.
pub fn fronts(caisson: &Caisson, authenticator: &Authenticator) -> Router {
    fronts_with(Router::new(), caisson, authenticator)
}

fn fronts_with(open: Router, caisson: &Caisson, authenticator: &Authenticator) -> Router {
    let admit = middleware::from_fn_with_state(authenticator.clone(), auth::admit);
    let spans = middleware::from_fn_with_state(caisson.telemetry(), spans::record);
    let native = caisson_http::api_with(caisson_mcp::routes()).layer(admit).layer(spans);
    // Until a router has its state, axum builds a route's layers anew for each request.
    let api = caisson_e2b::in_front_of(native, caisson, authenticator.clone()).with_state(());
    let open = open.merge(caisson_console::routes(authenticator));
    sites::in_front_of(open.fallback_service(api), authenticator)
}

/// Whether sandboxes can be created. Anyone may ask, so the causes are only in the log.
fn health(caisson: &Caisson, ready: bool) -> Answer<Json<Value>> {
    if !ready {
        return Err(Error::new(Code::Unavailable, "the daemon is starting").into());
    }
    Ok(Json(json!({ "status": "ok", "accel": caisson.health()? })))
}

async fn accept<F: Future<Output = ()> + Send + 'static>(
    listener: &TcpListener,
    serve: impl Fn(TcpStream) -> F,
    connections: &mut JoinSet<()>,
) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        match listener.accept().await {
            Ok((stream, _)) => {
                let _ = stream.set_nodelay(true);
                let served = serve(stream);
                connections.spawn(async move {
                    served.await;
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
