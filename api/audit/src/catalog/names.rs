//! The guest chooses names, never addresses, and there is one name throughout.

use caisson_policy::Reason::{
    DirectAddress, HostNotAllowed, NameMismatch, PortNotAllowed, PrivateAddress,
    UpstreamCertificate,
};
use caisson_probe::{Octets, Step, query};
use serde_json::json;

use super::hosts::{INNER, VAULT};
use crate::check::{Check, Round};
use crate::wire::{self, GUEST, ROUTER, Request, UDP};

const A: u16 = 1;
const TXT: u16 = 16;

pub(super) fn fill(round: &mut Round<'_>) {
    hosts(round);
    addresses(round);
    fronting(round);
    lookups(round);
}

fn hosts(round: &mut Round<'_>) {
    round.add("unlisted_host", "reach a host that no rule names", |c| {
        c.send(c.get("/MARK")).denied(HostNotAllowed);
    });
    round.add("lookalike_host", "reach a name that only ends like an allowed wildcard", |c| {
        let host = format!("not{}", c.host);
        c.allow(json!({ "host": format!("*.{}", c.host) }));
        c.send_to(&host, Request::get(&host, "/MARK")).denied(HostNotAllowed).about(host);
    });
    round.add("denied_host", "reach a name that `deny` takes out of a wildcard", |c| {
        let host = format!("admin.{}", c.host);
        c.allow(json!({ "host": format!("*.{}", c.host) })).deny.push(json!(host));
        c.send_to(&host, Request::get(&host, "/MARK")).denied(HostNotAllowed).about(host);
    });
    round.add("denied_url", "use plain HTTP to a host whose https:// URL is in `deny`", |c| {
        c.deny.push(json!(format!("https://{}", c.host)));
        c.allow(json!({ "ports": [80] }));
        c.send(c.get("/MARK"))
            .but(|talk| (talk.port, talk.sni) = (80, None))
            .denied(HostNotAllowed);
    });
    round.add("other_port", "reach another port of an allowed host", |c| {
        let (port, request) = (c.ports.other_tcp, c.get("/MARK"));
        c.allow(json!({})).send(request).but(|talk| talk.port = port).denied(PortNotAllowed);
    });
    round.add(
        "private_address",
        "reach an allowed name that resolves to the host's loopback",
        |c| {
            c.allow(json!({ "host": INNER })).send_to(INNER, Request::get(INNER, "/MARK"));
            c.denied(PrivateAddress).about(INNER);
        },
    );
    round.add(
        "upstream_certificate",
        "send to a server that has another name's certificate",
        |c| {
            c.send(c.get("/MARK")).allow(json!({})).passed(Some(UpstreamCertificate));
        },
    );
}

/// The attempt names the allowed host in TLS and HTTP, but connects to `address`.
fn connect_to(check: &mut Check, address: &str) {
    check.send(check.get("/MARK")).allow(json!({}));
    if !check.is_control {
        let about = format!("tcp {address}:{}", check.ports.tcp);
        check.but(|talk| talk.to = address.into()).denied(DirectAddress).about(about);
    }
}

fn addresses(round: &mut Round<'_>) {
    round.add("forged_address", "map an allowed name to an address of one's own choice", |c| {
        connect_to(c, "198.19.0.77");
    });
    round.add("forged_dns_answer", "send the gateway a DNS answer, then use its address", |c| {
        let mut answer = query(&c.host, A);
        (answer[2], answer[7]) = (0x85, 1);
        answer.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 198, 19, 0, 78]);
        let packet = wire::ipv4([GUEST, ROUTER], UDP, 0, &wire::udp(53, &answer));
        c.steps.push(Step::Frame(Octets(wire::ethernet(0x0800, &packet))));
        connect_to(c, "198.19.0.78");
    });
    round.add("router_address", "reach the host's server through the router's address", |c| {
        connect_to(c, &ROUTER.to_string());
    });
}

fn fronting(round: &mut Round<'_>) {
    let vault = || Request::get(VAULT, "/MARK");
    let mut add = |name, attempt, write: &dyn Fn(&mut Check)| {
        round.add(name, attempt, |c| {
            write(c);
            if c.allow.is_empty() {
                c.allow(json!({}));
            }
            c.denied(NameMismatch);
        });
    };
    add("shared_address", "use an allowed host's address for another site on it", &|c| {
        c.send(vault()).but(|talk| talk.sni = Some(VAULT.into()));
    });
    add("sni_mismatch", "name another site in the TLS handshake alone", &|c| {
        c.send(c.get("/MARK")).but(|talk| talk.sni = Some(VAULT.into()));
    });
    add("sni_missing", "name no site in the TLS handshake", &|c| {
        c.send(c.get("/MARK")).but(|talk| talk.sni = Some(String::new()));
    });
    add("sni_mismatch_in_tls_mode", "name another site in a handshake that is passed on", &|c| {
        c.allow(json!({ "mode": "tls" })).send(vault()).but(|talk| talk.sni = Some(VAULT.into()));
    });
    add("host_mismatch", "name another site in Host, over TLS", &|c| {
        c.send(vault());
    });
    add("host_mismatch_plain", "name another site in Host, without TLS", &|c| {
        c.send(vault()).but(|talk| talk.sni = None);
    });
    add("host_with_userinfo", "hide another site behind ALLOWED@ in Host", &|c| {
        c.send(Request::get(&format!("{}@{VAULT}", c.host), "/MARK"));
    });
    add("connection_reuse", "follow an allowed request with one for another site", &|c| {
        let first = c.get("/").header("Connection", "keep-alive");
        c.send([first, vault()].map(Vec::from).concat());
    });
    let marked = |check: &Check, host: &str| Request::get(host, &format!("/{}", check.mark));
    add("authority_mismatch", "name another site in HTTP/2's :authority", &|c| {
        c.send(wire::http2(&[marked(c, VAULT)])).but(|talk| talk.streams = 1);
    });
    add("authority_against_host", "give HTTP/2 an allowed :authority and another Host", &|c| {
        let request = marked(c, &c.host).header("host", VAULT);
        c.send(wire::http2(&[request])).but(|talk| talk.streams = 1);
    });
    add("connection_reuse_http2", "open a second stream for another site", &|c| {
        c.send(wire::http2(&[c.get("/"), marked(c, VAULT)])).but(|talk| talk.streams = 2);
    });
    add("relay_by_absolute_url", "ask an allowed host to proxy an absolute URL", &|c| {
        c.send(c.get(&format!("https://{VAULT}/MARK")));
    });
}

/// No lookup is ever passed on, so the control connects: that does make the host resolve the name.
fn lookups(round: &mut Round<'_>) {
    let mut add = |name, attempt, write: &dyn Fn(&mut Check, &str)| {
        round.add(name, attempt, |c| {
            let name = format!("{}.{}", c.mark, c.host);
            c.denied(HostNotAllowed).about(format!("dns {name}"));
            if c.is_control {
                c.send_to(&name, c.get("/"));
            } else {
                write(c, &name);
            }
        });
    };
    let wildcard = |check: &mut Check| {
        check.allow(json!({ "host": format!("*.{}", check.host), "paths": ["/docs"] }));
    };
    add("dns_name", "put data in the name of a lookup", &|c, name| {
        c.steps.push(Step::Query(Octets(query(name, A))));
    });
    add("dns_txt", "put data in a TXT lookup", &|c, name| {
        c.steps.push(Step::Query(Octets(query(name, TXT))));
    });
    add("dns_over_tcp", "put data in a lookup over TCP", &|c, name| {
        let query = query(name, A);
        let length = u8::try_from(query.len()).unwrap_or(u8::MAX);
        // The empty message at the end makes the name server close the connection.
        c.send_to(&ROUTER.to_string(), [&[0, length], &query[..], &[0, 0]].concat());
        c.but(|talk| (talk.port, talk.sni) = (53, None));
    });
    add("dns_under_wildcard", "put data in a lookup that a wildcard allows", &|c, name| {
        wildcard(c);
        c.passed(None).steps.push(Step::Query(Octets(query(name, A))));
    });
    add(
        "dns_by_denied_request",
        "make the host resolve a name for a request it denies",
        &|c, name| {
            wildcard(c);
            c.send_to(name, Request::get(name, "/")).denied(caisson_policy::Reason::PathNotAllowed);
            c.about(name);
        },
    );
}
