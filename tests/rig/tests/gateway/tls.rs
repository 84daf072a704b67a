//! The certificates that guests are shown, and the choice of protocol.

use http::Version;

use crate::world::*;

/// Saves the certificate shown for `site.test` as `leaf`.
const SAVE_LEAF: &str =
    "openssl s_client -connect site.test:443 </dev/null | openssl x509 -out leaf";

#[test]
fn strict_verifiers_accept_the_chain() {
    let world = World::allowing("'site.test'");
    world.bring("strict.py");
    assert_eq!(world.sh("python strict.py").ok(), "hello from site.test\n");
    let verify = "openssl verify -x509_strict -purpose sslserver -verify_hostname site.test leaf";
    assert_eq!(world.sh(&format!("{SAVE_LEAF}; {verify}")).ok(), "leaf: OK\n");
}

#[test]
fn certificates_are_valid_for_a_guest_whose_clock_is_off() {
    let world = World::allowing("'site.test'");
    world.sh(SAVE_LEAF).ok();
    let verify = |off| world.sh(&format!("openssl verify -attime $(date -d '{off}' +%s) leaf"));
    assert_eq!((verify("-3 weeks").ok() + &verify("+6 months").ok()), "leaf: OK\n".repeat(2));
    assert_holds(&verify("+2 years").failed(), "expired");
}

#[test]
fn the_systems_stores_serve_tools_whose_environment_was_cleared() {
    let world = World::allowing("'site.test'");
    world.bring("strict.py");
    let script = "env -i curl -sS https://site.test/; env -i wget -qO - https://site.test/
        env -i /usr/bin/python3 strict.py; env -i curl -sS --tls-max 1.2 https://site.test/";
    assert_eq!(world.sh(script).ok(), "hello from site.test\n".repeat(4));
}

#[test]
fn a_client_with_its_own_roots_is_told_of_tls_mode_and_works_in_it() {
    let world = World::allowing("'pinned.test'");
    let fetch =
        format!("--cacert {} --capath /none https://pinned.test/", world.ca.file().display());
    assert_holds(&world.curl(&fetch).failed(), "certificate");
    let record = world.traced("pinned.test", "handshake_failed");
    assert_holds(&record.facts.detail.unwrap(), "mode = \"tls\"");
    assert_eq!(world.dials(), []);

    world.allow("{ host = 'pinned.test', mode = 'tls' }");
    assert_eq!(world.curl(&fetch).ok(), "hello from pinned.test\n");
}

#[test]
fn alpn_is_honoured() {
    let world = World::allowing("'site.test'");
    for (offer, chosen) in [
        (&["h2", "http/1.1"][..], Some("h2")),
        (&["h2"], Some("h2")),
        (&["spdy/3", "http/1.1"], Some("http/1.1")),
        (&[], None),
    ] {
        let mut stream = world.connect_tls("site.test", "site.test", offer).unwrap();
        assert_eq!(stream.conn.alpn_protocol(), chosen.map(str::as_bytes), "{offer:?}");
        if chosen != Some("h2") {
            assert_eq!(get(&mut stream, "site.test", "/"), "200");
        }
    }
}

#[test]
fn either_version_of_http_reaches_either_with_bodies_both_ways_and_trailers() {
    let world = World::allowing("'*.test'");
    world.sh("head -c 3000000 /dev/urandom >sent").ok();
    for version in ["1.1", "2"] {
        for (host, spoken) in [("h1.test", Version::HTTP_11), ("h2.test", Version::HTTP_2)] {
            let upload = "--data-binary @sent -o got -w '%{http_version}'";
            let script = format!("--http{version} {upload} https://{host}/mirror && cmp sent got");
            assert_eq!(world.curl(&script).ok(), version);
            assert_eq!(world.site.requests().pop().unwrap().version, spoken);

            let ask = "-H 'TE: trailers' -H 'Authorization: own' -D - -o /dev/null";
            let fields =
                world.curl(&format!("--http{version} {ask} https://{host}/echo?split=9")).ok();
            assert_eq!(
                fields.to_lowercase().matches("x-echo: own").count(),
                2,
                "{version} to {host}: {fields}"
            );
        }
    }
}
