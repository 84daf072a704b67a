//! Serves the routes on a connection.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::{Extension, Json, Router};
use bytes::Bytes;
use caisson_model::{Code, Error, text};
use caisson_service::Caisson;
use caisson_service::fleet::CALL_PATH;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite};
use tower::ServiceExt;

use crate::extract::given;
use crate::problem::{Answer, Failure};
use crate::routes::routes;
use crate::{backlog, forward, idempotency, linger, metrics, relay, revocable, spans, spec};

/// The most that a request's line and headers may take.
const MAX_HEAD: usize = 64 << 10;
/// How long a client may take over them, or stay idle between requests.
const HEAD_TIMEOUT: Duration = Duration::from_secs(120);

/// `routes`, with problems for what they do not match.
pub fn api() -> Router {
    api_with(Router::new())
}

/// The same, with another front's routes too.
pub fn api_with(more: Router) -> Router {
    let unknown = async |request: Request| Failure(Error::not_found("route", request.uri().path()));
    let wrong_method = async |request: Request| {
        let message = format!("{} does not take {}", request.uri().path(), request.method());
        Failure(Error::new(Code::MethodNotAllowed, message))
    };
    Router::from(routes())
        .merge(more)
        .route("/metrics", axum::routing::get(metrics::scrape))
        .fallback(unknown)
        .method_not_allowed_fallback(wrong_method)
        .layer(middleware::from_fn(idempotency::once))
        .layer(middleware::from_fn(refuse_stray_query))
        .layer(middleware::from_fn(backlog::bound))
        .layer(middleware::from_fn(forward::by_route))
}

/// What a host serves to its peers: `fronts`, for the requests that they pass on, and their own calls.
pub fn for_peers(caisson: Caisson, fronts: Router) -> Router {
    let call = async move |call: Bytes| Answer::Ok(Json(caisson.serve_peer(&call).await?));
    Router::new()
        .route(CALL_PATH, axum::routing::post(call))
        .fallback_service(fronts)
        .layer(Extension(relay::FromPeer))
}

pub async fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, router: Router) {
    let connection = revocable::Connection::default();
    let service = hyper::service::service_fn(|mut request: Request<_>| {
        request.extensions_mut().insert(connection.clone());
        router.clone().oneshot(linger::over(request))
    });
    let served = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIMEOUT)
        .max_header_size(MAX_HEAD)
        .serve_connection(TokioIo::new(connection.over(stream)), service)
        .with_upgrades();
    if let Err(error) = served.await {
        tracing::debug!(%error, "a client's connection ended badly");
    }
}

/// Serves the routes under `/v1` on one connection, until it closes. No token is asked for: whoever
/// is at the other end can do all that `caisson` can.
pub async fn serve_connection(
    caisson: Caisson,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    let spans = middleware::from_fn_with_state(caisson.telemetry(), spans::record);
    serve(stream, api().layer(Extension(caisson)).layer(spans)).await;
}

/// Refuses a query on a route that declares none, and so would ignore it.
async fn refuse_stray_query(request: Request, next: Next) -> Answer<Response> {
    static WITHOUT_QUERY: LazyLock<HashSet<String>> = LazyLock::new(spec::without_query);
    if let Some(pair) = given(request.uri().query().unwrap_or("")).next()
        && let Some(path) = request.extensions().get::<MatchedPath>()
        && let route = format!("{} {}", request.method(), path.as_str())
        && WITHOUT_QUERY.contains(&route)
    {
        let name = text::clip(pair.split('=').next().unwrap_or(pair).into(), 64);
        return Err(
            Error::invalid(format!("in the query, `{name}`: {route} takes no parameters")).into()
        );
    }
    Ok(next.run(request).await)
}
