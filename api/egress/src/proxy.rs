//! A corporate proxy: its URL, the hosts that go around it, and the `CONNECT` exchange.
//!
//! No message repeats the URL, which may hold a password.

use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use caisson_policy::{Host, Target};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// The longest head of an answer to `CONNECT`.
const MAX_HEAD: usize = 16 << 10;

/// How the operator has names sent to the proxy.
pub(crate) const JUDGES_ADVICE: &str = "the operator can set proxy_judges_addresses = true under \
    [upstream], once the proxy itself refuses private addresses";

pub(crate) struct Proxy {
    /// A name, or an address without brackets.
    pub(crate) host: String,
    pub(crate) port: u16,
    /// The whole header line, or nothing.
    authorization: String,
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
        let mut authorization = String::new();
        if !login.is_empty() {
            let login = if login.contains(':') { login.into() } else { format!("{login}:") };
            let login: Vec<u8> = percent_decode_str(&login).collect();
            let basic = base64::engine::general_purpose::STANDARD.encode(login);
            authorization = format!("Proxy-Authorization: Basic {basic}\r\n");
        }
        Ok(Self { host, port, authorization })
    }

    pub(crate) fn is_on_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }

    /// Turns a connection to the proxy into one to `destination`.
    pub(crate) async fn tunnel(&self, to: &mut TcpStream, destination: &str) -> Result<(), String> {
        let Self { authorization, .. } = self;
        let request =
            format!("CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n{authorization}\r\n");
        let broke = |error| format!("it broke off: {error}");
        to.write_all(request.as_bytes()).await.map_err(broke)?;
        // Byte by byte: what follows the head is the upstream's, which may speak first.
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
            if head.len() == MAX_HEAD {
                return Err(format!("its answer has a head of more than {MAX_HEAD} bytes"));
            }
            head.push(to.read_u8().await.map_err(broke)?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut response = httparse::Response::new(&mut headers);
        match response.parse(&head).ok().and(response.code) {
            Some(200..300) => Ok(()),
            Some(status @ (401 | 407)) => Err(format!(
                "it answered {status}; put the right credentials in its URL, as USER:PASSWORD@HOST"
            )),
            Some(403) if destination.parse::<SocketAddr>().is_ok() => {
                Err(format!("it answered 403; if it takes only names, {JUDGES_ADVICE}"))
            }
            Some(status) => Err(format!("it answered {status}")),
            None => Err("its answer is not HTTP".into()),
        }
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
            let sent = proxy.authorization.split_whitespace().last();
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
