//! E2B's API, for its unmodified SDKs: a front on the library, served beside `/v1`.
//!
//! E2B has two servers, and the daemon plays both. The control API (`control`, `templates`,
//! `metrics`) takes an API key. The one that E2B runs inside each sandbox (`process`, `filesystem`,
//! `watch`, `transfer`) takes that sandbox's access token, and here uses the guest's agent.

mod access;
mod accounts;
mod connect;
mod control;
mod entries;
mod errors;
mod filesystem;
mod guest;
mod lifetime;
mod listing;
mod metrics;
mod network;
mod process;
mod templates;
mod transfer;
mod watch;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::routing::get;
use caisson_policy::PolicySpec;
use serde::Deserialize;
use tower::ServiceExt;

use crate::Caisson;
use crate::http::auth::Gate;
use crate::http::{backlog, idempotency};

/// The version of E2B's in-sandbox server that is reported. The SDKs choose features by it.
const ENVD_VERSION: &str = "0.6.4";

/// The `[e2b]` table.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct E2bConfig {
    /// What stands for "the internet", which E2B's sandboxes reach by default. Nothing, until set.
    pub default_policy: PolicySpec,
}

/// What the handlers share.
#[derive(Clone)]
struct Front {
    /// The operator's handle. It only finds sandboxes: a request acts with its own key's.
    host: Caisson,
    gate: Gate,
    memos: guest::Memos,
}

/// Answers the requests that come from E2B's SDKs, and passes the rest to `native`.
pub(crate) fn in_front_of(native: Router, host: &Caisson, gate: Gate) -> Router {
    let front = Front { host: host.clone(), gate, memos: guest::Memos::default() };
    host.engine.background(lifetime::keep_time(front.clone()));

    let unsupported = async |request: Request| errors::unsupported_call(&request);
    let finish = |routes: Router<Front>| {
        routes.fallback(unsupported).method_not_allowed_fallback(unsupported)
    };
    let control = finish(control::routes().merge(templates::routes()).merge(metrics::routes()))
        .layer(middleware::from_fn(idempotency::once))
        .layer(middleware::from_fn(backlog::bound))
        .layer(middleware::from_fn_with_state(front.clone(), access::admit_key));
    let inside = Router::new()
        .route("/health", get(async || axum::http::StatusCode::NO_CONTENT))
        .merge(process::routes())
        .merge(filesystem::routes())
        .merge(watch::routes())
        .merge(transfer::routes());
    let bound = async |guest: guest::Guest, request, next| {
        backlog::bound(backlog::Backlog::of(&guest.sandbox), request, next).await
    };
    let inside = finish(inside)
        .layer(middleware::from_fn(bound))
        .layer(middleware::from_fn_with_state(front.clone(), access::admit_token));
    let [control, inside]: [Router; 2] = [control, inside]
        .map(|routes| routes.layer(middleware::from_fn(errors::reword)).with_state(front.clone()));

    native.layer(middleware::from_fn(move |request: Request, next: Next| {
        let (path, headers) = (request.uri().path(), request.headers());
        let ours = if path.starts_with("/v1/") {
            None
        } else if headers.contains_key(access::SANDBOX_ID) || path == "/files" {
            Some(inside.clone())
        } else {
            headers.contains_key(access::API_KEY).then(|| control.clone())
        };
        async move {
            match ours {
                Some(routes) => routes.oneshot(request).await.into_response(),
                None => next.run(request).await,
            }
        }
    }))
}
