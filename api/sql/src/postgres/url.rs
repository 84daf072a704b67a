//! Reads libpq's two forms of a connection string. No error quotes it, since in a malformed one any
//! part may be the password.

use std::collections::BTreeMap;

use caisson_model::{Error, Result};
use percent_encoding::percent_decode_str;

pub type Parameters = BTreeMap<String, String>;

pub fn parse(text: &str) -> Result<Parameters> {
    let text = text.trim();
    let url = ["postgres://", "postgresql://"].iter().find_map(|scheme| text.strip_prefix(scheme));
    let mut parameters = url.map_or_else(|| parse_pairs(text), parse_url).ok_or_else(|| {
        Error::invalid(
            "the database's URL is malformed; write postgres://USER:PASSWORD@HOST:PORT/NAME, \
             and percent-encode the password",
        )
    })?;
    parameters.retain(|_, value| !value.is_empty());
    Ok(parameters)
}

fn parse_url(url: &str) -> Option<Parameters> {
    let (url, query) = url.split_once('?').unwrap_or((url, ""));
    let (credentials, url) = url.rsplit_once('@').unwrap_or(("", url));
    let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
    let (servers, name) = url.split_once('/').unwrap_or((url, ""));
    let (hosts, ports): (Vec<_>, Vec<_>) =
        servers.split(',').map(split_port).collect::<Option<_>>()?;
    let (hosts, ports) = (hosts.join(","), ports.join(","));
    let parts = [("user", user), ("password", password), ("dbname", name)];
    let parts = parts.into_iter().chain([("host", &*hosts), ("port", &*ports)]).map(Some);
    let pairs = query.split('&').filter(|pair| !pair.is_empty()).map(|pair| pair.split_once('='));
    let decode = |text: &str| Some(percent_decode_str(text).decode_utf8().ok()?.into_owned());
    parts.chain(pairs).map(|pair| Some((decode(pair?.0)?, decode(pair?.1)?))).collect()
}

fn split_port(server: &str) -> Option<(&str, &str)> {
    match server.strip_prefix('[') {
        None => Some(server.split_once(':').unwrap_or((server, ""))),
        Some(rest) => rest.split_once("]:").or_else(|| Some((rest.strip_suffix(']')?, ""))),
    }
}

fn parse_pairs(mut text: &str) -> Option<Parameters> {
    let mut parameters = Parameters::new();
    while !text.is_empty() {
        let (key, rest) = text.split_once('=')?;
        let rest = rest.trim_start();
        let is_quoted = rest.starts_with('\'');
        let (mut chars, mut value) = (rest[usize::from(is_quoted)..].chars(), String::new());
        loop {
            match chars.next() {
                None if is_quoted => return None,
                None => break,
                Some('\\') => value.push(chars.next()?),
                Some('\'') if is_quoted => break,
                Some(space) if space.is_whitespace() && !is_quoted => break,
                Some(other) => value.push(other),
            }
        }
        parameters.insert(key.trim_end().into(), value);
        text = chars.as_str().trim_start();
    }
    Some(parameters)
}
