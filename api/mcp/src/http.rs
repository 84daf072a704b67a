//! Streamable HTTP, at `/v1/sandboxes/{id}/mcp`. It keeps no session, so any host of a fleet can serve
//! any request, also after a restart.

use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::HeaderValue;
use axum::http::header::AUTHORIZATION;
use axum::middleware::{self, Next};
use axum::response::Response;
use axum::routing::post;
use axum::{Extension, Router};
use caisson_client::Client;
use caisson_http::extract::{Found, Params};
use caisson_http::problem::Answer;
use caisson_model::check_seconds;
use caisson_service::{Caisson, Sandbox};
use caisson_telemetry::{TRACEPARENT, current, within};
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use tokio::sync::watch;

use crate::server::Server;
use crate::target::Defaults;
use crate::tools::Tools;

const MAX_REQUEST: usize = 16 << 20;
const DEFAULT_TIMEOUT_SECONDS: u64 = 600;

/// It finds its caller's `Caisson` among the request's extensions.
pub fn routes() -> Router {
    let api = caisson_http::api();
    let serve = move |caisson, sandbox, query, request| {
        serve(api.clone(), caisson, sandbox, query, request)
    };
    Router::new().route("/v1/sandboxes/{id}/mcp", post(serve))
}

/// As the flags of `caisson mcp`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Query {
    user: Option<String>,
    cwd: Option<String>,
    timeout_seconds: Option<u64>,
}

async fn serve(
    api: Router,
    Found(caisson): Found<Caisson>,
    Found(sandbox): Found<Sandbox>,
    Params(Query { user, cwd, timeout_seconds }): Params<Query>,
    request: Request,
) -> Answer<Response> {
    check_seconds("timeout_seconds", timeout_seconds)?;
    let tools = Tools {
        client: in_process(api, caisson, request.headers().get(AUTHORIZATION).cloned()),
        sandbox: watch::channel(Some(Ok(sandbox.id().to_string()))).1,
        defaults: Defaults {
            user,
            cwd,
            timeout_seconds: timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS),
        },
        has_daemon: true,
        workspace: None,
        history: Default::default(),
    };
    let server = Server::new(tools.into(), &serde_json::to_string(&sandbox.policy()?)?);
    // The token keeps out a page whose name was made to lead here, whatever its `Host`.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_max_request_body_bytes(MAX_REQUEST)
        .disable_allowed_hosts();
    let service = StreamableHttpService::new(
        move || Ok(server.clone()),
        Arc::new(NeverSessionManager::default()),
        config,
    );
    Ok(service.handle(request).await.map(Body::new))
}

/// Acts as the caller. Another host, to which the sandbox may move, checks the token again.
/// The tool's commands get their spans under that of the call.
fn in_process(api: Router, caisson: Caisson, token: Option<HeaderValue>) -> Client {
    let span = current();
    let add = move |mut request: Request, next: Next| {
        let (headers, parent) = (request.headers_mut(), span.map(String::from));
        headers.extend(token.clone().map(|token| (AUTHORIZATION, token)));
        parent.and_then(|it| it.parse().ok()).map(|parent| headers.insert(TRACEPARENT, parent));
        within(span, next.run(request))
    };
    let api = Router::new()
        .fallback_service(api)
        .layer(Extension(caisson))
        .layer(middleware::from_fn(add));
    Client::Own(Arc::new(move |stream| {
        drop(tokio::spawn(caisson_http::serve(stream, api.clone())))
    }))
}
