//! Splits an `http` or `https` URL. The path is kept as written, since that is what gets judged:
//! a general URL library would resolve its dot segments first.

use std::fmt::Write;

use http::uri::PathAndQuery;

use crate::text::shown;
use crate::{PolicyError, Target};

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Url {
    pub secure: bool,
    pub target: Target,
    pub rest: PathAndQuery,
}

impl Url {
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let text = text.trim();
        let (scheme, after) = text.split_once("://").unwrap_or(("", text));
        let (authority, rest) = after.split_at(after.find(['/', '?', '#']).unwrap_or(after.len()));
        // From here on the text may be repeated, as it holds no password.
        let refuse = |why: &str| PolicyError::new(format!("`{}` {why}", shown(text)));
        let secure = scheme.eq_ignore_ascii_case("https");
        if authority.contains('@') {
            return Err(PolicyError::new(
                "write the URL as https://HOST/PATH, with no user or password; \
                 store those as a secret, and name it in `secret`",
            ));
        } else if !secure && !scheme.eq_ignore_ascii_case("http") {
            return Err(refuse("is not a URL that starts with https:// or http://"));
        }
        let (host, port) = match authority.rsplit_once(':') {
            Some((host, port)) if !authority.ends_with(']') => {
                (host, port.parse().ok().filter(|port| *port != 0))
            }
            _ => (authority, Some(if secure { 443 } else { 80 })),
        };
        let port = port.ok_or_else(|| refuse("has a port that is not from 1 to 65535"))?;
        let slash = if rest.starts_with('/') { "" } else { "/" };
        let rest = format!("{slash}{rest}");
        let rest = escape_target(rest.as_bytes()).unwrap_or(rest).parse();
        let rest = rest.map_err(|_| refuse("has characters that must be percent-encoded"))?;
        Ok(Self { secure, target: Target { host: host.parse()?, port }, rest })
    }
}

/// Percent-encodes what clients send as it is, but a [`http::Uri`] cannot hold: `<` and `>`, a
/// backtick in the path, `"` in the query, and bytes that are not UTF-8. Browsers do the same.
/// Gives `None` for a target that has none of these.
pub fn escape_target(target: &[u8]) -> Option<String> {
    if !target.iter().any(|byte| matches!(byte, b'"' | b'<' | b'>' | b'`' | 0x80..)) {
        return None;
    }
    let (mut escaped, mut is_query) = (String::with_capacity(target.len()), false);
    for chunk in target.utf8_chunks() {
        for letter in chunk.valid().chars() {
            is_query |= letter == '?';
            match (letter, is_query) {
                ('<' | '>', _) | ('`', false) | ('"', true) => {
                    write!(escaped, "%{:02X}", u32::from(letter)).ok()?;
                }
                _ => escaped.push(letter),
            }
        }
        chunk.invalid().iter().try_for_each(|byte| write!(escaped, "%{byte:02X}")).ok()?;
    }
    (escaped.len() > target.len()).then_some(escaped)
}
