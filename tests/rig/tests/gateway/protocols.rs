//! What is not a plain request: gRPC, WebSocket, PostgreSQL and SSH; and the host's own world.

use std::io::Write;

use caisson_egress::UpstreamConfig;
use caisson_rig::{LISTED, LISTED_V6, Rig, Scripted, Server, Site, TestCa};

use crate::world::*;

fn masked_bearer() -> String {
    format!("Bearer {}", "*".repeat(SECRET.len()))
}

#[test]
fn grpc_streams_both_ways_with_trailers_and_a_credential() {
    let paths = "['/test.Echo/Chat', '/test.Echo/WhoAmI', '/test.Echo/Fail']";
    let world = World::allowing(&format!("{{ host = 'rpc.test', paths = {paths}, {INJECT} }}"));
    let server = Server::grpc(&world.ca, "rpc.test");
    world.serve("rpc.test", 443, server.port());
    world.bring("grpc_client.py");
    let printed = world.sh("python grpc_client.py").ok();
    let masked = masked_bearer();
    let expected = format!(
        "count: 3\nanswer: {masked}\ntrailer: {masked}\nFail: NOT_FOUND: no such thing\n\
         Admin: PERMISSION_DENIED"
    );
    assert_holds(&printed, &expected);
    assert_holds(&server.log(), BEARER);
}

#[test]
fn a_websocket_needs_its_rules_word_and_works_with_a_credential_too() {
    let world = World::allowing("'chat.test'");
    let server = Server::websocket(&world.ca, "chat.test");
    world.serve("chat.test", 443, server.port());
    world.bring("websocket_client.py");
    assert_holds(&world.sh("python websocket_client.py").failed(), "HTTP 403");
    world.denied("upgrade_not_allowed");
    assert_eq!(world.dials(), []);

    world.allow("{ host = 'chat.test', websocket = true }");
    assert_eq!(world.sh("python websocket_client.py").ok(), "none\n1000\n");
    world.allow(&format!("{{ host = 'chat.test', websocket = true, {INJECT} }}"));
    assert_eq!(world.sh("python websocket_client.py").ok(), masked_bearer() + "\n1000\n");
    assert_holds(&server.log(), BEARER);
}

#[test]
fn psql_copies_rows_in_and_out_by_name() {
    let world = World::allowing("{ host = 'db.test', ports = [5432], mode = 'tcp' }");
    let postgres = Server::postgres();
    world.serve("db.test", 5432, postgres.port());
    let script = "seq 100000 | psql -qAt -v ON_ERROR_STOP=1 -h db.test -U test postgres \
        -c 'create table t (n int)' -c 'copy t from stdin' -c 'select n from t order by n' |
        cmp - <(seq 100000)";
    world.sh(script).ok();
    let record = world.record(|record| record.facts.bytes_out.is_some_and(|sent| sent > 500_000));
    assert_eq!(record.facts.host.as_deref(), Some("db.test"));
}

#[test]
fn ssh_logs_in_by_name_and_carries_data_both_ways() {
    let world = World::allowing("{ host = 'shell.test', ports = [22], mode = 'tcp' }");
    let sshd = Server::sshd();
    world.serve("shell.test", 22, sshd.port());
    let user = caisson_rig::Outcome::of(std::process::Command::new("id").arg("-un")).ok();
    let (user, key) = (user.trim(), sshd.dir().join("key").display().to_string());
    let script = format!(
        "echo shell.test $(cat {key}.pub) >hosts && head -c 3000000 /dev/urandom >data
        ssh -TF none -o BatchMode=yes -o UserKnownHostsFile=hosts -i {key} {user}@shell.test <data |
            tail -c 3000000 | cmp - data"
    );
    world.sh(&script).ok();
}

#[test]
fn an_upstream_may_be_ipv6() {
    let world = World::allowing("'six.test'");
    let site = Site::start_v6(&world.ca);
    world.serve_from("six.test", 443, LISTED_V6, site.port());
    assert_eq!(world.curl("https://six.test/").ok(), "hello from six.test\n");
    let record = world.record(|record| record.facts.status == Some(200));
    assert_eq!(record.facts.address, Some(format!("[::1]:{}", site.port())));
}

/// A host behind tinyproxy, on which the test CA is the company's own.
fn behind(proxy: &Server, password: &str, ca: &TestCa, no_proxy: &str) -> Rig {
    let proxy = Some(format!("http://staff:{password}@127.0.0.1:{}", proxy.port()));
    let file = ca.file().display().to_string();
    let variables = [("SSL_CERT_FILE", file.as_str()), ("NO_PROXY", no_proxy)];
    let mut upstream = UpstreamConfig::default();
    upstream.proxy = proxy;
    let rig = Rig::with_host(upstream, &variables);
    rig.policy("allow = ['site.test', { host = 'mail.test', ports = [25], mode = 'tcp' }]");
    rig
}

#[test]
fn a_host_behind_a_corporate_proxy_with_its_own_ca_works() {
    let (ca, proxy) = (TestCa::new(), Server::tinyproxy("staff", "right"));
    let (site, mail) =
        (Site::start(&ca), Scripted::tcp(|mut client| client.write_all(b"220 hi\n")));
    let fetch = |password, no_proxy| {
        let rig = behind(&proxy, password, &ca, no_proxy);
        rig.serve("site.test", 443, site.port());
        (rig.sh("curl -sS -w '%{http_code}' https://site.test/").ok(), rig)
    };
    let tunnels = || proxy.log().matches(&format!("CONNECT 127.0.0.1:{} ", site.port())).count();

    assert_eq!(fetch("right", LISTED).0, "hello from site.test\n200");
    assert_eq!(tunnels(), 0);
    let (page, rig) = fetch("right", "elsewhere.test");
    assert_eq!((page.as_str(), tunnels()), ("hello from site.test\n200", 1));
    rig.serve("mail.test", 25, mail.port());
    assert_eq!(read_until_closed(&mut rig.connect("mail.test", 25).unwrap()), "220 hi\n");

    let (page, _) = fetch("wr0ng", "");
    assert!(page.ends_with("502") && !page.contains("wr0ng"), "{page}");
    assert_holds(&page, "credentials");
    assert_eq!(site.requests().len(), 2);
}

#[test]
fn plain_http_passes_a_proxy_that_refuses_connect() {
    let (ca, proxy) = (TestCa::new(), Server::squid("staff", "right"));
    let site = Site::start(&ca);
    let behind = |password: &str, judges| {
        let mut upstream = UpstreamConfig::default();
        upstream.proxy = Some(format!("http://staff:{password}@127.0.0.1:{}", proxy.port()));
        upstream.proxy_judges_addresses = judges;
        let rig = Rig::with_host(upstream, &[]);
        rig.policy("allow = ['by-address.test', { host = 'by-name.test', private = true }]");
        rig.serve("by-address.test", 80, site.port());
        rig.serve_from("by-name.test", 80, "localhost", site.port());
        rig
    };
    let get = |rig: &Rig, url| rig.sh(&format!("curl -sS -w '%{{http_code}}' {url}")).ok();

    let rig = behind("right", false);
    let refused = get(&rig, "http://by-name.test/");
    assert!(refused.ends_with("502") && site.requests().is_empty(), "{refused}");
    assert_holds(&refused, "proxy_judges_addresses = true");
    // squid writes the URL's host into `Host`, which is why a name cannot go by its address.
    assert_eq!(get(&rig, "http://by-address.test/"), "hello from 127.0.0.1\n200");
    let address = format!("127.0.0.1:{} via 127.0.0.1:{}", site.port(), proxy.port());
    rig.record(|record| record.facts.address.as_ref() == Some(&address));

    let rig = behind("right", true);
    let script = "u=http://by-name.test; curl -fsS $u/a $u/b; curl -fsSI $u/ >/dev/null
        curl -fsS $u/bytes/3000000 >data; curl -fsS --data-binary @data $u/sink $u/sink
        curl -fsS -T - $u/sink <data; curl -fsSg \"$u/echo?q=a|b{}\" | sed -n 1p";
    let expected = "hello from localhost\n".repeat(2) + &"3000000\n".repeat(3);
    assert_eq!(rig.sh(script).ok(), expected + "GET /echo?q=a|b{}\n");
    assert!(site.requests().iter().all(|seen| seen.header("proxy-authorization").is_none()));

    let refused = get(&behind("wr0ng", true), "http://by-name.test/");
    assert!(refused.ends_with("502") && !refused.contains("wr0ng"), "{refused}");
    assert_holds(&refused, "credentials");
}
