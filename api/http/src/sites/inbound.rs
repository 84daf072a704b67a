//! A viewer's request: what it proves, where it comes from, and what the guest may see of it.

use axum::extract::Request;
use axum::http::header::{COOKIE as COOKIES, HOST, ORIGIN, REFERER};
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderValue, Method, Uri};
use caisson_model::{Code, Error, Result};
use caisson_service::{Proofs, Site, TICKET_PARAMETER};

use crate::guest_server::{VIEWERS_CREDENTIALS, remove, without_trailers};

pub const COOKIE: &str = "caisson_url";
/// With this prefix, a browser lets no sibling name set it.
pub const SECURE_COOKIE: &str = "__Host-caisson_url";

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn cookies(headers: &HeaderMap) -> impl Iterator<Item = &[u8]> {
    let lines = headers.get_all(COOKIES).into_iter().map(HeaderValue::as_bytes);
    lines.flat_map(|line| line.split(|byte| *byte == b';')).map(<[u8]>::trim_ascii)
}

/// The value in `NAME=VALUE`, if the name is one of ours.
pub fn our_cookie(pair: &[u8]) -> Option<&[u8]> {
    // A browser sends a cookie that has no name as its value alone.
    let mut parts =
        pair.split(|byte| *byte == b'=').map(<[u8]>::trim_ascii).filter(|it| !it.is_empty());
    let name = parts.next()?;
    [COOKIE, SECURE_COOKIE]
        .iter()
        .any(|ours| ours.as_bytes() == name)
        .then(|| parts.next().unwrap_or_default())
}

fn ticket(pair: &str) -> Option<&str> {
    pair.strip_prefix(TICKET_PARAMETER)?.strip_prefix('=')
}

pub fn proofs(Parts { uri, headers, .. }: &Parts) -> Proofs<'_> {
    Proofs {
        ticket: uri.query().and_then(|query| query.split('&').find_map(ticket)),
        cookies: cookies(headers)
            .filter_map(|pair| str::from_utf8(our_cookie(pair)?).ok())
            .collect(),
        token: header(headers, "caisson-ticket").or(header(headers, "e2b-traffic-access-token")),
    }
}

pub fn without_ticket(uri: &Uri) -> String {
    let others = uri.query().unwrap_or_default().split('&').filter(|pair| ticket(pair).is_none());
    match others.collect::<Vec<_>>().join("&") {
        query if query.is_empty() => uri.path().into(),
        query => format!("{}?{query}", uri.path()),
    }
}

/// Refuses what another page makes a viewer's browser ask of a private site. Under a domain of two
/// labels, each other URL is the same site to a browser, which so sends it the cookie.
pub fn check(parts: &Parts, site: &Site, origin: &str) -> Result<()> {
    let refuse = |why: &'static str| Err(Error::new(Code::Forbidden, why));
    // It would outlive the URL, and see the ticket of each later visit.
    if site.content_security_policy && parts.headers.contains_key("service-worker") {
        return refuse("a service worker needs a URL that has no content security policy");
    }
    if !site.is_public && is_foreign(&parts.method, &parts.headers, origin) {
        return refuse("this URL is private, and takes no request from another origin");
    }
    Ok(())
}

/// A link may lead here from anywhere. Browsers send `Sec-Fetch-` only over HTTPS and to `localhost`.
/// Elsewhere a page can hide where a `GET` comes from, and the answer's own headers keep it unread.
fn is_foreign(method: &Method, headers: &HeaderMap, origin: &str) -> bool {
    let header = |name| header(headers, name);
    let opens_page = match header("sec-fetch-dest") {
        Some(destination) => destination == "document",
        None => header("upgrade-insecure-requests").is_some(),
    };
    match (header("sec-fetch-site"), header("origin"), header("referer")) {
        _ if opens_page && method == Method::GET => false,
        (Some(site), ..) => site != "same-origin" && site != "none",
        (None, Some(given), _) => given != origin,
        (None, None, referer) => referer.is_some_and(|page| below(page, origin).is_none()),
    }
}

/// What follows `origin` in an address of that origin.
pub fn below<'a>(address: &'a str, origin: &str) -> Option<&'a str> {
    address.strip_prefix(origin).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

pub fn for_guest(request: Request, site: &Site, origin: &str) -> Result<Request> {
    let (mut parts, body) = request.into_parts();
    parts.uri = without_ticket(&parts.uri).parse().map_err(Error::invalid)?;
    let headers = &mut parts.headers;
    remove(headers, VIEWERS_CREDENTIALS);
    let its_own: Vec<_> = cookies(headers).filter(|pair| our_cookie(pair).is_none()).collect();
    match its_own.join(&b"; "[..]) {
        none if none.is_empty() => headers.remove(COOKIES),
        line => headers.insert(COOKIES, HeaderValue::from_bytes(&line).map_err(Error::invalid)?),
    };
    if let Some(host) = &site.host {
        headers.insert(HOST, host.parse().map_err(Error::invalid)?);
        // A server that compares them with its own name must still find them equal.
        for name in [ORIGIN, REFERER] {
            let rest = header(headers, name.as_str()).and_then(|address| below(address, origin));
            if let Some(Ok(address)) = rest.map(|rest| format!("http://{host}{rest}").parse()) {
                headers.insert(name, address);
            }
        }
    } else if origin.starts_with("https:") {
        headers.insert("x-forwarded-proto", HeaderValue::from_static("https"));
    }
    Ok(Request::from_parts(parts, without_trailers(body, &[VIEWERS_CREDENTIALS, &["cookie"]])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_pages_a_link_and_a_plain_client_reach_a_private_site() {
        for (method, lines, is_refused) in [
            ("GET", "", false),
            ("POST", "sec-fetch-site=same-origin origin=null", false),
            ("GET", "sec-fetch-site=cross-site sec-fetch-dest=document", false),
            ("POST", "sec-fetch-site=same-site sec-fetch-dest=document", true),
            (
                "GET",
                "sec-fetch-site=same-site sec-fetch-dest=iframe upgrade-insecure-requests=1",
                true,
            ),
            ("GET", "sec-fetch-site=same-site sec-fetch-dest=script", true),
            ("GET", "origin=http://a.apps.test upgrade=websocket", false),
            ("GET", "origin=http://b.apps.test upgrade=websocket", true),
            ("POST", "origin=null upgrade-insecure-requests=1", true),
            ("GET", "referer=http://a.apps.test/page", false),
            ("GET", "referer=http://a.apps.test.evil.test/", true),
            ("GET", "referer=http://chat.test/ upgrade-insecure-requests=1", false),
        ] {
            let pairs = lines.split(' ').filter_map(|line| line.split_once('='));
            let headers =
                pairs.map(|(name, it)| (name.parse().unwrap(), it.parse().unwrap())).collect();
            let method = method.parse().unwrap();
            assert_eq!(is_foreign(&method, &headers, "http://a.apps.test"), is_refused, "{lines}");
        }
    }
}
