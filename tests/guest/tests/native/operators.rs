//! What an operator sets up around the daemon: TLS and metrics.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};

use caisson_guest_tests::{Ran, World, eventually, root, until};
use caisson_rig::TestCa;
use serde_json::json;

#[test]
fn promtool_accepts_the_metrics_and_they_count_what_happened() {
    let world = World::new();
    world.configure("[[pools]]\nsize = 1\n");
    let daemon = world.serve();
    let scrape = || {
        let bearer = format!("Bearer {}", daemon.token);
        let reply = daemon.try_send("GET", "/metrics", &[("authorization", &bearer)], b"");
        String::from_utf8(reply.unwrap().bytes(200)).unwrap()
    };
    until("the pool to fill", || scrape().contains("\ncaisson_pool_ready 1\n"));
    let sandbox = daemon.create(json!({ "policy": { "allow": [world.host("allowed.test")] } }));
    daemon.post("/sandboxes", json!({ "image": "nope" })).json(404);
    let [allowed, other] = ["allowed.test", "other.test"].map(|name| world.host(name));
    sandbox.run(json!({ "shell": format!("wget -qO- http://{allowed}/; wget http://{other}/") }));
    sandbox.change("pause");
    sandbox.trace("");

    let metrics = scrape();
    let mut promtool = Command::new(root().join("tests/promtool"));
    Ran::of(promtool.args(["check", "metrics"]), metrics.as_bytes()).ok();
    assert_ne!(Ran::of(&mut promtool, b"undescribed_total 1\n").status, 0);
    let value = |series: &str| -> f64 {
        let line =
            metrics.lines().find_map(|line| line.strip_prefix(&format!("caisson_{series} ")));
        line.unwrap_or_else(|| panic!("{series} in {metrics}")).parse().unwrap()
    };
    for (series, wanted) in [
        (r#"sandboxes{state="paused"}"#, 1.0),
        (r#"sandboxes{state="running"}"#, 0.0),
        (r#"creates_total{outcome="ok"}"#, 1.0),
        (r#"creates_total{outcome="not_found"}"#, 1.0),
        (r#"commands_total{outcome="exited"}"#, 1.0),
        (r#"verdicts_total{kind="request",verdict="allow"}"#, 1.0),
        (r#"http_responses_total{status="404"}"#, 1.0),
        ("create_seconds_count", 1.0),
        ("pool_size", 1.0),
    ] {
        assert_eq!(value(series), wanted, "{series}");
    }
    assert!(value(r#"verdicts_total{kind="dns",verdict="deny"}"#) >= 1.0);
    assert!(value("layer_bytes") > 1e6);
}

/// A process that is killed when the test ends, however it does.
struct Serving(Child);

impl Drop for Serving {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

#[test]
fn the_api_speaks_tls_and_will_not_go_beyond_loopback_without_it() {
    let world = World::new();
    // This socket keeps the port taken, so the daemon cannot listen there even with the flag.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let wide = format!("0.0.0.0:{}", taken.local_addr().unwrap().port());
    world.cli(&["serve", "--listen", &wide]).refused(1, &["--tls-cert", "--allow-plain-http"]);
    world.cli(&["serve", "--listen", &wide, "--allow-plain-http"]).refused(1, &["uses the port"]);

    let serve =
        |cert, key| ["serve", "--listen", "127.0.0.1:0", "--tls-cert", cert, "--tls-key", key];
    let saved =
        |ca: &TestCa| format!("\u{feff}{}", ca.identity(&["127.0.0.1"]).replace('\n', "\r\n"));
    world.write("api.pem", saved(&world.ca));
    world.write("other.pem", world.ca.identity(&["127.0.0.1"]));
    world.write("ca.pem", world.ca.pem());
    world.cli(&serve("api.pem", "other.pem")).refused(1, &["other.pem", "a pair"]);
    world.cli(&serve("api.pem", "ca.pem")).refused(1, &["ca.pem", "private key"]);
    world.cli(&serve("api.pem", "")[..5]).refused(1, &["--tls-key"]);

    let daemon = world.command(&serve("api.pem", "api.pem")).stderr(Stdio::null()).spawn();
    let _daemon = Serving(daemon.unwrap());
    let trusting = |ca: &TestCa, arguments: &[&str]| {
        Ran::of(world.command(arguments).env("SSL_CERT_FILE", ca.file()), b"")
    };
    eventually("the daemon to serve", || (trusting(&world.ca, &["ls"]).status == 0).then_some(()));
    trusting(&world.ca, &["create", "--name", "job"]).ok();
    let typed = trusting(&world.ca, &["exec", "job", "-t", "--", "echo", "over tls"]).ok();
    assert_eq!(typed.trim(), "over tls");

    let renewed = TestCa::new();
    trusting(&renewed, &["ls"]).refused(1, &["TLS", "SSL_CERT_FILE"]);
    world.write("api.pem", saved(&renewed));
    assert!(trusting(&renewed, &["ls"]).ok().contains("job"));
}
