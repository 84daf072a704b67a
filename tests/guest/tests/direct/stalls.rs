//! A disk that does not answer holds up only what must write to it. These need real KVM: the
//! emulated host keeps its own disk beside the layers, and would stand still too.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::thread::scope;
use std::time::{Duration, Instant};

use caisson_guest_tests::{DEADLINE, Mount, World, length, until};
use serde_json::json;

const OPTIONS: &str = "loop,noatime";

#[test]
fn a_taint_binds_while_a_snapshot_waits_for_its_disk() {
    let world = World::new();
    let layers = Mount::ext4(&world.data().join("layers"), &world.path("disk.img"), OPTIONS);
    let daemon = world.serve();
    let host = world.host("allowed.test");
    let sandbox = daemon.create(json!({ "policy": { "allow": [host] } }));
    let line =
        format!("while wget -q -O /dev/null http://{host}/; do sleep 0.2; done; echo refused");
    let requests = sandbox.start(&line);
    let arrived = || world.site.requests().len();
    scope(|threads| {
        let (stall, began) = (layers.stall(), Instant::now());
        let snapshot = threads.spawn(|| sandbox.snapshot(json!({})));
        let before = arrived();
        until("requests to go on during the snapshot", || {
            arrived() > before + 10 && began.elapsed() > Duration::from_secs(length(0, 60))
        });
        sandbox.post("/taint", json!({ "reason": "a page" })).json(200);
        until("the gateway to refuse", || !sandbox.trace("verdict=deny").is_empty());
        assert!(!snapshot.is_finished());
        drop(stall);
    });
    assert_eq!(sandbox.wait(&requests)["stdout"], "refused\n");
}

#[test]
fn healthz_and_an_open_stream_go_on_while_the_databases_disk_is_stalled() {
    let world = World::new();
    let database = Mount::ext4(&world.data(), &world.path("disk.img"), OPTIONS);
    let _elsewhere = ["layers", "output", "run"].map(|name| Mount::tmpfs(&world.data().join(name)));
    let daemon = world.serve();
    let sandbox = daemon.create(json!({}));
    let ticking = sandbox.start("while sleep 0.1; do date +%s; done");
    let mut stream = TcpStream::connect(daemon.url.trim_start_matches("http://")).unwrap();
    stream.set_read_timeout(Some(DEADLINE)).unwrap();
    let (id, token) = (&sandbox.id, &daemon.token);
    let head = format!("Host: caisson\r\nAuthorization: Bearer {token}\r\n");
    write!(stream, "GET /v1/sandboxes/{id}{ticking}/events HTTP/1.1\r\n{head}\r\n").unwrap();
    let lines = BufReader::new(stream).lines().map(Result::unwrap);
    let mut pieces = lines.filter(|line| line.starts_with("data:"));
    pieces.next().unwrap();

    scope(|threads| {
        let stall = database.stall();
        // More of them than the daemon has threads.
        let writes: Vec<_> = (0..2 * std::thread::available_parallelism().unwrap().get())
            .map(|_| threads.spawn(|| daemon.post("/keys", json!({})).json(201)))
            .collect();
        for _ in 0..60 {
            pieces.next().unwrap();
            daemon.try_send("GET", "/healthz", &[], b"").unwrap().json(200);
        }
        assert!(writes.iter().all(|write| !write.is_finished()));
        drop(stall);
    });
    assert_eq!(sandbox.sh("echo after"), "after\n");
}
