//! The URLs of grants and registries.

use std::fmt;

use crate::PolicyError;
use crate::url::Url;

impl Url {
    /// The same for a URL whose host may start with `*.`, and whether it does.
    pub fn parse_wildcard(text: &str) -> Result<(Self, bool), PolicyError> {
        match text.split_once("://").and_then(|(a, b)| Some((a, b.strip_prefix("*.")?))) {
            Some((scheme, rest)) => Ok((Self::parse(&format!("{scheme}://{rest}"))?, true)),
            None => Ok((Self::parse(text)?, false)),
        }
    }

    /// The scheme and authority, without a default port.
    pub fn origin(&self) -> String {
        let (scheme, default) = if self.secure { ("https", ":443") } else { ("http", ":80") };
        let target = self.target.to_string();
        format!("{scheme}://{}", target.strip_suffix(default).unwrap_or(&target))
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.origin(), self.rest)
    }
}
