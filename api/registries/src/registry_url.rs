//! One configured URL, with its credentials taken out of it.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use caisson_policy::{InjectSpec, Secret, Site};
use percent_encoding::percent_decode_str;
use url::Url;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct RegistryUrl {
    /// With no user or password, and a final slash.
    pub url: Url,
    /// That slash was written. uv tells the two spellings apart.
    has_slash: bool,
    login: Option<(Secret, Secret)>,
    /// The line of `sources.list` that it came in, with no credentials.
    source: Option<String>,
}

impl RegistryUrl {
    /// Reads a URL, or a line of apt's `sources.list`. No error repeats it: it may hold a password.
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        const NOT_A_URL: &str = "write each URL as https://[USER:PASSWORD@]HOST[:PORT]/PATH, \
                                 with any `/`, `#` or `@` in the password percent-encoded";
        let words: Vec<_> = text.split_whitespace().collect();
        let position = words.iter().position(|word| word.contains("://")).ok_or(NOT_A_URL)?;
        let written = words[position].strip_prefix("sparse+").unwrap_or(words[position]);
        let mut url = Url::parse(written).map_err(|_| NOT_A_URL)?;
        if !matches!(url.scheme(), "http" | "https") || url.fragment().is_some() {
            return Err(NOT_A_URL);
        }
        let decoded = |part| Secret::new(percent_decode_str(part).decode_utf8_lossy().into_owned());
        let password = url.password().unwrap_or_default();
        let login = (!url.username().is_empty() || !password.is_empty())
            .then(|| (decoded(url.username()), decoded(password)));
        url.set_username("").and(url.set_password(None)).map_err(|()| NOT_A_URL)?;
        let has_slash = url.path().ends_with('/');
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));

        let (before, after) = (words[..position].join(" "), words[position + 1..].join(" "));
        let source = match (before.starts_with("deb"), before.is_empty(), after.is_empty()) {
            (_, true, true) => None,
            (_, _, true) => return Err("a line for apt needs its suite: \"deb URL SUITE main\""),
            _ if after.contains("://") => return Err("write each URL as a string of its own"),
            (true, ..) => Some(format!("{before} {url} {after}")),
            (_, true, _) => Some(format!("deb {url} {after}")),
            _ => Some(format!("deb {before} {url} {after}")),
        };
        Ok(Self { url, has_slash, login, source })
    }

    /// A place that a registry named, which gets no credential of its own.
    pub fn discovered(mut url: Url) -> Option<Self> {
        url.set_username("").and(url.set_password(None)).ok()?;
        url.set_query(None);
        url.set_fragment(None);
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        let is_http = matches!(url.scheme(), "http" | "https");
        is_http.then_some(Self { url, has_slash: true, login: None, source: None })
    }

    /// The `Authorization` header for the daemon's own requests.
    pub fn authorization(&self) -> Option<Secret> {
        self.login.as_ref().map(|login| Secret::new(format!("Basic {}", basic(login))))
    }

    /// The site, which injects the secret given with it under `secret_name`.
    pub fn site(&self, secret_name: &str) -> (Site, Option<Secret>) {
        let mut inject = InjectSpec::default();
        inject.secret = secret_name.to_owned();
        let (credential, secret) = (self.login.as_ref())
            .map(|login @ (user, password)| match password.expose() {
                // In `https://TOKEN@host` the user is the secret, and must not show in a rule.
                "" | "x-oauth-basic" => {
                    inject.format = Some("Basic {}".to_owned());
                    (inject, Secret::new(basic(login)))
                }
                _ => {
                    inject.basic_user = Some(user.expose().into());
                    (inject, password.clone())
                }
            })
            .unzip();
        let url = self.url.as_str();
        let url = if self.has_slash { url } else { url.trim_end_matches('/') };
        (Site { url: url.to_owned(), credential, source: self.source.clone() }, secret)
    }
}

fn basic((user, password): &(Secret, Secret)) -> String {
    STANDARD.encode(format!("{}:{}", user.expose(), password.expose()))
}
