//! A request, and each method and path that a server could take it to have.

use http::{HeaderMap, HeaderValue, Method, Uri};
use percent_encoding::percent_decode_str;

use super::path::Path;
use super::rewrite::is_spelling_of;
use crate::Target;

/// Headers by which frameworks let a request stand for another method.
const METHOD_OVERRIDES: [&str; 3] =
    ["x-http-method-override", "x-http-method", "x-method-override"];
/// The parameter by which they do.
const METHOD_PARAMETER: &str = "_method";
/// Headers that stand for another path.
const PATH_OVERRIDES: [&str; 2] = ["x-original-url", "x-rewrite-url"];

/// A request, as far as its verdict depends on it.
#[derive(Debug, Clone, Copy)]
pub struct RequestHead<'a> {
    /// Where its connection goes. The caller has checked that the request names the same host.
    pub target: &'a Target,
    /// Whether it came, and will leave, over TLS.
    pub secure: bool,
    /// Its method.
    pub method: &'a Method,
    /// Its path and query.
    pub uri: &'a Uri,
    /// Its headers.
    pub headers: &'a HeaderMap,
    /// Whether it asks to become a WebSocket.
    pub websocket: bool,
}

impl RequestHead<'_> {
    /// Every method that a server could take it to have.
    pub(crate) fn methods(&self) -> Vec<String> {
        let headers = self.values(&METHOD_OVERRIDES);
        let headers = headers.map(|it| String::from_utf8_lossy(it.as_bytes()));
        let parameters = self.uri.query().unwrap_or_default().split(['&', ';']);
        let parameters = parameters.filter_map(|parameter| {
            let (name, value) = parameter.split_once('=')?;
            let is_method = percent_decode_str(name).eq(METHOD_PARAMETER.bytes());
            is_method.then(|| percent_decode_str(value).decode_utf8_lossy())
        });
        let overrides = headers.chain(parameters).map(|it| it.to_uppercase());
        [self.method.to_string()].into_iter().chain(overrides).collect()
    }

    /// The value of each header that a server could take for one of `names`.
    fn values(&self, names: &[&str]) -> impl Iterator<Item = &HeaderValue> {
        let named = self.headers.iter();
        named.filter(|(name, _)| names.iter().any(|it| is_spelling_of(name, it))).map(|it| it.1)
    }

    pub(super) fn path(&self) -> Result<Path, &'static str> {
        if self.values(&PATH_OVERRIDES).next().is_some() {
            return Err("is overridden by an X-Original-URL or X-Rewrite-URL header");
        }
        Path::read(self.uri.path())
    }
}
