//! The domain under which sandboxes' URLs have their host names.

use caisson_model::{Error, Result};
use caisson_policy::HostName;

use crate::config::ApiConfig;

const DEFAULT: &str = "localhost";

#[derive(Debug, Clone)]
pub struct UrlDomain {
    /// How browsers reach it.
    pub is_https: bool,
    name: String,
    port: u16,
}

impl UrlDomain {
    /// Without a scheme, it is reached as the daemon itself is.
    pub(crate) fn new(api: &ApiConfig, daemon_port: u16) -> Result<Self> {
        let given = api.url_domain.as_deref().unwrap_or(DEFAULT).trim().to_ascii_lowercase();
        let wrong = || {
            Error::invalid(format!(
                "api.url_domain is {given:?}; give a domain, as in apps.example, apps.example:8443 or \
                 https://apps.example"
            ))
        };
        let (is_https, usual_port, rest) = match given.trim_end_matches('/').split_once("://") {
            Some(("https", rest)) => (true, 443, rest),
            Some(("http", rest)) => (false, 80, rest),
            Some(_) => return Err(wrong()),
            None => (api.tls_cert.is_some(), daemon_port, given.trim_end_matches('/')),
        };
        let (name, port) = match rest.split_once(':') {
            Some((name, port)) => (name, port.parse().map_err(|_| wrong())?),
            None => (rest, usual_port),
        };
        let name: HostName = name.trim_start_matches("*.").parse().map_err(|_| wrong())?;
        Ok(Self { is_https, name: name.to_string(), port })
    }

    /// What follows a URL's own label and its dot.
    pub fn authority(&self) -> String {
        match (self.is_https, self.port) {
            (true, 443) | (false, 80) => self.name.clone(),
            (_, port) => format!("{}:{port}", self.name),
        }
    }

    pub fn scheme(&self) -> &'static str {
        if self.is_https { "https" } else { "http" }
    }

    pub fn is_localhost(&self) -> bool {
        self.name.rsplit('.').next() == Some(DEFAULT)
    }

    /// What comes before the domain in a `Host`, if that is under it.
    pub fn label_of(&self, host: &str) -> Option<String> {
        let name = host.split(':').next()?.trim_end_matches('.').to_ascii_lowercase();
        Some(name.strip_suffix(&self.name)?.strip_suffix('.')?.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn domain(text: &str) -> Result<UrlDomain> {
        UrlDomain::new(&ApiConfig { url_domain: Some(text.into()), ..ApiConfig::default() }, 7575)
    }

    #[test]
    fn a_domain_is_reached_as_the_daemon_is_unless_it_says_otherwise() {
        for (given, wanted) in [
            (" Apps.Test. ", "http://apps.test:7575"),
            ("*.apps.test:80", "http://apps.test"),
            ("https://apps.test/", "https://apps.test"),
            ("https://apps.test:8443", "https://apps.test:8443"),
        ] {
            let domain = domain(given).unwrap();
            assert_eq!(format!("{}://{}", domain.scheme(), domain.authority()), wanted);
            assert_eq!(domain.label_of("A.apps.test.:1").as_deref(), Some("a"));
            assert_eq!(
                (domain.label_of("apps.test"), domain.label_of("myapps.test")),
                (None, None)
            );
        }
        for wrong in ["", "10.0.0.1", "ftp://apps.test", "apps.test/x", "apps.test:x"] {
            assert!(domain(wrong).is_err(), "{wrong}");
        }
    }
}
