//! E2B's API, for its unmodified SDKs: a front on the service, served beside `/v1`.
//!
//! E2B has two servers, and the daemon plays both. The control API (`control`, `templates`,
//! `metrics`) takes an API key. The one that E2B runs inside each sandbox (`process`, `filesystem`,
//! `watch`, `transfer`, `code`) takes that sandbox's access token, and here uses the guest's agent.
//!
//! It trusts nothing in a request, nor in a guest's files.

#![forbid(unsafe_code)]

mod access;
mod accounts;
mod code;
mod connect;
mod control;
mod entries;
mod errors;
mod filesystem;
mod front;
mod guest;
mod listing;
mod logs;
mod memo;
mod metrics;
mod network;
mod process;
mod reword;
mod rules;
mod templates;
mod transfer;
mod volumes;
mod watch;

use axum::Router;
use axum::extract::Request;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::routing::get;
use caisson_http::problem::Failure;
use caisson_http::{backlog, forward, idempotency, spans};
use caisson_service::{Authenticator, Caisson};
use tower::ServiceExt;

use crate::front::Front;
use crate::memo::Memos;

/// Answers the requests that come from E2B's SDKs, and passes the rest to `native`.
pub fn in_front_of(native: Router, host: &Caisson, authenticator: Authenticator) -> Router {
    let (memos, volume_turns) = (Memos::default(), Default::default());
    let front = Front { host: host.clone(), authenticator, memos, volume_turns };

    let unsupported = async |request: Request| Failure(errors::unsupported_call(&request));
    let finish = |routes: Router<Front>| {
        routes.fallback(unsupported).method_not_allowed_fallback(unsupported)
    };
    let control = control::routes().merge(templates::routes()).merge(metrics::routes());
    let control = finish(control.merge(logs::routes()).merge(volumes::routes()))
        .layer(middleware::from_fn(idempotency::once))
        .layer(middleware::from_fn(backlog::bound))
        .layer(middleware::from_fn(forward::by_route))
        .layer(middleware::from_fn_with_state(front.clone(), access::admit_key));
    let inside = Router::new()
        .route("/health", get(async || axum::http::StatusCode::NO_CONTENT))
        .merge(process::routes())
        .merge(filesystem::routes())
        .merge(watch::routes())
        .merge(code::routes())
        .merge(transfer::routes());
    let bound = async |guest: guest::Guest, request, next| {
        backlog::bound(backlog::Backlog::of(&guest.sandbox), request, next).await
    };
    let inside = finish(inside)
        .layer(middleware::from_fn(bound))
        .layer(middleware::from_fn_with_state(front.clone(), access::admit_token));
    let admit = middleware::from_fn_with_state(front.clone(), volumes::content::admit);
    let content = finish(volumes::content::routes().route_layer(admit));
    let spans = middleware::from_fn_with_state(host.telemetry(), spans::record);
    let [control, inside, uploads, content]: [Router; 4] =
        [control, inside, templates::upload_route(), content].map(|routes| {
            routes
                .layer(middleware::from_fn(reword::errors))
                .layer(spans.clone())
                .with_state(front.clone())
        });

    native.layer(middleware::from_fn(move |request: Request, next: Next| {
        let (path, headers) = (request.uri().path(), request.headers());
        let ours = if path.starts_with("/v1/") {
            None
        } else if path == templates::UPLOAD_PATH {
            Some(uploads.clone())
        } else if path.starts_with(volumes::content::PREFIX) {
            Some(content.clone())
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
