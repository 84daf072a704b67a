//! Serves sandboxes' URLs: each request whose `Host` is under their domain. No such request reaches a
//! route of the API.
//!
//! The server in the guest is hostile, and so is any page that a viewer has open beside its own.

mod inbound;
mod outbound;

use axum::Extension;
use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{CACHE_CONTROL, HOST, LOCATION, REFERRER_POLICY, SET_COOKIE};
use axum::http::{StatusCode, Uri};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use caisson_model::{Code, Error, Result};
use caisson_service::fleet::Subject;
use caisson_service::{Authenticator, Site, UrlDomain};
use futures_util::FutureExt;

use crate::forward;
use crate::guest_server::exchange;

/// Answers the requests for URLs, and passes the rest to `api`.
pub fn in_front_of(api: Router, authenticator: &Authenticator) -> Router {
    let divert = middleware::from_fn_with_state(authenticator.clone(), divert);
    Router::new().fallback_service(api).layer(divert)
}

async fn divert(
    State(authenticator): State<Authenticator>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let Some((domain, label)) = (authenticator.operator().url_domain())
        .and_then(|domain| Some((domain, domain.label_of(host)?)))
    else {
        return next.run(request).await;
    };
    let origin = format!("{}://{}", domain.scheme(), host.to_ascii_lowercase());
    serve(&authenticator, domain, &label, origin, request).await.unwrap_or_else(refusal)
}

async fn serve(
    authenticator: &Authenticator,
    domain: &UrlDomain,
    label: &str,
    origin: String,
    request: Request,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let site = authenticator.site(label, inbound::proofs(&parts)).await?;
    inbound::check(&parts, &site, &origin)?;
    if let Some(cookie) = &site.new_cookie {
        return Ok(trade_ticket(&parts.uri, &origin, cookie, domain.is_https));
    }
    let (caisson, subject) = (site.caisson().clone(), Subject::Sandbox(site.sandbox.to_string()));
    let local = move |request| {
        let (site, origin) = (site.clone(), origin.clone());
        async move { pass_on(&site, &origin, request).await.unwrap_or_else(refusal) }.boxed()
    };
    let request = Request::from_parts(parts, body);
    forward::serve(&caisson, subject, request, local).await.map_err(|failure| failure.0)
}

/// Sends the browser to the same address without its ticket, so that no page can read that.
fn trade_ticket(uri: &Uri, origin: &str, cookie: &str, is_https: bool) -> Response {
    let (name, secure) = match is_https {
        true => (inbound::SECURE_COOKIE, "; Secure"),
        false => (inbound::COOKIE, ""),
    };
    let headers = [
        (LOCATION, format!("{origin}{}", inbound::without_ticket(uri))),
        (SET_COOKIE, format!("{name}={cookie}; Path=/; HttpOnly; SameSite=Lax{secure}")),
        (CACHE_CONTROL, "no-store".into()),
        (REFERRER_POLICY, "no-referrer".into()),
    ];
    (StatusCode::SEE_OTHER, headers).into_response()
}

async fn pass_on(site: &Site, origin: &str, request: Request) -> Result<Response> {
    let (stream, ended) =
        site.connect(&format!("{} {}", request.method(), request.uri().path())).await?;
    let response = exchange(inbound::for_guest(request, site, origin)?, stream, ended).await?;
    Ok(outbound::for_viewer(response, site, origin))
}

/// A viewer is no owner, and is told nothing of the sandbox or of the host.
fn refusal(error: Error) -> Response {
    let (status, text) = match error.code() {
        Code::NotFound => (StatusCode::NOT_FOUND, "not found".into()),
        Code::Forbidden => (StatusCode::FORBIDDEN, error.to_string()),
        Code::UpstreamFailed => {
            (StatusCode::BAD_GATEWAY, "no server in the sandbox answers".into())
        }
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the sandbox cannot answer now".into()),
    };
    // A fleet repeats a request whose sandbox has moved.
    (status, [(CACHE_CONTROL, "no-store")], Extension(error), text + "\n").into_response()
}
