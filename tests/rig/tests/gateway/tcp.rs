//! Byte streams through the gateway behave as TCP does without one.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::sync::mpsc;
use std::time::Duration;

use caisson_rig::{Scripted, TIME_LIMIT, pattern};

use crate::world::*;

/// A world in which `db.test:7` is `server`, in `tcp` mode.
fn before(server: &Scripted) -> World {
    let world = World::allowing("'*.web.test', { host = 'db.test', ports = [7], mode = 'tcp' }");
    world.serve("db.test", 7, server.port());
    world
}

fn send(to: &mut impl Write, length: u64) -> io::Result<()> {
    pattern::pieces(length).try_for_each(|piece| to.write_all(piece))
}

#[test]
fn a_client_that_has_finished_sending_still_receives() {
    let server = Scripted::tcp(|mut client| {
        let length = pattern::verify(&client)?;
        send(&mut client, length)
    });
    let world = before(&server);
    let mut stream = world.connect("db.test", 7).unwrap();
    send(&mut stream, 3_000_000).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    assert_eq!(pattern::verify(stream).unwrap(), 3_000_000);

    let mut stream = world.connect("a.web.test", 80).unwrap();
    send_get(&mut stream, "a.web.test", "/");
    stream.shutdown(Shutdown::Write).unwrap();
    assert_holds(&read_until_closed(&mut stream), "hello from a.web.test");
}

#[test]
fn a_server_that_speaks_first_and_finishes_still_receives() {
    let (report, received) = mpsc::channel();
    let server = Scripted::tcp(move |mut client| {
        client.write_all(b"ready\n")?;
        client.shutdown(Shutdown::Write)?;
        report.send(pattern::verify(client)?).map_err(io::Error::other)
    });
    let world = before(&server);
    let mut stream = world.connect("db.test", 7).unwrap();
    assert_eq!(io::read_to_string(&stream).unwrap(), "ready\n");
    send(&mut stream, 3_000_000).unwrap();
    drop(stream);
    assert_eq!(received.recv_timeout(TIME_LIMIT), Ok(3_000_000));
}

#[test]
fn a_slow_reader_loses_no_tail() {
    const LENGTH: u64 = 400_000;
    let (report, finished) = mpsc::channel();
    let server = Scripted::tcp(move |mut client| {
        caisson_rig::read_head(&mut client)?;
        client.write_all(b"HTTP/1.0 200 OK\r\n\r\n")?;
        send(&mut client, LENGTH)?;
        drop(client);
        report.send(()).map_err(io::Error::other)
    });
    let world = before(&server);
    world.serve("a.web.test", 80, server.port());
    for (host, port) in [("db.test", 7), ("a.web.test", 80)] {
        let mut stream = world.connect(host, port).unwrap();
        write!(stream, "GET / HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        // The upstream is done and gone, and minutes pass, before the guest reads on.
        finished.recv_timeout(TIME_LIMIT).unwrap();
        caisson_rig::read_head(&mut stream).unwrap();
        for _ in 0..60 {
            world.lookup("db.test").unwrap();
            world.let_pass(Duration::from_secs(5));
        }
        assert_eq!(pattern::verify(stream).unwrap(), LENGTH, "{host}");
    }
}

#[test]
fn an_upstreams_reset_is_not_passed_on_as_a_clean_end() {
    let server = Scripted::tcp(|mut client| {
        client.read_exact(&mut [0])?;
        Ok(rustix::net::sockopt::set_socket_linger(&client, Some(Duration::ZERO))?)
    });
    let world = before(&server);
    let mut stream = world.connect("db.test", 7).unwrap();
    stream.write_all(b"x").unwrap();
    assert_eq!(stream.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionReset);
}

/// The gateway's clock stands still, and the client retransmits or probes only after longer than it
/// waits. So a transfer that needed a timer would not be slow: it would fail.
#[test]
fn no_transfer_stalls_for_a_timer_at_any_size_in_either_direction() {
    let server = Scripted::tcp(|mut client| {
        loop {
            let mut length = [0; 8];
            client.read_exact(&mut length)?;
            let length = pattern::verify((&client).take(u64::from_be_bytes(length)))?;
            send(&mut client, length)?;
        }
    });
    let world = before(&server);
    let no_timers = "ip route change $(ip route show default) rto_min 120s
        echo 0 >/proc/sys/net/ipv4/tcp_early_retrans";
    world.sh(no_timers).ok();
    let (_thaw, frozen) = mpsc::channel::<()>();
    world.on_gateway_runtime(async {
        // A paused clock jumps to the next timer, unless blocking work is under way.
        tokio::task::spawn_blocking(move || frozen.recv());
        tokio::time::pause();
    });
    let impatient = |stream: &TcpStream| {
        stream.set_read_timeout(Some(TIME_LIMIT / 2)).unwrap();
        stream.set_write_timeout(Some(TIME_LIMIT / 2)).unwrap();
    };
    let (mut raw, mut web) = (world.connect("db.test", 7).unwrap(), world.https("h1.web.test"));
    [&raw, &web.sock].into_iter().for_each(impatient);

    const SEGMENT: u64 = caisson_guest_link::MTU as u64 - 40;
    let edges = (0..=23).map(|power| 1 << power).chain([SEGMENT, 2 * SEGMENT, 9 * SEGMENT]);
    for length in edges.flat_map(|edge| [edge - 1, edge, edge + 1]) {
        raw.write_all(&length.to_be_bytes()).unwrap();
        send(&mut raw, length).unwrap();
        assert_eq!(pattern::verify((&raw).take(length)).unwrap(), length);

        let head =
            format!("PUT /sink HTTP/1.1\r\nHost: h1.web.test\r\nContent-Length: {length}\r\n\r\n");
        web.write_all(head.as_bytes()).unwrap();
        send(&mut web, length).unwrap();
        assert_eq!(response(&mut web).1, format!("{length}\n"));
        send_get(&mut web, "h1.web.test", &format!("/bytes/{length}"));
        caisson_rig::read_head(&mut web).unwrap();
        assert_eq!(pattern::verify((&mut web).take(length)).unwrap(), length);
    }
}

#[test]
fn other_udp_is_refused_at_once_so_that_quic_falls_back() {
    let world = World::allowing("'site.test'");
    let socket = world.udp();
    socket.connect((world.lookup("site.test").unwrap(), 443)).unwrap();
    socket.send(&[0xc0; 1200]).unwrap();
    assert_eq!(socket.recv(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);
    assert_eq!(world.denied("protocol_not_allowed").facts.protocol.as_deref(), Some("udp"));
    assert_eq!(world.curl("https://site.test/").ok(), "hello from site.test\n");
}
