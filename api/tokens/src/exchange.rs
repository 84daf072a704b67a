//! One request to a token service, and what came of it.

use std::time::Duration;

use caisson_model::{Error, Result};
use caisson_policy::Target;
use http::StatusCode;
use url::{Position, Url};

/// The longest token, in bytes.
pub const MAX_TOKEN: usize = 16 << 10;

/// Where a token service is.
#[derive(Debug, Clone)]
pub struct Endpoint {
    pub target: Target,
    url: Url,
}

/// A `POST`.
pub struct Request {
    pub endpoint: Endpoint,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

pub struct Answer {
    /// Or what the service did instead, as in "answered 400".
    pub issued: Result<Issued, String>,
    /// It replaces the one that was sent, even if no token came with it.
    pub refresh_token: Option<String>,
}

pub struct Issued {
    pub token: String,
    /// For an AWS role, the id and the key that go with that session token.
    pub key: Option<(String, String)>,
    pub life: Option<Duration>,
}

impl Endpoint {
    /// The error does not quote the URL, which may hold a login.
    pub(crate) fn parse(field: &str, text: &str) -> Result<Self> {
        let refused = |why: &str| Error::invalid(format!("`{field}` {why}"));
        let url = Url::parse(text).map_err(|error| refused(&format!("is no URL: {error}")))?;
        if url.scheme() != "https" {
            return Err(refused("must start with https://, as secrets are sent there"));
        } else if !url.username().is_empty() || url.password().is_some() {
            return Err(refused("cannot hold a login"));
        }
        let host = url.host_str().unwrap_or_default().parse();
        let host = host.map_err(|error| refused(&format!("has no usable host: {error}")))?;
        Ok(Self { target: Target { host, port: url.port().unwrap_or(443) }, url })
    }

    /// The value of `Host`.
    pub fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    pub fn path_and_query(&self) -> &str {
        &self.url[Position::BeforePath..Position::AfterQuery]
    }
}

impl From<Result<Issued, String>> for Answer {
    fn from(issued: Result<Issued, String>) -> Self {
        Self { issued, refresh_token: None }
    }
}

/// Whether a header can carry it.
pub(crate) fn is_usable(token: &str) -> bool {
    (1..=MAX_TOKEN).contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic())
}

/// For an answer without a token. `known` has the codes that may be shown, each with its advice.
pub(crate) fn refusal(status: StatusCode, code: Option<&str>, known: &[(&str, &str)]) -> String {
    let status = status.as_u16();
    match known.iter().find(|(known, _)| Some(*known) == code) {
        Some((code, advice)) => format!("answered {status} `{code}`: {advice}"),
        None if (200..300).contains(&status) => "gave no usable token".into(),
        None if (300..400).contains(&status) => {
            format!("answered {status}, and redirects are not followed")
        }
        None => format!("answered {status}"),
    }
}
