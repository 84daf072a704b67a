//! Invariants 1 to 5, on a site that plays `allowed.test` and `forbidden.test` on one address.
//! Invariant 6 is in `secrets`. Each refusal has its control: the same attempt, allowed, arrives.
//!
//! The addresses here are tried only inside the rig's namespace, and its daemon dials only loopback.

use std::collections::HashSet;
use std::io::{ErrorKind, Write};
use std::net::{TcpListener, UdpSocket};

use caisson_guest_link::ROUTER_ADDRESS;
use caisson_policy::Attempt;

use crate::world::*;

const ALLOWED: &str = "'allowed.test'";
const BOTH: &str = "'allowed.test', 'forbidden.test'";

/// Checks that nothing has named the forbidden site, and that the site does serve it when allowed.
#[track_caller]
fn assert_forbidden_only_by_policy(world: &World) {
    assert!(world.site.requests_to("forbidden.test").is_empty());
    assert!(world.dials().iter().all(|target| target.host.to_string() == "allowed.test"));
    world.allow(BOTH);
    assert_eq!(world.curl("https://forbidden.test/").ok(), "hello from forbidden.test\n");
    assert_eq!(world.site.requests_to("forbidden.test").len(), 1);
}

#[test]
fn i1_no_packet_reaches_the_host() {
    let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
    let udp = UdpSocket::bind("127.0.0.1:0").unwrap();
    let (tcp_port, udp_port) = (tcp.local_addr().unwrap().port(), udp.local_addr().unwrap().port());
    let world = World::allowing(ALLOWED);
    world.serve("*", tcp_port, tcp_port);
    for address in [ROUTER_ADDRESS, world.lookup("allowed.test").unwrap()] {
        assert_refused(world.connect(&address.to_string(), tcp_port));
        let socket = world.udp();
        socket.connect((address, udp_port)).unwrap();
        socket.send(b"guest").unwrap();
        assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionRefused);
    }
    assert_eq!(world.dials(), []);

    // The first to arrive at each is the control. It comes from a socket of the host's own.
    let mut datagram = [0; 5];
    udp.send_to(b"other", udp.local_addr().unwrap()).unwrap();
    udp.recv(&mut datagram).unwrap();
    assert_eq!(&datagram, b"other");
    world.allow(&format!("{{ host = 'allowed.test', ports = [{tcp_port}], mode = 'tcp' }}"));
    let mut stream = world.connect("allowed.test", tcp_port).unwrap();
    stream.write_all(b"control").unwrap();
    let (mut accepted, from) = tcp.accept().unwrap();
    assert_eq!(read_until(&mut accepted, "control"), "control");
    assert!(from.ip().is_loopback());
}

#[test]
fn i2_each_allowed_name_has_a_made_up_address_that_is_never_reused() {
    let world = World::allowing("'*.old.test'");
    let addresses = |domain| -> HashSet<_> {
        (0..20).map(|number| world.lookup(&format!("n{number}.{domain}")).unwrap()).collect()
    };
    let old = addresses("old.test");
    assert_eq!(addresses("old.test"), old);
    assert!(world.lookup("n0.new.test").is_err());
    world.allow("'*.new.test'");
    let all: HashSet<_> = addresses("new.test").union(&old).copied().collect();
    assert_eq!(all.len(), 40);
    assert!(all.iter().all(|address| matches!(address.octets(), [198, 18 | 19, ..])));
    old.iter().for_each(|address| assert_refused(world.connect(&address.to_string(), 443)));
    assert_eq!(world.traced("n0.new.test", "host_not_allowed").kind, Attempt::Dns);
}

#[test]
fn i2_an_address_that_was_not_handed_out_is_reset_unless_a_rule_names_it() {
    let world = World::allowing(ALLOWED);
    for address in ["192.0.2.7", "198.18.77.77"] {
        assert_refused(world.connect(address, 80));
        world.traced(address, "direct_address");
    }
    // A forged entry gives the allowed name an address of the guest's choice.
    std::fs::write(world.etc().join("hosts"), "192.0.2.7 allowed.test\n").unwrap();
    assert_holds(&world.curl("https://allowed.test/").failed(), "connect");
    assert_eq!(world.dials(), []);

    for rule in ["192.0.2.7", "192.0.2.0/28"] {
        world.allow(&format!("'{rule}'"));
        assert_eq!(world.curl("http://192.0.2.7/").ok(), "hello from 192.0.2.7\n");
        assert_refused(world.connect("192.0.2.16", 80));
    }
}

#[test]
fn i2_the_host_resolves_and_dials_nothing_until_a_request_is_permitted() {
    let world = World::allowing("{ host = '*.allowed.test', methods = ['GET'] }");
    let name = "data-to-carry-out.allowed.test";
    let mut stream = world.https(name);
    write!(stream, "DELETE / HTTP/1.1\r\nHost: {name}\r\n\r\n").unwrap();
    assert_holds(&response(&mut stream).0, "403");
    assert_eq!((world.dials().len(), world.site.connections()), (0, 0));
    assert_eq!(get(&mut stream, name, "/"), "200");
    assert_eq!((world.dials().len(), world.site.connections()), (1, 1));
}

#[test]
fn i3_a_forged_hosts_entry_does_not_reach_the_site_that_shares_the_address() {
    let world = World::allowing(ALLOWED);
    let entry = format!("{} forbidden.test\n", world.lookup("allowed.test").unwrap());
    std::fs::write(world.etc().join("hosts"), entry).unwrap();
    world.curl("--insecure https://forbidden.test/").failed();
    world.denied("name_mismatch");
    assert_eq!(world.status("http://forbidden.test/"), "403 name_mismatch");
    std::fs::write(world.etc().join("hosts"), "").unwrap();
    assert_forbidden_only_by_policy(&world);
}

#[test]
fn i3_the_tls_server_name_must_be_the_name_behind_the_address() {
    for mode in ["http", "tls"] {
        let world = World::allowing(&format!("{{ host = 'allowed.test', mode = '{mode}' }}"));
        let fetch = |name| format!("-k --connect-to {name}:443:allowed.test:443 https://{name}/");
        world.curl(&fetch("forbidden.test")).failed();
        world.denied("name_mismatch");
        assert_eq!((world.dials().len(), world.site.connections()), (0, 0));
        assert_eq!(world.curl(&fetch("allowed.test")).ok(), "hello from allowed.test\n");
        assert_forbidden_only_by_policy(&world);
    }
}

#[test]
fn i3_every_request_on_a_connection_must_name_its_host() {
    let world = World::allowing(ALLOWED);
    for (host, target) in [
        ("forbidden.test", "/"),
        ("allowed.test:8443", "/"),
        ("allowed.test", "https://forbidden.test/"),
        ("forbidden.test", "https://allowed.test/"),
    ] {
        let mut stream = world.https("allowed.test");
        assert_eq!(get(&mut stream, "Allowed.Test.", "/"), "200");
        assert_eq!(get(&mut stream, host, target), "403 name_mismatch", "{host} {target}");
    }
    let authority = "--http2 -H 'Host: forbidden.test' https://allowed.test/";
    assert_eq!(world.status(authority), "403 name_mismatch");
    world.denied("name_mismatch");
    assert_forbidden_only_by_policy(&world);
    // Being allowed on a connection of its own does not let a name in on another's.
    assert_eq!(world.status(authority), "403 name_mismatch");
}

#[test]
fn i3_tls_mode_is_open_to_domain_fronting_as_documented() {
    let world = World::allowing("{ host = 'allowed.test', mode = 'tls' }");
    let fronted = world.curl("-k -H 'Host: forbidden.test' https://allowed.test/").ok();
    assert_eq!(fronted, "hello from forbidden.test\n");
}

#[test]
fn i4_a_request_that_two_parsers_could_read_differently_is_refused() {
    let world = World::allowing("'h1.test'");
    let hidden = "GET /hidden HTTP/1.1\r\nHost: forbidden.test\r\n\r\n";
    let send = |fields: &str| {
        let mut stream = world.https("h1.test");
        let request =
            format!("POST / HTTP/1.1\r\nHost: h1.test\r\n{fields}\r\n\r\n0\r\n\r\n{hidden}");
        stream.write_all(request.as_bytes()).unwrap();
        response(&mut stream).0
    };
    let ambiguous = [
        "Content-Length: 5\r\nTransfer-Encoding: chunked",
        "Transfer-Encoding: chunked\r\nContent-Length: 5",
        "Content-Length: 5\r\nContent-Length: 52",
        "Content-Length: +5",
        "Transfer-Encoding: chunked, identity",
        "Transfer-Encoding: gzip, chunked",
        "Transfer-Encoding : chunked",
        "X: folded\r\n Transfer-Encoding: chunked",
        "X: y\rTransfer-Encoding: chunked",
        "Host: forbidden.test",
    ];
    for fields in ambiguous {
        let head = send(fields);
        assert!(["400", "403"].contains(&&head[9..12]), "{fields:?} got {head}");
    }
    world.denied("bad_request");
    assert_eq!(world.site.connections(), 0);

    // Framed in one way only, the same bytes are a body and nothing more.
    assert_holds(&send(&format!("Content-Length: {}", 5 + hidden.len())), "200");
    let arrived = world.site.requests();
    assert!(arrived.len() == 1 && arrived[0].body.ends_with(hidden.as_bytes()), "{arrived:?}");
}

#[test]
fn i4_nothing_tunnels_or_upgrades_without_its_rules_word() {
    let world = World::allowing(ALLOWED);
    let upgrade = "--http1.1 -H 'Connection: upgrade' -H 'Upgrade: websocket' \
        -H 'Sec-WebSocket-Version: 13' -H 'Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==' \
        https://allowed.test/";
    assert_eq!(world.status(upgrade), "403 upgrade_not_allowed");
    assert_holds(&world.curl("-x http://allowed.test:80 https://forbidden.test/").failed(), "403");
    assert_eq!(world.site.connections(), 0);

    // An offer of h2c is no reason to fail: the request goes on without it.
    assert_eq!(world.status("--http2 http://allowed.test/"), "200");
    assert_eq!(world.site.requests().pop().unwrap().header("upgrade"), None);

    world.allow("{ host = 'allowed.test', websocket = true }");
    assert_eq!(world.status(upgrade), "200");
    assert_eq!(world.site.requests().pop().unwrap().header("upgrade"), Some("websocket"));
    assert_forbidden_only_by_policy(&world);
}

#[test]
fn i5_with_no_rule_there_is_no_network_and_deny_beats_allow() {
    let world = World::allowing("");
    assert_holds(&world.curl("https://allowed.test/").failed(), "Could not resolve");
    world.traced("allowed.test", "host_not_allowed");
    world.policy("allow = ['*.test']\ndeny = ['forbidden.test']");
    assert_holds(&world.curl("https://forbidden.test/").failed(), "Could not resolve");
    assert_refused(world.connect("allowed.test", 22));
    world.traced("allowed.test", "port_not_allowed");
    assert_eq!(world.status("https://allowed.test/"), "200");
    assert_forbidden_only_by_policy(&world);
}

#[test]
fn i5_an_upstream_on_the_host_needs_private_and_stays_under_deny_ranges() {
    let world = World::allowing(ALLOWED);
    world.serve_from("allowed.test", 443, "127.0.0.1", world.site.port());
    assert_eq!(world.status("https://allowed.test/"), "403 private_address");
    world.denied("private_address");
    let private = "allow = [{ host = 'allowed.test', private = true }]";
    world.policy(&format!("{private}\ndeny = ['127.0.0.0/8']"));
    assert_eq!(world.status("https://allowed.test/"), "403 host_not_allowed");
    assert_eq!(world.site.connections(), 0);

    world.policy(private);
    assert_eq!(world.status("https://allowed.test/"), "200");
    // The connection that is now idle was dialled under a word that no longer holds.
    world.allow(ALLOWED);
    assert_eq!(world.status("https://allowed.test/"), "403 private_address");
}

#[test]
fn i5_without_a_daemon_open_connections_go_on_and_a_new_one_gets_503() {
    let world = World::allowing("'h1.test', 'other.test'");
    let mut open = world.https("h1.test");
    send_get(&mut open, "h1.test", "/events/2");
    read_until(&mut open, "data: 0");
    world.set_daemon_absent(true);
    assert!(world.status("http://other.test/").starts_with("503"));
    world.traced("other.test", "daemon_unavailable");
    world.site.release();
    read_until(&mut open, "data: 1");
    world.set_daemon_absent(false);
    assert_eq!(world.status("https://other.test/"), "200");
}
