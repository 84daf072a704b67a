//! Checks the head of a request before it is judged, and writes it anew afterwards.

use caisson_policy::{Host, Reason, Target};
use http::header::{self, Entry};
use http::request::Parts;
use http::uri::{Authority, PathAndQuery, Scheme};
use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri, Version};

use crate::fault::Fault;
use crate::limits;

const KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");
const PROXY_CONNECTION: HeaderName = HeaderName::from_static("proxy-connection");
/// Headers that describe one connection, and so end here.
const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    KEEP_ALIVE,
    PROXY_CONNECTION,
    HeaderName::from_static("http2-settings"),
];

/// What the headers that were taken off a request asked for.
pub(super) struct Checked {
    pub websocket: bool,
    wants_trailers: bool,
    pub names_port: bool,
}

fn bad(detail: &str) -> Fault {
    Fault::denied(Reason::BadRequest, detail)
}

pub(super) fn too_large() -> Fault {
    Fault::limit(
        limits::HEAD_BYTES as usize,
        "bytes in a request's head, and 100 headers in HTTP/1",
    )
}

/// Refuses a request that is ambiguous or names another host. Leaves it with only a path and a
/// query for a URI, and without `Host` and the headers of this hop.
pub(super) fn check(head: &mut Parts, target: &Target, scheme: &str) -> Result<Checked, Fault> {
    if size(head) > limits::HEAD_BYTES as usize {
        return Err(too_large());
    }
    if head.method == Method::CONNECT {
        return Err(Fault::denied(
            Reason::MethodNotAllowed,
            "CONNECT is never allowed; connect directly",
        ));
    }
    let headers = &mut head.headers;
    let hosts = headers.get_all(header::HOST);
    if hosts.iter().count() > 1 {
        return Err(bad("the request has more than one Host"));
    }
    let named = hosts.iter().map(HeaderValue::as_bytes);
    let mut named = named.chain(head.uri.authority().map(|it| it.as_str().as_bytes())).peekable();
    if named.peek().is_none() && head.version != Version::HTTP_10 {
        return Err(bad("the request has no Host"));
    }
    let mut names_port = false;
    for authority in named {
        names_port |= check_authority(authority, target)?;
    }
    if head.uri.scheme_str().is_some_and(|given| given != scheme) {
        return Err(bad("the request's scheme is not that of its connection"));
    }
    if !is_plainly_framed(headers) {
        return Err(bad("the only Transfer-Encoding allowed is one `chunked`"));
    }

    let upgrades =
        |to: &[u8]| tokens(headers, &header::UPGRADE).any(|it| it.eq_ignore_ascii_case(to));
    let websocket = upgrades(b"websocket");
    // Clients offer HTTP/2 unasked, and carry on if the offer is ignored.
    if !websocket && !upgrades(b"h2c") && headers.contains_key(header::UPGRADE) {
        let detail = "only WebSocket is carried; another upgrade needs mode = \"tls\" or \"tcp\"";
        return Err(Fault::denied(Reason::UpgradeNotAllowed, detail));
    }
    if websocket && (head.method != Method::GET || head.version != Version::HTTP_11) {
        return Err(bad("a WebSocket opens with a GET in HTTP/1.1"));
    }
    let wants_trailers =
        tokens(headers, &header::TE).any(|it| it.eq_ignore_ascii_case(b"trailers"));
    strip_hop(headers);
    // hyper answers `Expect` when the body is first read, which is after the verdict.
    headers.remove(header::EXPECT);
    headers.remove(header::HOST);

    let path = head.uri.path_and_query().ok_or_else(|| bad("the request has no path"))?;
    if head.uri.authority().is_some() {
        let rooted =
            || PathAndQuery::try_from(format!("/{}", path.as_str().trim_start_matches('/')));
        let is_rooted = path.as_str().starts_with(['/', '*']);
        head.uri =
            if is_rooted { path.clone() } else { rooted().map_err(|_| bad("bad path"))? }.into();
    }
    Ok(Checked { websocket, wants_trailers, names_port })
}

/// Tells whether `authority`, which must name `target`, gives a port.
fn check_authority(authority: &[u8], target: &Target) -> Result<bool, Fault> {
    let text = str::from_utf8(authority).ok().filter(|text| text.is_ascii()).unwrap_or_default();
    let (host, port) =
        text.rsplit_once(':').map_or((text, None), |(host, port)| (host, Some(port)));
    let is_the_host = match &target.host {
        Host::Name(name) => {
            host.strip_suffix('.').unwrap_or(host).eq_ignore_ascii_case(name.as_str())
        }
        Host::Address(address) => host.parse() == Ok(*address),
    };
    if is_the_host && port.is_none_or(|port| port.parse() == Ok(target.port)) {
        return Ok(port.is_some());
    }
    let shown = authority.get(..256).unwrap_or(authority);
    let (given, cut) = (shown.escape_ascii(), if shown == authority { "" } else { "..." });
    let detail = format!("the connection is to {target}, but the request names {given}{cut}");
    Err(Fault::denied(Reason::NameMismatch, detail))
}

/// Whether the body has no transfer coding but the one that hyper takes off.
fn is_plainly_framed(headers: &HeaderMap) -> bool {
    let mut codings = headers.get_all(header::TRANSFER_ENCODING).iter();
    let is_chunked = |coding: &HeaderValue| coding.as_bytes().eq_ignore_ascii_case(b"chunked");
    codings.next().is_none_or(is_chunked) && codings.next().is_none()
}

/// The items of a header that is a list.
pub(super) fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    let items = headers
        .get_all(name)
        .into_iter()
        .flat_map(|value| value.as_bytes().split(|it| *it == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

pub(super) fn strip_hop(headers: &mut HeaderMap) {
    let listed =
        tokens(headers, &header::CONNECTION).filter_map(|it| HeaderName::from_bytes(it).ok());
    let fixed = headers.keys().filter(|name| HOP_BY_HOP.contains(name)).cloned();
    for name in listed.chain(fixed).collect::<Vec<_>>() {
        headers.remove(name);
    }
}

pub(super) fn headers_size(headers: &HeaderMap) -> usize {
    headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len()).sum()
}

/// The bytes in `head` that the guest chose.
pub(super) fn size(head: &Parts) -> usize {
    let path = head.uri.path_and_query().map_or(0, |path| path.as_str().len());
    head.method.as_str().len() + path + headers_size(&head.headers)
}

impl Checked {
    /// For a request that the gateway makes itself.
    pub fn own(target: &Target, secure: bool) -> Self {
        let names_port = target.port != if secure { 443 } else { 80 };
        Self { websocket: false, wants_trailers: false, names_port }
    }

    /// Gives `head` the host that was judged, and the framing of a body of `length`, in the version
    /// that the upstream speaks. It may be done again for another connection.
    pub fn address(
        &self,
        head: &mut Parts,
        (target, secure): (&Target, bool),
        length: Option<u64>,
        is_http2: bool,
    ) -> Result<(), http::Error> {
        let authority = if self.names_port { target.to_string() } else { target.host.to_string() };
        let path = head.uri.path_and_query().cloned().unwrap_or(PathAndQuery::from_static("/"));
        let mut headers = std::mem::take(&mut head.headers);
        headers.remove(header::HOST);
        headers.remove(header::TRANSFER_ENCODING);
        match length {
            Some(0) if !headers.contains_key(header::CONTENT_LENGTH) => {}
            Some(length) => drop(headers.insert(header::CONTENT_LENGTH, length.into())),
            None => drop(headers.remove(header::CONTENT_LENGTH)),
        }
        if self.wants_trailers {
            headers.insert(header::TE, HeaderValue::from_static("trailers"));
        }
        if is_http2 {
            // A rule may have set these, and HTTP/2 has no place for them.
            headers.remove(KEEP_ALIVE);
            headers.remove(PROXY_CONNECTION);
            let scheme = if secure { Scheme::HTTPS } else { Scheme::HTTP };
            let uri = Uri::builder().scheme(scheme).authority(Authority::try_from(authority)?);
            (head.uri, head.version, head.headers) =
                (uri.path_and_query(path).build()?, Version::HTTP_2, headers);
            return Ok(());
        }
        if length.is_none() {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        if self.websocket {
            headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
            headers.insert(header::UPGRADE, HeaderValue::from_static("websocket"));
        }
        // HTTP/2 clients split their cookies, and HTTP/1 servers read only one line of them.
        if let Entry::Occupied(mut cookies) = headers.entry(header::COOKIE) {
            let crumbs: Vec<_> = cookies.iter().map(HeaderValue::as_bytes).collect();
            cookies.insert(HeaderValue::from_bytes(&crumbs.join(&b"; "[..]))?);
        }
        // Some servers want `Host` first.
        head.headers.reserve(headers.keys_len() + 1);
        head.headers.insert(header::HOST, HeaderValue::try_from(authority)?);
        head.headers.extend(headers);
        (head.uri, head.version) = (path.into(), Version::HTTP_11);
        Ok(())
    }
}
