//! A guest's answer, as a viewer's browser may have it: with power over its own origin, and no other.

use axum::http::header::{CONTENT_SECURITY_POLICY, Entry, LOCATION, SET_COOKIE};
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::response::Response;
use caisson_service::Site;

use super::inbound::{below, our_cookie};
use crate::guest_server::{remove, without_trailers};

/// Inline code is the page's own, and can reach no more than the page.
const SAME_ORIGIN: &str = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:; \
                           form-action 'self'; base-uri 'self'; webrtc 'block'";
/// These act on the whole domain, or outlive the URL.
const BEYOND_THE_ORIGIN: &[&str] = &["alt-svc", "clear-site-data", "strict-transport-security"];
/// These have a browser contact another site, whatever the content security policy says.
const TO_OTHER_SITES: &[&str] = &[
    "content-security-policy-report-only",
    "link",
    "nel",
    "report-to",
    "reporting-endpoints",
    "speculation-rules",
];
/// With these, a server could open a private site to other origins.
const FOR_OTHER_ORIGINS: &[&str] =
    &["access-control-allow-origin", "access-control-allow-credentials"];

pub fn for_viewer(mut response: Response, site: &Site, origin: &str) -> Response {
    let headers = response.headers_mut();
    remove(headers, BEYOND_THE_ORIGIN);
    rewrite(headers, SET_COOKIE, |cookie| {
        let mut parts = cookie.split(|byte| *byte == b';');
        let pair = parts.next().filter(|pair| our_cookie(pair).is_none())?;
        let is_domain = |part: &[u8]| {
            let name = part.split(|byte| *byte == b'=').next().unwrap_or_default();
            name.trim_ascii().eq_ignore_ascii_case(b"domain")
        };
        Some(
            Vec::from_iter([pair].into_iter().chain(parts.filter(|it| !is_domain(it)))).join(&b';'),
        )
    });
    if let Some(host) = &site.host {
        rewrite(headers, LOCATION, |address| {
            let rest =
                str::from_utf8(address).ok().and_then(|it| below(it, &format!("http://{host}")));
            Some(rest.map_or(address.into(), |rest| format!("{origin}{rest}").into()))
        });
    }
    if site.content_security_policy {
        remove(headers, TO_OTHER_SITES);
        // A directive that has lost its name is ignored.
        rewrite(headers, CONTENT_SECURITY_POLICY, |policy| {
            let mut policy = policy.to_vec();
            for at in 0..policy.len() {
                if policy[at..].get(..10).is_some_and(|it| it.eq_ignore_ascii_case(b"report-uri")) {
                    policy[at] = b'x';
                }
            }
            Some(policy)
        });
        headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static(SAME_ORIGIN));
        headers.insert("x-dns-prefetch-control", HeaderValue::from_static("off"));
    }
    if !site.is_public {
        remove(headers, FOR_OTHER_ORIGINS);
        headers.append(CONTENT_SECURITY_POLICY, HeaderValue::from_static("frame-ancestors 'self'"));
        headers.insert("cross-origin-resource-policy", HeaderValue::from_static("same-origin"));
        // No cache in front of the daemon may serve it to someone without the cookie.
        headers.append("cache-control", HeaderValue::from_static("private"));
    }
    response
        .map(|body| without_trailers(body, &[BEYOND_THE_ORIGIN, TO_OTHER_SITES, &["set-cookie"]]))
}

/// Replaces each value of a field, or drops it.
fn rewrite(headers: &mut HeaderMap, name: HeaderName, change: impl Fn(&[u8]) -> Option<Vec<u8>>) {
    let Entry::Occupied(entry) = headers.entry(&name) else { return };
    let changed: Vec<_> = entry.iter().filter_map(|value| change(value.as_bytes())).collect();
    entry.remove();
    for value in changed.iter().filter_map(|value| HeaderValue::from_bytes(value).ok()) {
        headers.append(&name, value);
    }
}
