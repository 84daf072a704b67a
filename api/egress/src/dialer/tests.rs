//! Addresses other than loopback meet only `route`, which connects to nothing. The resolver is
//! given a hosts file and no name server.

mod fleet;
mod proxies;

use std::time::Duration;

use caisson_policy::Host;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::*;
use crate::resolver::Resolver;
use crate::{Relays, UpstreamConfig};

const HOSTS: &str = "127.0.0.1 local.test\n::1 local.test\n10.0.0.1 inner.test mixed.test
93.184.216.2 Public.Test mixed.test # a comment\n::ffff:169.254.169.254 metadata.test\n";

fn dialer(config: &str, variables: &[(&str, &str)]) -> (Dialer, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("hosts"), HOSTS).unwrap();
    let variable = |name: &str| Some(variables.iter().find(|pair| pair.0 == name)?.1.to_owned());
    let mut dialer = Dialer::with_environment(&toml::from_str(config).unwrap(), variable).unwrap();
    dialer.resolver = Resolver::new(dir.path().join("hosts"), dir.path().join("resolv.conf"));
    (dialer, dir)
}

fn target(host: &str, port: u16) -> Target {
    let name = |_| Host::Name(host.parse().unwrap());
    Target { host: host.parse().map_or_else(name, Host::Address), port }
}

fn operator(private: bool) -> Purpose<'static> {
    Purpose { private, ..Purpose::default() }
}

async fn decision(dialer: &Dialer, host: &str, private: bool) -> String {
    let listed = |allowed: Vec<AllowedAddress>| {
        allowed.iter().map(|ip| ip.address().to_string()).collect::<Vec<_>>().join(" ")
    };
    match dialer.route(&target(host, 443), operator(private), |_| Ok(())).await {
        Ok(Route::Direct(allowed)) => listed(allowed),
        Ok(Route::Tunnel(proxy, allowed)) => format!("{} via {}", listed(allowed), proxy.host),
        Ok(Route::TunnelByName(proxy)) => format!("{host}:443 via {}", proxy.host),
        Err(error) => error.reason.as_str().to_owned(),
    }
}

#[tokio::test]
async fn a_name_is_judged_by_the_addresses_that_it_has_now() {
    let (dialer, dir) = dialer("", &[]);
    for (host, private, expected) in [
        ("public.test", false, "93.184.216.2:443"),
        ("inner.test", false, "private_address"),
        ("inner.test", true, "10.0.0.1:443"),
        ("mixed.test", false, "93.184.216.2:443"),
        ("local.test", false, "private_address"),
        ("local.test", true, "127.0.0.1:443 [::1]:443"),
        ("metadata.test", true, "forbidden_address"),
        ("::ffff:10.0.0.1", false, "private_address"),
        ("::ffff:10.0.0.1", true, "10.0.0.1:443"),
        ("unknown.test", true, "upstream_unresolved"),
    ] {
        assert_eq!(decision(&dialer, host, private).await, expected, "{host}");
    }
    std::fs::write(dir.path().join("hosts"), "10.0.0.1 public.test").unwrap();
    assert_eq!(decision(&dialer, "public.test", false).await, "private_address");
}

#[tokio::test]
async fn a_listed_name_needs_no_private_but_reaches_neither_link_local_nor_the_daemon() {
    let hosts = "[hosts]\n'Public.Test.' = '127.0.0.1'\n'link.test' = '169.254.0.1'";
    let (dialer, _dir) = dialer(hosts, &[]);
    assert_eq!(decision(&dialer, "public.test", false).await, "127.0.0.1:443");
    assert_eq!(decision(&dialer, "link.test", true).await, "forbidden_address");
    dialer.forbid_port(443);
    assert_eq!(decision(&dialer, "public.test", true).await, "forbidden_address");
}

#[tokio::test]
async fn a_key_reaches_only_the_web_ports_of_a_listed_name_or_those_that_its_entry_names() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let hosts = format!(
        "[hosts]\n'bare.test' = '127.0.0.1'\n'one.test' = '127.0.0.1:{port}'
         'table.test' = {{ address = '127.0.0.1', ports = [1, {port}] }}
         'other.test' = '127.0.0.1:1'"
    );
    let (dialer, _dir) = dialer(&hosts, &[]);
    let refused = Some(Reason::PortNotAllowed);
    for (name, key, operator) in [
        ("bare.test", refused, None),
        ("one.test", None, None),
        ("table.test", None, None),
        ("other.test", refused, refused),
    ] {
        let to = target(name, port);
        let reasons = [
            dialer.dial_for_key(&to, false, |_| Ok(())).await,
            dialer.dial_for_key(&to, true, |_| Ok(())).await,
            dialer.dial(&to, false).await,
        ];
        assert_eq!(reasons.map(|it| Some(it.err()?.reason)), [key, operator, operator], "{name}");
    }
    let key = Purpose { for_key: true, ..Purpose::default() };
    for port in [80, 443] {
        assert!(dialer.route(&target("bare.test", port), key, |_| Ok(())).await.is_ok());
        assert!(dialer.route(&target("one.test", port), key, |_| Ok(())).await.is_err());
    }
}

#[test]
fn a_malformed_entry_of_hosts_says_how_to_write_it() {
    for (entry, advice) in [
        ("'localhost:80'", "write an IP address"),
        ("'127.0.0.1:0'", "write an IP address"),
        ("{ address = '127.0.0.1', ports = [] }", "`ports` is empty"),
        ("{ address = '127.0.0.1', port = 9200 }", "ports = [PORT]"),
        ("{ address = '127.0.0.1', ports = [0] }", "from 1 to 65535"),
    ] {
        let error = toml::from_str::<UpstreamConfig>(&format!("hosts = {{ 'a.test' = {entry} }}"));
        assert!(error.unwrap_err().message().contains(advice), "{entry}");
    }
}

#[tokio::test]
async fn the_proxy_gets_only_addresses_that_were_judged() {
    let (dialer, _dir) = dialer("proxy = 'proxy.test:3128'", &[]);
    for (host, private, expected) in [
        ("public.test", false, "93.184.216.2:443 via proxy.test"),
        ("mixed.test", false, "93.184.216.2:443 via proxy.test"),
        ("inner.test", false, "private_address"),
        ("inner.test", true, "10.0.0.1:443 via proxy.test"),
        ("unknown.test", false, "upstream_unresolved"),
        ("unknown.test", true, "upstream_unresolved"),
    ] {
        assert_eq!(decision(&dialer, host, private).await, expected, "{host}");
    }
    let error = dialer.route(&target("unknown.test", 443), operator(false), |_| Ok(())).await;
    assert!(error.err().unwrap().message.contains("proxy_judges_addresses = true"));
}

#[tokio::test]
async fn a_proxy_that_cannot_reach_one_address_is_asked_for_the_next() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let at = listener.local_addr().unwrap();
    let (dialer, _dir) = dialer(&format!("proxy = '{at}'"), &[]);
    let proxy = async {
        [
            answer(&listener, b"HTTP/1.1 503 No\r\n\r\n").await,
            answer(&listener, b"HTTP/1.1 200 OK\r\n\r\n").await,
        ]
    };
    let target = target("local.test", 22);
    let ([first, second], dialled) = tokio::join!(proxy, dialer.dial(&target, true));
    assert!(first.starts_with("CONNECT 127.0.0.1:22 ") && second.starts_with("CONNECT [::1]:22 "));
    assert_eq!(dialled.unwrap().1, format!("[::1]:22 via {at}"));
}

#[tokio::test]
async fn a_proxy_that_judges_gets_what_is_neither_exempt_nor_loopback_nor_known_to_be_private() {
    let variables = [("https_proxy", "proxy.test:3128"), ("NO_PROXY", "public.test")];
    let (dialer, _dir) =
        dialer("proxy_judges_addresses = true\nhosts = { 'listed.test' = '10.0.0.2' }", &variables);
    for (host, private, expected) in [
        ("unknown.test", false, "unknown.test:443 via proxy.test"),
        ("public.test", false, "93.184.216.2:443"),
        ("listed.test", false, "10.0.0.2:443 via proxy.test"),
        ("mixed.test", false, "private_address"),
        ("mixed.test", true, "mixed.test:443 via proxy.test"),
        ("169.254.169.254", true, "forbidden_address"),
        ("2606:2800::2", false, "[2606:2800::2]:443 via proxy.test"),
        ("127.0.0.1", true, "127.0.0.1:443"),
    ] {
        assert_eq!(decision(&dialer, host, private).await, expected, "{host}");
    }
}

#[tokio::test]
async fn a_veto_takes_an_address_out_of_a_names_route() {
    let (dialer, _dir) = dialer("", &[]);
    let inner = "10.0.0.1:443".parse().unwrap();
    let denial = Denial { reason: Reason::HostNotAllowed, detail: "denied".into(), rule: None };
    let veto = |address| if address == inner { Err(denial.clone()) } else { Ok(()) };
    let refusal = dialer.route(&target("inner.test", 443), operator(true), veto).await.err();
    assert_eq!(refusal, Some(denial.clone().into()));
    let translated = dialer.route(&target("64:ff9b::10.0.0.1", 443), operator(true), veto).await;
    assert_eq!(translated.err(), refusal);
    let route = dialer.route(&target("mixed.test", 443), operator(true), veto).await;
    assert!(
        matches!(route, Ok(Route::Direct(left)) if left.len() == 1 && left[0].address() != inner)
    );
}

#[tokio::test]
async fn an_unusable_proxy_variable_never_means_a_direct_connection() {
    let (dialer, _dir) = dialer("", &[("HTTPS_PROXY", "socks5://proxy.test")]);
    let error =
        dialer.route(&target("public.test", 443), operator(false), |_| Ok(())).await.err().unwrap();
    assert!(error.message.contains("HTTPS_PROXY: only a plain HTTP proxy"), "{}", error.message);
}

#[tokio::test]
async fn a_name_is_reached_on_whichever_of_its_addresses_listens() {
    let (dialer, _dir) = dialer("", &[]);
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let listening = listener.local_addr().unwrap();
    let (stream, address) =
        dialer.dial(&target("local.test", listening.port()), true).await.unwrap();
    assert_eq!(address, listening.to_string());
    assert_eq!(listener.accept().await.unwrap().1, stream.local_addr().unwrap());
    assert!(dialer.host_network().unwrap().own.contains(&listening.ip()));
}

/// Gives `reply` to the next request, and returns that.
async fn answer(listener: &TcpListener, reply: &[u8]) -> String {
    let mut stream = BufReader::new(listener.accept().await.unwrap().0);
    let mut request = String::new();
    while !request.ends_with("\r\n\r\n") {
        assert_ne!(stream.read_line(&mut request).await.unwrap(), 0);
    }
    stream.write_all(reply).await.unwrap();
    request
}
