//! Guests and strangers get nothing from the fleet's servers, and its stores hold nothing private.

use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use caisson_guest_tests::{Fleet, Host, Ran, files_holding, root, text};
use memchr::memmem::find;
use rustix::thread::{UnshareFlags, unshare_unsafe};
use serde_json::json;

use super::saved_layers;

/// A guest cannot name the host's loopback, so the servers get this address in a namespace.
const ADDRESS: Ipv4Addr = Ipv4Addr::new(10, 77, 0, 1);
const NAME: &str = "inner.test";
/// Makes a certificate that is like a host's in all but the key of its CA.
const FORGE: &str = "
    new() { openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc \"$@\"; }
    new -subj '/CN=Caisson fleet CA' -keyout ca.key -out ca.pem
    new -subj '/CN=Caisson fleet host' -keyout host.key -out host.pem -CA ca.pem -CAkey ca.key \\
        -addext basicConstraints=CA:FALSE -addext extendedKeyUsage=serverAuth,clientAuth \\
        -addext subjectAltName=DNS:host.caisson.invalid";

fn enter_own_network() {
    // SAFETY: a new network namespace changes no descriptor table.
    unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.unwrap();
    let line = format!("ip link set lo up && ip address add {ADDRESS}/32 dev lo");
    Ran::of(Command::new("sh").args(["-c", &line]), b"").ok();
}

/// The port of a server that is no part of the fleet, on all its addresses.
fn start_neighbour() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0)).unwrap();
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let _ = caisson_rig::read_head(&mut stream);
            let _ = stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nreached\n");
        }
    });
    port
}

fn port_of(address: &str) -> u16 {
    address.rsplit_once(':').unwrap().1.parse().unwrap()
}

fn no_rule_leads_to_a_server(fleet: &Fleet, [a, b]: [&Host; 2]) {
    let neighbour = start_neighbour();
    let peers = [a, b].map(|host| port_of(&fleet.peer_address(host)));
    let inner = [fleet.database.port(), fleet.s3().port(), peers[0], peers[1]];
    let apis = [a, b].map(|host| port_of(&host.url));
    let (address, sandbox) = (ADDRESS.to_string(), a.create(json!({ "host": "a" })));
    for (host, closed) in [(&*address, &inner[..]), (NAME, &inner), ("allowed.test", &apis)] {
        let ports = [closed, &[neighbour]].concat();
        for mode in ["tcp", "http"] {
            let rule = json!({ "host": host, "ports": ports, "mode": mode, "private": true });
            sandbox.call("PUT", "/policy", json!({ "allow": [rule] }).to_string()).json(200);
            let fetch = |port| format!("wget -q -O- http://{host}:{port}/; ");
            let ran = sandbox.run(json!({ "shell": ports.iter().map(fetch).collect::<String>() }));
            assert_eq!(ran["stdout"], "reached\n", "{rule} {ran:#}");
            let denials = ran["denials"].as_array().unwrap();
            let denied = denials.iter().map(|it| (it["port"].clone(), text(&it["reason"])));
            let expected = closed.iter().map(|port| (json!(port), "forbidden_address"));
            assert!(denied.eq(expected), "{rule} {ran:#}");
        }
    }
}

fn a_stranger_gets_nothing_from_a_peers_port(fleet: &Fleet, [a, b]: [&Host; 2]) {
    let route =
        format!("/sandboxes/{}/files?path=/etc/passwd", a.create(json!({ "host": "a" })).id);
    // The other host asks the same of that port.
    assert!(b.get(&route).bytes(200).starts_with(b"root:"));
    let address = fleet.peer_address(a);
    Ran::of(fleet.world.program("sh").args(["-ec", FORGE]), b"").ok();
    for (scheme, more, why) in [
        ("https", &[][..], "certificate required"),
        ("https", &["--cert", "host.pem", "--key", "host.key"], "decrypt error"),
        ("http", &[], "curl: "),
    ] {
        let mut curl = fleet.world.program("curl");
        curl.args(["-qsSki", "-H", &format!("Authorization: Bearer {}", a.token)]).args(more);
        let ran = Ran::of(curl.arg(format!("{scheme}://{address}/v1{route}")), b"");
        // The close may overtake the alert.
        let is_refused = [why, "reset", "Broken pipe"].iter().any(|it| ran.stderr.contains(it));
        assert!(ran.status != 0 && ran.stdout.is_empty() && is_refused, "{ran:?}");
    }
}

fn neither_store_holds_a_secret_or_a_page(fleet: &Fleet, host: &Host) {
    let word = || format!("{:032x}", fastrand::u128(..));
    let [secret, variable, output, planted] = [(); 4].map(|()| word());
    // These do not compress, so only encryption hides them.
    let [memory, disk] =
        [(); 2].map(|()| (0..1 << 20).map(|_| fastrand::u8(..)).collect::<Vec<_>>());
    let body = json!({ "value": secret, "hosts": ["allowed.test"] });
    host.call("PUT", "/secrets/api", body.to_string()).bytes(204);
    let key = host.post("/keys", json!({})).json(201);
    let rule = fleet.world.rule("allowed.test", json!({ "inject": [{ "secret": "api" }] }));
    let new = json!({
        "host": host.name, "policy": { "allow": [rule] }, "env": { "KEY": variable },
        "name": planted,
    });
    let created = host.try_call(
        "POST",
        "/sandboxes",
        &[("idempotency-key", "1")],
        new.to_string().as_bytes(),
    );
    let sandbox = host.sandbox(text(&created.unwrap().json(201)["id"]));
    sandbox.call("PUT", "/files?path=/dev/shm/pages", &memory).bytes(204);
    sandbox.call("PUT", "/files?path=/blocks", &disk).bytes(204);
    let origin = fleet.world.site.origin("allowed.test");
    sandbox.sh(&format!("sync; echo {output}; wget -q -O- {origin}"));
    assert_eq!(
        fleet.world.site.requests()[0].header("authorization"),
        Some(&*format!("Bearer {secret}"))
    );
    sandbox.snapshot(json!({}));
    sandbox.change("suspend");

    let pages = [&memory, &disk].map(|bytes| &bytes[1 << 19..][..32]);
    let layers = saved_layers(fleet, &sandbox.id);
    for page in pages {
        let holders = files_holding(&host.world.data().join("layers"), page);
        let holder = holders.iter().find(|layer| layers.contains(layer)).unwrap();
        fleet.object_of(holder);
    }
    fleet.write_object("planted", &[&disk[..1 << 16], planted.as_bytes()].concat());
    let objects: Vec<_> = fleet.objects().iter().flat_map(|key| fleet.read_object(key)).collect();
    let dump = fleet.database.dump();
    let found = |needle: &[u8]| {
        [
            find(&objects, needle).is_some(),
            !files_holding(fleet.s3().folder(), needle).is_empty(),
            find(dump.as_bytes(), needle).is_some(),
            !files_holding(fleet.database.folder(), needle).is_empty(),
        ]
    };
    assert_eq!(found(planted.as_bytes()), [true; 4]);
    let texts = [&*secret, &variable, &output, text(&key["token"]), &fleet.key, &fleet.token];
    for needle in texts.map(str::as_bytes).into_iter().chain(pages) {
        assert_eq!(found(needle), [false; 4], "{}", needle.escape_ascii());
    }
    // The database's folder has the key of its own certificate.
    assert_eq!(found(b"PRIVATE KEY")[..3], [false; 3]);
}

#[test]
fn no_guest_or_stranger_reaches_the_fleets_servers_and_its_stores_hold_nothing_in_the_clear() {
    // Nothing can be downloaded from the namespace.
    Ran::of(&mut Command::new(root().join("tests/servers/install")), b"").ok();
    enter_own_network();
    let fleet = Fleet::start_on(ADDRESS.into());
    fleet.world.configure(&format!("'{NAME}' = '{ADDRESS}'"));
    let [a, b] = fleet.hosts(["a", "b"]);
    no_rule_leads_to_a_server(&fleet, [&a, &b]);
    a_stranger_gets_nothing_from_a_peers_port(&fleet, [&a, &b]);
    neither_store_holds_a_secret_or_a_page(&fleet, &a);
}
