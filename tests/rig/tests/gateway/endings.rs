//! One side ends a connection or a request, and the other fares as it would without the gateway.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener};
use std::time::Duration;

use caisson_rig::{Offer, Server, read_head};

use crate::world::*;

#[test]
fn no_post_is_lost_or_repeated_at_the_goaway_that_nginx_sends_every_thousand_requests() {
    let world = World::allowing("'site.test'");
    let nginx = Server::default_nginx(&world.ca, "site.test", Offer::Http2, None);
    world.serve("site.test", 443, nginx.port());
    let options = "--http2 --parallel --parallel-max 30 -d body 'https://site.test/ok?[1-2100]'";
    let answers = world.sh(&format!("curl -sS --no-progress-meter {options}")).ok();
    assert_eq!(answers.replace("ok\n", ""), "");
    // nginx logs a request after it has answered, and before it reads the next.
    world.curl("https://site.test/ok").ok();
    let log = std::fs::read_to_string(nginx.dir().join("arrived")).unwrap();
    assert_eq!(log.matches(r#""HTTP/2.0","method":"POST""#).count(), 2100);
}

#[test]
fn each_denied_post_on_one_connection_of_pythons_client_gets_its_403() {
    let world = World::allowing("{ host = 'site.test', methods = ['GET'] }");
    world.bring("denied_posts.py");
    assert_eq!(world.sh("python denied_posts.py").ok(), "{403: 200, 200: 1}\n".repeat(2));
}

/// Linux forgets a closed socket after 60 s, and only then would a keep-alive find it gone.
const BEFORE_LINUX_FORGETS: Duration = Duration::from_secs(30);

#[test]
fn a_silent_server_learns_that_its_client_has_closed_but_can_answer_one_that_half_closed() {
    let world = World::allowing("'site.test'");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    world.serve("site.test", 80, listener.local_addr().unwrap().port());
    let ask = || {
        let mut client = world.connect("site.test", 80).unwrap();
        send_get(&mut client, "site.test", "/");
        let (mut server, _) = listener.accept().unwrap();
        read_head(&mut server).unwrap();
        server.set_read_timeout(Some(BEFORE_LINUX_FORGETS)).unwrap();
        (client, server)
    };
    let (mut waiting, mut answering) = ask();
    waiting.shutdown(Shutdown::Write).unwrap();
    // The client that waits is probed before these are.
    for start in ["", "HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nstart"] {
        let (mut client, mut server) = ask();
        server.write_all(start.as_bytes()).unwrap();
        if !start.is_empty() {
            read_until(&mut client, "start");
        }
        drop(client);
        assert_eq!(server.read(&mut [0]).unwrap(), 0);
    }
    answering.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nlate").unwrap();
    assert_eq!(response(&mut waiting).1, "late");
}
