//! Reaches a server in the guest. The guest sees none of the caller's credentials, and what it
//! answers cannot act as the API's origin in a browser.

use axum::extract::Request;
use axum::http::header::{CONNECTION, CONTENT_SECURITY_POLICY, HOST, UPGRADE};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use caisson_model::Error;
use caisson_service::Sandbox;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use crate::extract::{Found, Params, segment};
use crate::guest_server::{VIEWERS_CREDENTIALS, exchange, remove, without_trailers};
use crate::problem::Answer;

/// Where a request carries a credential of the API's origin.
const CREDENTIALS: &[&str] = &["authorization", "cookie", "x-api-key", "x-access-token"];
/// Fields of an answer that a browser applies to the whole origin, which all sandboxes share.
const ORIGIN_WIDE: &[&str] = &[
    "set-cookie",
    "alt-svc",
    "clear-site-data",
    "nel",
    "report-to",
    "service-worker-allowed",
    "strict-transport-security",
];
/// The parts of `/v1/sandboxes/{id}/ports/{port}/`, split at its slashes.
const PREFIX_PARTS: usize = 6;

pub(crate) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(tunnel))
        .route("/sandboxes/{id}/ports/{port}", any(proxy))
        .route("/sandboxes/{id}/ports/{port}/", any(proxy))
        .route("/sandboxes/{id}/ports/{port}/{*path}", any(proxy))
}

async fn proxy(
    Found(sandbox): Found<Sandbox>,
    uri: axum::extract::OriginalUri,
    request: Request,
) -> Answer<Response> {
    let (mut parts, body) = request.into_parts();
    let port = segment(&mut parts, "port").await?;
    let port: u16 =
        port.parse().map_err(|_| Error::invalid(format!("{port:.32?} is not a port")))?;
    let path = uri.path().splitn(PREFIX_PARTS + 1, '/').nth(PREFIX_PARTS).unwrap_or("");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    parts.uri = format!("/{path}{query}").parse().map_err(Error::invalid)?;
    remove(&mut parts.headers, CREDENTIALS);
    remove(&mut parts.headers, VIEWERS_CREDENTIALS);
    parts.headers.insert(HOST, format!("localhost:{port}").parse().map_err(Error::internal)?);
    let body = without_trailers(body, &[CREDENTIALS, VIEWERS_CREDENTIALS]);
    let (request, stream) = (Request::from_parts(parts, body), sandbox.connect(port).await?);
    let mut response = exchange(request, stream, std::future::pending()).await?;
    let headers = response.headers_mut();
    headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    remove(headers, ORIGIN_WIDE);
    Ok(response.map(|body| without_trailers(body, &[ORIGIN_WIDE])))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct To {
    /// A TCP port on the guest's loopback.
    port: u16,
}

/// Join this connection to a port in the guest. Send `Upgrade: tcp`; after the 101, it carries raw bytes.
#[utoipa::path(get, path = "/sandboxes/{id}/tunnel", params(To), responses((status = 101)))]
async fn tunnel(
    Found(sandbox): Found<Sandbox>,
    Params(to): Params<To>,
    mut request: Request,
) -> Answer<Response> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != "tcp") {
        return Err(Error::invalid("send `Connection: upgrade` and `Upgrade: tcp`").into());
    }
    splice(hyper::upgrade::on(&mut request), sandbox.connect(to.port).await?);
    Ok((StatusCode::SWITCHING_PROTOCOLS, [(CONNECTION, "upgrade"), (UPGRADE, "tcp")])
        .into_response())
}

fn splice(
    caller: hyper::upgrade::OnUpgrade,
    mut guest: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) {
    tokio::spawn(async move {
        if let Ok(caller) = caller.await {
            let _ = copy_bidirectional(&mut TokioIo::new(caller), &mut guest).await;
        }
    });
}
