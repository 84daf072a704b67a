//! `run --ask` on a terminal, and approvals through the daemon.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use caisson_guest_tests::{Ran, Terminal, World, eventually, items, text, until};
use serde_json::json;

/// A name server on loopback that knows no name. Gives its address, and its count of queries.
fn name_server() -> (Ipv4Addr, Arc<AtomicUsize>) {
    let bind = |last| UdpSocket::bind((Ipv4Addr::new(127, 53, fastrand::u8(..), last), 53)).ok();
    let socket = (1..255).find_map(bind).unwrap();
    let std::net::SocketAddr::V4(address) = socket.local_addr().unwrap() else { panic!() };
    let queries = Arc::new(AtomicUsize::new(0));
    let counted = queries.clone();
    std::thread::spawn(move || {
        let mut message = [0; 512];
        while let Ok((length, from)) = socket.recv_from(&mut message) {
            counted.fetch_add(1, Ordering::SeqCst);
            (message[2], message[3]) = (0x81, 0x83);
            socket.send_to(&message[..length], from).unwrap();
        }
    });
    (*address.ip(), queries)
}

fn answer(terminal: &Terminal, key: &str) {
    terminal.press_until_echoed(key);
    terminal.press("\r");
}

#[test]
fn run_with_ask_holds_a_curl_and_no_upstream_sees_even_a_lookup_before_the_answer() {
    let (world, (address, queries)) = (World::new(), name_server());
    let resolver = world.write("resolv.conf", format!("nameserver {address}\n"));
    let script = r#"mount --bind "$0" /etc/resolv.conf && exec "$@""#;
    let with_resolver = ["unshare", "--mount", "sh", "-c", script, resolver.to_str().unwrap()];
    let site = world.host("allowed.test");
    let guest = format!(
        r#"get() {{ step=$1; shift; echo "$step=$(curl -s -o /dev/null -w '%{{http_code}}' "$@")"; }}
        (while sleep 0.05; do echo tick; done) & get allowed 'https://{site}/x?to=me' -d "$(printf 'a\033[2Jb')"
        kill $!
        get denied https://{site}/second
        get unknown https://unknown.test/; get looked-up https://unknown.test/
        get host https://{site}/third; get again https://{site}/fourth
        echo ready; read -r line; echo "read=$line."
        get interrupted https://other.test/; sleep 9999"#
    );
    let run = ["run", "--snapshot", "curl", "--ask", "--", "sh", "-c", &guest];
    let mut terminal = Terminal::run(&world, &with_resolver, &run);
    let question = format!("Allow this to {site}? ");

    terminal.expect("", "waits for an approval");
    let shown = terminal.expect("", &question);
    assert!(shown.contains(&format!("POST https://{site}/x?to=me")), "{shown}");
    assert!(shown.contains("headers  accept: */* | content-length: 6 | content-type: "), "{shown}");
    assert!(shown.contains(r"a\u{1b}[2Jb") && !shown.contains("tick"), "{shown}");
    assert!(!terminal.press_until_echoed("y").contains("tick"));
    assert_eq!(world.site.connections(), 0);
    terminal.expect("\r", "allowed=200");
    assert_eq!(world.site.requests()[0].body, "a\x1b[2Jb");

    terminal.expect("", &question);
    // As a terminal replies to a guest's query.
    terminal.press_until_echoed("y");
    terminal.expect("\x1b[0n\r", &question);
    answer(&terminal, "n");
    terminal.expect("", "denied=403");
    assert_eq!(world.site.requests().len(), 1);

    terminal.expect("", "unknown.test:443? ");
    answer(&terminal, "n");
    terminal.expect("", "unknown=403");
    terminal.expect("", "unknown.test:443? ");
    terminal.press_until_echoed("y");
    assert_eq!(queries.load(Ordering::SeqCst), 0);
    terminal.expect("\r", "looked-up=502");
    assert!(queries.load(Ordering::SeqCst) > 0);

    terminal.expect("", &question);
    answer(&terminal, "a");
    assert!(!terminal.expect("", "again=200").contains(&question));
    // No key that was typed at a question has reached the guest.
    terminal.expect("", "ready");
    terminal.expect("mine\r", "read=mine.");

    terminal.expect("", "other.test:443? ");
    terminal.press("\x03");
    assert_eq!(terminal.status(), Some(130));
    assert_eq!(world.site.requests().len(), 3);

    // On the guest's own terminal, keys go to the guest before the question and after it.
    let mut shell = Terminal::run(&world, &[], &["run", "-t", "--ask"]);
    shell.expect("", "# ");
    shell.expect(
        &format!("wget -qO- http://{site}/; read -r line; echo \"read=$line.\"\r"),
        &question,
    );
    answer(&shell, "y");
    shell.expect("", "hello from allowed.test");
    shell.expect("mine\r", "read=mine.");
    shell.press("exit 7\r");
    assert_eq!(shell.status(), Some(7));

    let mut detached = world.program("setsid");
    detached.arg("--wait").arg(&world.binary).args(["run", "--ask", "--", "true"]);
    Ran::of(&mut detached, b"").refused(125, &["no terminal"]);
    world.cli(&["mcp", "--ask"]).refused(1, &["needs a daemon"]);
}

#[test]
fn the_daemons_approvals_are_followed_and_answered_and_end_with_their_client() {
    let world = World::new();
    let daemon = world.serve();
    let id = world.cli(&["create", "--snapshot", "curl", "--name", "job", "--ask"]).ok();
    let (sandbox, site) = (daemon.sandbox(id.trim()), world.host("allowed.test"));
    let (status, mut events) = daemon.open("/approvals", "Accept: text/event-stream\r\n");
    assert_eq!(status, 200);
    let mut await_event = |words: &str| {
        let mut lines = std::io::BufRead::lines(&mut events).map(Result::unwrap);
        assert!(lines.any(|line| line.contains(words)), "{words}");
    };
    let waiting = || items(&daemon.get("/approvals").json(200));

    for version in ["--http1.1", "--http2"] {
        let command = sandbox.start(&format!("exec curl {version} https://{site}/given-up"));
        await_event(r#""path":"/given-up""#);
        assert_eq!(format!("/commands/{}", text(&waiting()[0]["command_id"])), command);
        sandbox.post(&format!("{command}/signal"), json!({ "signal": 9 })).bytes(204);
        await_event("event: ended");
    }
    until("both denials", || {
        sandbox.trace("verdict=deny").iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>()
            == 2
    });

    let command = sandbox.start(&format!("curl -s https://{site}/wanted"));
    let approval = eventually("an approval", || waiting().pop());
    assert!(
        world.cli(&["approval", "ls", "job"]).ok().contains(&format!("GET https://{site}/wanted"))
    );
    assert_eq!(world.site.connections(), 0);
    world.cli(&["approval", "allow", text(&approval["id"])]).ok();
    assert_eq!(sandbox.wait(&command)["stdout"], "hello from allowed.test\n");
    world.cli(&["approval", "deny", text(&approval["id"])]).refused(1, &["approval"]);

    let watch = Terminal::run(&world, &[], &["approval", "watch"]);
    let command = sandbox.start(&format!("curl -s https://{site}/unwanted"));
    watch.expect("", &format!("{site}? "));
    answer(&watch, "n");
    assert!(text(&sandbox.wait(&command)["stdout"]).contains("the answer was no (not_approved)"));
    assert_eq!(world.site.requests().len(), 1);
}
