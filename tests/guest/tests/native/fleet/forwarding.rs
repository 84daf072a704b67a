//! Any host answers for a sandbox that another holds.

use std::io::{BufRead, Read, Write};

use caisson_guest_tests::{Fleet, Host, Sandbox, items, length, text, until};
use serde_json::json;

use crate::e2b;

const TUNNEL: &str = "Connection: upgrade\r\nUpgrade: tcp\r\n";
const WEBSOCKET: &str = "Connection: upgrade\r\nUpgrade: websocket\r\n\
                         Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n";

fn a_terminal_works(front: &Host, sandbox: &Sandbox) {
    let route = format!("/sandboxes/{}/terminal?rows=31&cols=101", sandbox.id);
    let (status, mut socket) = front.open(&route, WEBSOCKET);
    assert_eq!(status, 101);
    // One binary frame, with a mask of zeros.
    let typed = b"stty size; exit 3\n";
    let head = [0x82, 0x80 | u8::try_from(typed.len()).unwrap(), 0, 0, 0, 0];
    socket.get_mut().write_all(&[&head[..], typed].concat()).unwrap();
    let (mut screen, mut head) = (Vec::new(), [0; 2]);
    while head[0] != 0x81 {
        socket.read_exact(&mut head).unwrap();
        let mut size = [0, head[1]];
        if head[1] == 126 {
            socket.read_exact(&mut size).unwrap();
        }
        (&mut socket).take(u16::from_be_bytes(size).into()).read_to_end(&mut screen).unwrap();
    }
    let screen = String::from_utf8_lossy(&screen);
    assert!(screen.contains("31 101") && screen.contains(r#""exit_code":3"#), "{screen}");
}

fn a_port_a_url_and_large_files_work(front: &Host, sandbox: &Sandbox) {
    let mut content = vec![0; length(16, 256) << 20];
    fastrand::fill(&mut content);
    sandbox.call("PUT", "/files?path=/srv/large", &content).bytes(204);
    assert!(sandbox.get("/files?path=/srv/large").bytes(200) == content);
    sandbox.sh("echo served >/srv/index.html; httpd -p 80 -h /srv");
    assert_eq!(sandbox.get("/ports/80/").bytes(200), b"served\n");
    let made = sandbox.post("/urls", json!({ "port": 80 })).json(201);
    let url = made["url"].as_str().unwrap().trim_start_matches("http://");
    let (host, ticket) = url.split_once("/?caisson_ticket=").unwrap();
    let visit = |ticket| {
        front.try_send("GET", "/", &[("host", host), ("caisson-ticket", ticket)], b"").unwrap()
    };
    assert_eq!((visit(ticket).bytes(200), visit("0").status), (b"served\n".into(), 404));
}

/// Opens a tunnel to a server that echoes, and checks that it does.
fn open_tunnel(front: &Host, sandbox: &Sandbox) -> impl Read + use<> {
    sandbox.start("nc -ll -p 7 -e cat");
    sandbox.sh("until netstat -ltn | grep -q ':7 '; do sleep 0.1; done");
    let (status, mut tunnel) =
        front.open(&format!("/sandboxes/{}/tunnel?port=7", sandbox.id), TUNNEL);
    tunnel.get_mut().write_all(b"ping\n").unwrap();
    assert_eq!((status, (&mut tunnel).lines().next().unwrap().unwrap()), (101, "ping".into()));
    tunnel
}

fn a_changed_secret_binds(fleet: &Fleet, front: &Host) {
    let set = |value: &str| {
        let secret = json!({ "value": value, "hosts": ["other.test"] });
        front.call("PUT", "/secrets/api", secret.to_string()).bytes(204);
    };
    set("the-first-value");
    let (world, inject) = (&fleet.world, json!({ "inject": [{ "secret": "api" }] }));
    let sandbox =
        front.create(json!({ "policy": { "allow": [world.rule("other.test", inject)] } }));
    let fetch = json!({ "argv": ["wget", "-q", "-O-", world.site.origin("other.test")] });
    sandbox.run(fetch.clone());
    set("the-second-value");
    sandbox.run(fetch.clone());
    front.call("DELETE", "/secrets/api", "").bytes(204);
    sandbox.run(fetch);
    let seen = world.site.requests_to("other.test");
    let sent: Vec<_> = seen.iter().filter_map(|it| it.header("authorization")).collect();
    assert_eq!(sent, ["Bearer the-first-value", "Bearer the-second-value"]);
    sandbox.delete();
}

#[test]
fn every_kind_of_call_works_through_a_host_that_holds_no_sandbox() {
    let fleet = Fleet::start();
    e2b::configure(&fleet.world);
    let [mut holder, mut front] = fleet.hosts(["holder", "front"]);
    front.post("/hosts/front/drain", json!({})).json(200);
    let operators = front.create(json!({})).id;
    let key = holder.post("/keys", json!({})).json(201);

    front.token = text(&key["token"]).into();
    front.sandbox(&operators).post("/commands", json!({ "shell": "true" })).json(404);
    front.get("/hosts").json(403);
    e2b::make_base(&front);
    e2b::run_python_sdk(&fleet.world, &front, length(&["terminal", "files", "signed_urls"], &[]));
    a_changed_secret_binds(&fleet, &front);
    let sandbox = front.create(json!({}));
    assert_eq!(sandbox.info()["host"], "holder");
    assert_eq!(items(&front.get("/sandboxes").json(200)).len(), 1);
    a_terminal_works(&front, &sandbox);
    a_port_a_url_and_large_files_work(&front, &sandbox);
    let mut tunnel = open_tunnel(&front, &sandbox);

    // The holder has just admitted this key, and learns of its end from the other.
    let id = sandbox.id;
    front.token = fleet.token.clone();
    front.call("DELETE", &format!("/keys/{}", text(&key["id"])), "").bytes(204);
    for host in [&mut holder, &mut front] {
        host.token = text(&key["token"]).into();
        host.sandbox(&id).post("/commands", json!({ "shell": "true" })).json(401);
        host.token = fleet.token.clone();
    }
    let end = tunnel.read(&mut [0]).map_err(|error| error.kind());
    assert!(matches!(end, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{end:?}");
    until("its sandbox to be suspended", || front.sandbox(&id).info()["state"] == "suspended");
    assert_eq!(front.sandbox(&operators).sh("echo on"), "on\n");
}
