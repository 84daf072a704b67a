//! The HTTP API: a thin front on the library, which holds no logic of its own.

pub(crate) mod auth;
pub(crate) mod backlog;
mod commands;
mod daemon;
pub(crate) mod extract;
mod files;
pub(crate) mod idempotency;
mod images;
mod keys;
mod linger;
mod metrics;
mod policy;
mod ports;
mod problem;
mod result;
pub(crate) mod revocable;
mod sandboxes;
mod secrets;
mod snapshots;
pub(crate) mod spec;
mod sse;
mod terminal;
mod tls;
mod trace;

use std::time::Duration;

use axum::extract::Request;
use axum::{Extension, Router, middleware};
pub use daemon::Daemon;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
pub(crate) use problem::{Problem, status};
pub(crate) use sse::Piece;
pub(crate) use terminal::Control;
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;
use utoipa_axum::router::OpenApiRouter;

use crate::Caisson;
use crate::error::{Code, Error};

/// The most that a request's line and headers may take.
const MAX_HEAD: usize = 64 << 10;
/// How long a client may take over them, or stay idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);

/// The routes under `/v1`. Each finds its caller's [`Caisson`] among the request's extensions.
fn routes() -> OpenApiRouter {
    let v1 = OpenApiRouter::new()
        .merge(sandboxes::routes())
        .merge(commands::routes())
        .merge(terminal::routes())
        .merge(files::routes())
        .merge(ports::routes())
        .merge(snapshots::routes())
        .merge(policy::routes())
        .merge(trace::routes())
        .merge(keys::routes())
        .merge(secrets::routes())
        .merge(images::routes());
    OpenApiRouter::new().nest("/v1", v1)
}

/// `routes`, with problems for what they do not match.
fn api() -> Router {
    let unknown = async |request: Request| Error::not_found("route", request.uri().path());
    let wrong_method = async |request: Request| {
        let message = format!("{} does not take {}", request.uri().path(), request.method());
        Error::new(Code::MethodNotAllowed, message)
    };
    Router::from(routes())
        .route("/metrics", axum::routing::get(metrics::scrape))
        .fallback(unknown)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn(idempotency::once))
        .layer(middleware::from_fn(extract::refuse_stray_query))
        .layer(middleware::from_fn(backlog::bound))
}

async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, router: Router) {
    let line = revocable::Line::default();
    let service = hyper::service::service_fn(|mut request: Request<_>| {
        request.extensions_mut().insert(line.clone());
        router.clone().oneshot(linger::over(request))
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .serve_connection(TokioIo::new(line.over(stream)), service)
        .with_upgrades();
    if let Err(error) = served.await {
        tracing::debug!(%error, "a client's connection ended badly");
    }
}

impl Caisson {
    /// Serves the routes under `/v1` on one connection, until it closes. No token is asked for:
    /// whoever is at the other end can do all that this handle can.
    pub async fn serve_connection(
        &self,
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    ) {
        serve(stream, api().layer(Extension(self.clone()))).await;
    }
}
