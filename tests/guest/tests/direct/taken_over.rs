//! Test code at the VMM's end of its link to the real daemon. `tests/host` has the jail's half.

use std::fs;
use std::os::unix::net::UnixListener;

use caisson_guest_tests::{DEADLINE, World, until};
use caisson_policy::{Spend, Target};
use caisson_vmm_protocol::{Answer, Ask, FromVmm, ToVmm, VERSION};
use serde_json::{Value, json};

#[test]
fn a_vmm_gets_no_connection_certificate_or_secret_outside_its_policy() {
    let world = World::new();
    let first = world.serve();
    for (name, host) in [("own", "allowed.test"), ("unused", "allowed.test"), ("far", "other.test")]
    {
        let secret = json!({ "value": format!("value-of-{name}"), "hosts": [host] });
        first.call("PUT", &format!("/secrets/{name}"), secret.to_string()).bytes(204);
    }
    let rule = world.rule("allowed.test", json!({ "inject": [{ "secret": "own" }] }));
    first.create(json!({ "policy": { "allow": [rule] } }));
    first.kill();

    // The next daemon adopts whatever listens on the VMM's socket.
    let socket = world.files("run").into_iter().find(|name| name.ends_with(".sock")).unwrap();
    let socket = world.data().join("run").join(socket);
    fs::remove_file(&socket).unwrap();
    let listener = UnixListener::bind(socket).unwrap();
    let second = world.serve();
    let (mut link, _) = listener.accept().unwrap();
    link.set_read_timeout(Some(DEADLINE)).unwrap();
    caisson_wire::write(&mut link, &FromVmm::Hello { version: VERSION }, b"").unwrap();

    // It is told what to enforce, and that it can be traced, in either order.
    let config = [(); 2].map(|()| caisson_wire::read::<Value>(&mut link).unwrap().0.to_string());
    let config = config.concat();
    assert!(
        config.contains("value-of-own") && config.matches("value-of-").count() == 1,
        "{config}"
    );

    let mut ask = |ask| {
        caisson_wire::write(&mut link, &FromVmm::Ask { id: 1, ask }, b"").unwrap();
        match caisson_wire::read(&mut link).unwrap() {
            (ToVmm::Answer { answer, .. }, body) => (answer, body),
            other => panic!("{other:?}"),
        }
    };
    let port = world.site.port();
    let dial = |host: &str, port, private| Ask::Dial {
        target: Target { host: host.parse().unwrap(), port },
        private,
    };
    let certificate = |name: &str| Ask::Certificate { name: name.parse().unwrap() };
    let daemons_port = second.url.rsplit(':').next().unwrap().parse().unwrap();
    for outside in [
        dial("other.test", port, false),
        dial("other.test", port, true),
        dial("127.0.0.1", port, true),
        dial("allowed.test", port, true),
        dial("allowed.test", daemons_port, false),
        certificate("other.test"),
        certificate("below.allowed.test"),
        Ask::Lease { account: "invented".into(), need: Spend { requests: 1, bytes_out: 1 } },
    ] {
        let asked = format!("{outside:?}");
        let (answer, body) = ask(outside);
        let refused = matches!(answer, Answer::NotConnected(_) | Answer::Refused(_));
        assert!(refused && body.is_empty(), "{asked} got {answer:?}");
    }
    assert_eq!(world.site.connections(), 0);
    assert!(matches!(ask(certificate("allowed.test")).0, Answer::Certificate { .. }));
    assert!(matches!(ask(dial("allowed.test", port, false)).0, Answer::Connected { .. }));
    until("the allowed connection to arrive", || world.site.connections() == 1);

    caisson_wire::write(&mut link, &"nonsense", b"").unwrap();
    until("the sandbox to fail", || {
        second.get("/sandboxes").json(200).to_string().contains("broke the protocol")
    });
    assert_eq!(world.vmms(), [0; 0]);
}
