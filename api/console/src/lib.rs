//! The web console: static files, and the routes that sign a browser tab in and out.
//!
//! The files hold no data, so anyone may read them. The pages call the HTTP API with a session's token,
//! and so can do only what their key can. `web/dom.js` keeps what a guest wrote as text; the content
//! security policy here is the second guard.

#![forbid(unsafe_code)]

mod files;
mod sessions;

use axum::Router;
use axum::http::HeaderValue;
use axum::middleware::map_response;
use axum::response::Response;
use caisson_service::Authenticator;

/// With `trusted-types 'none'`, no script can turn a string into markup or code.
const CONTENT_SECURITY_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(&str, &str); 6] = [
    ("content-security-policy", CONTENT_SECURITY_POLICY),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
];

/// The console's routes. Those that need a token check it themselves.
pub fn routes(authenticator: &Authenticator) -> Router {
    files::routes().merge(sessions::routes(authenticator)).route_layer(map_response(add_headers))
}

async fn add_headers(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
