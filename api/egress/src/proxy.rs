//! A corporate proxy: its URL, the hosts that go around it, and the `CONNECT` exchange.
//!
//! No message repeats the URL, which may hold a password.

mod relay;

use std::io;
use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use caisson_policy::{Host, Target};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use self::relay::LOGIN_ADVICE;
pub use self::relay::Relays;
pub(crate) use self::relay::{MAX_RELAYS, Relay};

/// The longest head of an answer to `CONNECT`.
const MAX_HEAD: usize = 16 << 10;

/// How the operator has names sent to the proxy.
pub(crate) const JUDGES_ADVICE: &str = "the operator can set proxy_judges_addresses = true under \
    [upstream], once the proxy itself refuses private addresses";

/// The kind of error with which a proxy declines a tunnel, as opposed to failing to make it.
pub(crate) const NO_TUNNEL: io::ErrorKind = io::ErrorKind::Unsupported;

pub(crate) struct Proxy {
    /// A name, or an address without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The Base64 of its user and password.
    login: Option<String>,
}

impl Proxy {
    pub(crate) fn parse(url: &str) -> Result<Self, String> {
        const FORM: &str = "write it as http://[USER:PASSWORD@]HOST[:PORT]";
        let url = url.trim();
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        if !scheme.eq_ignore_ascii_case("http") {
            return Err(format!("only a plain HTTP proxy can be used; {FORM}"));
        }
        let (login, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let malformed = || format!("the proxy's host or port is malformed; {FORM}");
        let place = place.trim_end_matches('/');
        let authority: http::uri::Authority = place.parse().map_err(|_| malformed())?;
        let host = authority.host().trim_matches(['[', ']']).to_ascii_lowercase();
        let port = if authority.host() == place { Some(80) } else { authority.port_u16() };
        let port = port.filter(|&port| port != 0 && !host.is_empty()).ok_or_else(malformed)?;
        let login = (!login.is_empty()).then(|| {
            let login = if login.contains(':') { login.into() } else { format!("{login}:") };
            let login: Vec<u8> = percent_decode_str(&login).collect();
            base64::engine::general_purpose::STANDARD.encode(login)
        });
        Ok(Self { host, port, login })
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// What carries requests for `target` to `destination` without a tunnel.
    pub(crate) fn relay(&self, target: &Target, destination: String) -> Relay {
        Relay { target: target.clone(), destination, login: self.login.clone() }
    }

    /// Turns a connection to the proxy into one to `destination`.
    pub(crate) async fn tunnel(&self, to: &mut TcpStream, destination: &str) -> io::Result<()> {
        let header = |login| format!("Proxy-Authorization: Basic {login}\r\n");
        let authorization = self.login.as_ref().map(header).unwrap_or_default();
        let request =
            format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{authorization}\r\n");
        let broke = |error| io::Error::other(format!("it broke off: {error}"));
        to.write_all(request.as_bytes()).await.map_err(broke)?;
        // Byte by byte: what follows the head is the upstream's, which may speak first.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_HEAD {
                let why = format!("its answer has a head of more than {MAX_HEAD} bytes");
                return Err(io::Error::other(why));
            }
            head.push(to.read_u8().await.map_err(broke)?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut response = httparse::Response::new(&mut headers);
        let status = response.parse(&head).ok().and(response.code);
        let why = match status {
            Some(200..300) => return Ok(()),
            Some(status @ (401 | 407)) => format!("it answered {status}; {LOGIN_ADVICE}"),
            Some(403) if destination.parse::<SocketAddr>().is_ok() => {
                format!("it answered 403; if it takes only names, {JUDGES_ADVICE}")
            }
            Some(status) => format!("it answered {status}"),
            None => "its answer is not HTTP".into(),
        };
        let declined = matches!(status, Some(400 | 403 | 405 | 501));
        Err(io::Error::new(if declined { NO_TUNNEL } else { io::ErrorKind::Other }, why))
    }
}

/// Whether `no_proxy` exempts `target`. As for curl and Go, it lists, between commas or spaces: `*`,
/// names (which cover their subdomains), addresses and ranges, each with an optional port.
pub(crate) fn exempts(no_proxy: &str, target: &Target) -> bool {
    no_proxy.split([',', ' ', '\t']).filter(|entry| !entry.is_empty()).any(|entry| {
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) if host.ends_with(']') || !host.contains(':') => (host, Some(port)),
            _ => (entry, None),
        };
        port.is_none_or(|port| port.parse() == Ok(target.port)) && covers(host, &target.host)
    })
}

fn covers(entry: &str, host: &Host) -> bool {
    match host {
        _ if entry == "*" => true,
        Host::Name(name) => {
            let domain = entry.trim_start_matches('*').trim_matches('.').to_ascii_lowercase();
            let rest = name.as_str().strip_suffix(&domain);
            rest.is_some_and(|rest| rest.is_empty() || rest.ends_with('.'))
        }
        Host::Address(ip) => {
            let entry = entry.trim_matches(['[', ']']);
            entry.parse() == Ok(*ip) || entry.parse().is_ok_and(|range: IpNet| range.contains(ip))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn proxy_urls_are_read_in_their_usual_spellings() {
        for (url, host, port, basic) in [
            (" HTTP://Proxy.Corp:3128/ ", "proxy.corp", 3128, None),
            ("proxy.corp", "proxy.corp", 80, None),
            ("[::1]:8080", "::1", 8080, None),
            ("http://a%5Cb:p@ss%2F@proxy:1", "proxy", 1, Some("YVxiOnBAc3Mv")),
            ("http://token@proxy:1", "proxy", 1, Some("dG9rZW46")),
        ] {
            let proxy = Proxy::parse(url).unwrap();
            let sent = proxy.login.as_deref();
            assert_eq!((proxy.host.as_str(), proxy.port, sent), (host, port, basic));
        }
    }

    #[test]
    fn an_unusable_url_is_explained_without_its_password() {
        for rest in ["socks5://u:hunter2@p:1", "u:hunter2@p:70000", "u:hunter2@", "u:hunter2@p/x"] {
            let error = Proxy::parse(rest).err().unwrap();
            assert!(error.contains("write it as") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn no_proxy_covers_subdomains_ranges_and_ports_and_nothing_that_only_looks_alike() {
        let list = "Corp.Test, .a.test,*.b.test c.test:8443,10.0.0.0/8,::1,[fd00::1]:8443,,.";
        let exempt = |list, host: &str, port| {
            let name = |_| Host::Name(host.parse().unwrap());
            exempts(list, &Target { host: host.parse().map_or_else(name, Host::Address), port })
        };
        for host in ["corp.test", "x.corp.test", "a.test", "x.y.b.test", "10.9.9.9", "::1"] {
            assert!(exempt(list, host, 443), "{host}");
        }
        for host in ["notcorp.test", "corp.test.example", "c.test", "11.0.0.1", "fd00::1"] {
            assert!(!exempt(list, host, 443) && exempt("*", host, 443), "{host}");
        }
        assert!(exempt(list, "c.test", 8443) && exempt(list, "fd00::1", 8443));
    }
}
