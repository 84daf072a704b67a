//! What changes while a sandbox runs: its policy, its taint and its budget.

use std::io::Write;

use caisson_rig::pattern;

use crate::world::*;

#[test]
fn a_new_policy_binds_the_next_request_of_an_open_connection() {
    let world = World::allowing("'site.test'");
    let mut stream = world.https("site.test");
    assert_eq!(get(&mut stream, "site.test", "/old"), "200");
    world.allow("{ host = 'site.test', paths = ['/new'] }");
    assert_eq!(get(&mut stream, "site.test", "/old"), "403 path_not_allowed");
    assert_eq!(get(&mut stream, "site.test", "/new"), "200");
}

#[test]
fn a_new_policy_ends_the_streams_that_it_forbids_and_no_others() {
    let rules =
        |name| format!("'{name}.test', {{ host = 'db.{name}.test', ports = [7], mode = 'tcp' }}");
    let world = World::allowing(&format!("{}, {}", rules("kept"), rules("lost")));
    let echo = echo_server();
    world.serve("*", 7, echo.port());
    let [mut kept, mut lost] = ["kept.test", "lost.test"].map(|host| {
        let (mut web, mut raw) =
            (world.https(host), world.connect(&format!("db.{host}"), 7).unwrap());
        send_get(&mut web, host, "/events/2");
        read_until(&mut web, "data: 0");
        assert_echoes(&mut raw);
        (web, raw)
    });
    world.allow(&rules("kept"));
    assert!(!read_until_closed(&mut lost.0).contains("0\r\n\r\n"), "it must not look whole");
    assert_eq!(read_until_closed(&mut lost.1), "");
    world.traced("db.lost.test", "host_not_allowed");

    (0..2).for_each(|_| world.site.release());
    read_until(&mut kept.0, "data: 1");
    assert_echoes(&mut kept.1);
}

#[test]
fn a_new_policy_ends_a_websocket_that_it_forbids() {
    let world = World::allowing("{ host = 'chat.test', websocket = true }");
    let server = caisson_rig::Server::websocket(&world.ca, "chat.test");
    world.serve("chat.test", 443, server.port());
    let mut stream = world.https("chat.test");
    let upgrade = "GET / HTTP/1.1\r\nHost: chat.test\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
        Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";
    stream.write_all(upgrade.as_bytes()).unwrap();
    assert_holds(&caisson_rig::read_head(&mut stream).unwrap(), "101");
    let mut greeting = [0; 6];
    std::io::Read::read_exact(&mut stream, &mut greeting).unwrap();
    assert_eq!(&greeting, b"\x81\x04none");
    world.allow("'chat.test'");
    assert_eq!(read_until_closed(&mut stream), "");
}

#[test]
fn a_tainting_response_arrives_whole_after_the_taint_is_stored_and_the_way_out_closed() {
    let world = World::allowing(
        "{ host = 'forum.test', taints = true }, { host = 'kept.test', when_tainted = 'keep' },
        'out.test', { host = 'db.test', ports = [7], mode = 'tcp' }",
    );
    let echo = echo_server();
    world.serve("db.test", 7, echo.port());
    let mut raw = world.connect("db.test", 7).unwrap();
    assert_echoes(&mut raw);
    assert_eq!(world.status("https://out.test/"), "200");
    let out = world.lookup("out.test").unwrap();
    assert!(!world.tainted());

    let mut forum = world.https("forum.test");
    send_get(&mut forum, "forum.test", "/events/2");
    read_until(&mut forum, "H");
    assert!(world.tainted());
    assert_eq!(read_until_closed(&mut raw), "");
    assert!(world.lookup("out.test").is_err());
    assert_refused(world.connect(&out.to_string(), 443));
    world.traced("out.test", "tainted");
    assert_eq!(world.status("https://kept.test/"), "200");

    // The daemon sends the config again, now tainted.
    world.amend(|_| {});
    world.site.release();
    read_until(&mut forum, "data: 1 none\n\n\r\n0\r\n\r\n");
    assert_eq!(world.site.requests_to("out.test").len(), 1);
}

#[test]
fn a_response_whose_taint_cannot_be_stored_is_not_delivered() {
    let world = World::allowing("{ host = 'forum.test', taints = true }");
    let (asked, question) = std::sync::mpsc::channel();
    let gate = std::sync::Arc::new(std::sync::Barrier::new(2));
    let held = std::sync::Arc::clone(&gate);
    let server = caisson_rig::Scripted::tls(&world.ca, move |client| {
        asked.send(caisson_rig::read_head(client)?).unwrap();
        held.wait();
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\nuntrusted")
    });
    world.serve("forum.test", 443, server.port());
    let mut stream = world.https("forum.test");
    send_get(&mut stream, "forum.test", "/");
    question.recv_timeout(caisson_rig::TIME_LIMIT).unwrap();
    world.set_daemon_absent(true);
    gate.wait();
    let (head, body) = response(&mut stream);
    assert!(head.contains("503") && !body.contains("untrusted"), "{head}{body}");
}

#[test]
fn a_spent_budget_denies_the_next_request_and_a_new_policy_gives_nothing_back() {
    let policy = "budget = { requests = 5 }
        allow = [{ host = 'small.test', budget = { requests = 2 } }, 'other.test']";
    let world = World::allowing("");
    world.policy(policy);
    let statuses = |host| {
        let mut stream = world.https(host);
        [(); 4].map(|()| get(&mut stream, host, "/"))
    };
    let spent = "403 budget_spent";
    assert_eq!(statuses("small.test"), ["200", "200", spent, spent]);
    assert_eq!(statuses("other.test"), ["200", "200", "200", spent]);
    world.denied("budget_spent");
    world.policy(policy);
    assert_eq!(world.status("https://other.test/"), spent);
    assert_eq!(world.site.requests().len(), 5);

    world.policy(&policy.replace('5', "6"));
    assert_eq!(statuses("other.test"), ["200", spent, spent, spent]);
}

#[test]
fn a_budget_of_bytes_bounds_what_leaves_and_never_cuts_a_response() {
    let world = World::allowing("");
    world.policy("allow = ['site.test']\nbudget = { bytes_out = 100000 }");
    let mut stream = world.https("site.test");
    send_get(&mut stream, "site.test", "/events/2");
    read_until(&mut stream, "data: 0");
    world.write("piece", pattern::pieces(60_000).next().unwrap());
    let upload = || world.status("--data-binary @piece https://site.test/upload");
    assert_eq!(upload(), "200");
    upload();
    assert_eq!(upload(), "403 budget_spent");
    let arrived: usize = world.site.requests().iter().map(|seen| seen.body.len()).sum();
    assert!((60_000..=100_000).contains(&arrived), "{arrived} bytes arrived");

    world.site.release();
    read_until(&mut stream, "data: 1 none\n\n\r\n0\r\n\r\n");
}

#[test]
fn names_in_a_policy_are_normalised_once() {
    let world = World::allowing("' SITE.Test. ', 'https://url.test/', 'xn--bcher-kva.test'");
    for host in ["site.test", "Site.TEST.", "url.test", "b\u{fc}cher.test"] {
        assert_eq!(world.status(&format!("https://{host}/")), "200", "{host}");
    }
}
