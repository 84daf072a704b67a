//! Reaches a server in the guest. The guest sees none of the caller's credentials, and what it
//! answers cannot act as the API's origin in a browser.

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::{
    AUTHORIZATION, CONNECTION, CONTENT_SECURITY_POLICY, HOST, PROXY_AUTHORIZATION, SET_COOKIE,
    UPGRADE,
};
use axum::http::{HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use hyper_util::rt::TokioIo;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use utoipa::IntoParams;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::extract::{Params, segment};
use crate::Sandbox;
use crate::error::{Code, Error, Result};

/// Headers in which one of the daemon's fronts takes a credential, beside `Authorization`.
const CREDENTIALS: [&str; 2] = ["x-api-key", "x-access-token"];
/// The parts of `/v1/sandboxes/{id}/ports/{port}/`, split at its slashes.
const PREFIX_PARTS: usize = 6;

pub(super) fn routes() -> OpenApiRouter {
    OpenApiRouter::new()
        .routes(routes!(tunnel))
        .route("/sandboxes/{id}/ports/{port}", any(proxy))
        .route("/sandboxes/{id}/ports/{port}/", any(proxy))
        .route("/sandboxes/{id}/ports/{port}/{*path}", any(proxy))
}

async fn proxy(
    sandbox: Sandbox,
    uri: axum::extract::OriginalUri,
    request: Request,
) -> Result<Response> {
    let failed = |error| {
        Error::new(Code::UpstreamFailed, format!("the server in the guest failed: {error}"))
    };
    let (mut parts, body) = request.into_parts();
    let port = segment(&mut parts, "port").await?;
    let port: u16 =
        port.parse().map_err(|_| Error::invalid(format!("{port:.32?} is not a port")))?;
    let path = uri.path().splitn(PREFIX_PARTS + 1, '/').nth(PREFIX_PARTS).unwrap_or("");
    let query = uri.query().map(|query| format!("?{query}")).unwrap_or_default();
    parts.uri = format!("/{path}{query}").parse().map_err(Error::invalid)?;
    for name in [AUTHORIZATION.as_str(), PROXY_AUTHORIZATION.as_str()].iter().chain(&CREDENTIALS) {
        parts.headers.remove(*name);
    }
    parts.headers.insert(HOST, format!("localhost:{port}").parse().map_err(Error::internal)?);
    let mut request = Request::from_parts(parts, body);
    let caller = hyper::upgrade::on(&mut request);

    let stream = TokioIo::new(sandbox.connect(port).await?);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(stream).await.map_err(failed)?;
    tokio::spawn(connection.with_upgrades());
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let guest = hyper::upgrade::on(&mut response).await.map_err(failed)?;
        splice(caller, TokioIo::new(guest));
    }
    let headers = response.headers_mut();
    headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("sandbox"));
    // A cookie would be sent on to every other sandbox behind this origin.
    headers.remove(SET_COOKIE);
    Ok(response.map(Body::new))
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
    sandbox: Sandbox,
    Params(to): Params<To>,
    mut request: Request,
) -> Result<Response> {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != "tcp") {
        return Err(Error::invalid("send `Connection: upgrade` and `Upgrade: tcp`"));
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
