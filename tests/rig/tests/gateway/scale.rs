//! Much data and many connections. Memory and descriptors are those of the whole test process, which
//! holds the test's servers too, so each figure is an upper bound on the gateway's.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::process::Stdio;
use std::time::{Duration, Instant};

use caisson_rig::{TIME_LIMIT, pattern};
use rustix::net::sockopt::set_socket_linger;

use crate::world::*;

const MIB: u64 = 1 << 20;

fn memory(field: &str) -> u64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    header(&status, field).unwrap().trim_end_matches(" kB").parse::<u64>().unwrap() << 10
}

/// By how many bytes resident memory peaks above where it was, during `work`.
fn growth(work: impl FnOnce()) -> u64 {
    std::fs::write("/proc/self/clear_refs", "5").unwrap();
    let before = memory("VmRSS");
    work();
    let grown = memory("VmHWM").saturating_sub(before);
    println!("grew by {} KiB", grown >> 10);
    grown
}

fn descriptors() -> usize {
    std::fs::read_dir("/proc/self/fd").unwrap().count()
}

/// Has curl send `length` bytes and fetch as many, each of them checked, with a credential injected.
fn pass_each_way(version: &str, host: &str, length: u64) {
    let world = World::injecting();
    world.site.demand(host, BEARER);
    let curl = |arguments: &[&str]| {
        let mut curl = world.command("curl");
        curl.args(["-fsS", "--speed-time", "120", version]).args(arguments);
        curl.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
    };
    let pass = |length| {
        let mut upload = curl(&["-T", "-", &format!("https://{host}/sink")]);
        let mut input = upload.stdin.take().unwrap();
        pattern::pieces(length).for_each(|piece| input.write_all(piece).unwrap());
        drop(input);
        assert_eq!(upload.wait_with_output().unwrap().stdout, format!("{length}\n").as_bytes());

        let mut download = curl(&[&format!("https://{host}/bytes/{length}")]);
        assert_eq!(pattern::verify(download.stdout.take().unwrap()).unwrap(), length);
        assert!(download.wait().unwrap().success());
    };
    // Code and roots are loaded at first use, which is no growth.
    pass(1);
    assert!(growth(|| pass(length)) < 16 * MIB);
}

#[test]
fn two_gib_pass_each_way_with_a_credential_while_memory_grows_by_less_than_16_mib() {
    pass_each_way("--http1.1", "h1.test", 2048 * MIB);
}

#[test]
fn http_2_streams_in_constant_memory_too() {
    pass_each_way("--http2", "h2.test", 256 * MIB);
}

#[test]
fn the_measure_of_memory_sees_what_is_held_for_a_moment() {
    assert!(growth(|| drop(std::hint::black_box(vec![1_u8; 24 << 20]))) > 16 * MIB);
}

#[test]
fn a_thousand_connections_are_open_at_once() {
    let world = World::injecting();
    let open = |_| {
        let mut stream = world.https("h1.test");
        send_get(&mut stream, "h1.test", "/events/2");
        read_until(&mut stream, "data: 0");
        stream
    };
    let mut streams: Vec<_> = (0..1000).map(open).collect();
    assert_eq!(world.site.connections(), 1000);
    streams.iter().for_each(|_| world.site.release());
    streams.iter_mut().for_each(|stream| drop(read_until(stream, "data: 1")));
}

/// Connections under way at a time. With one, a busy machine's scheduler would set the pace.
const LANES: usize = 10;

/// Serves `count` connections in turn. Each says who is to end it: `s` is the server.
fn serve_in_turn(listener: &TcpListener, count: usize) {
    for _ in 0..count {
        let (mut client, _) = listener.accept().unwrap();
        let mut closer = [0];
        client.read_exact(&mut closer).unwrap();
        client.write_all(&closer).unwrap();
        if closer != *b"s" {
            // The end, or the reset.
            assert_eq!(client.read(&mut closer).unwrap_or(0), 0);
        }
    }
}

/// The server closes, the client closes, or the client resets.
fn connect_in_turn(world: &World, address: &str, port: u16, count: usize) {
    for closer in b"scscr".iter().cycle().take(count) {
        let mut stream = world.connect(address, port).unwrap();
        stream.write_all(&[*closer]).unwrap();
        stream.read_exact(&mut [0]).unwrap();
        match closer {
            b's' => assert_eq!(stream.read(&mut [0]).unwrap(), 0),
            b'r' => set_socket_linger(&stream, Some(Duration::ZERO)).unwrap(),
            _ => {}
        }
    }
}

/// A leak of even one in twenty would also run into the gateway's limit on connections.
#[test]
fn fifty_thousand_connections_in_a_row_leave_nothing_behind_whichever_side_closes_first() {
    let ports: Vec<u16> = (7000..).take(LANES).collect();
    let world =
        World::allowing(&format!("{{ host = 'db.test', ports = {ports:?}, mode = 'tcp' }}"));
    let address = world.lookup("db.test").unwrap().to_string();
    let churn = |count: usize| {
        std::thread::scope(|scope| {
            for &port in &ports {
                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                world.serve("db.test", port, listener.local_addr().unwrap().port());
                // Outside the scope: a client's failure must not wait for its server.
                std::thread::spawn(move || serve_in_turn(&listener, count / LANES));
                let (world, address) = (&world, &address);
                scope.spawn(move || connect_in_turn(world, address, port, count / LANES));
            }
        });
    };
    let before = descriptors();
    churn(500);
    let resident = memory("VmRSS");
    churn(50_000);

    // No event marks the closing of the last descriptor.
    let deadline = Instant::now() + TIME_LIMIT;
    while descriptors() > before {
        assert!(Instant::now() < deadline, "{} descriptors stay open", descriptors() - before);
        std::thread::sleep(Duration::from_millis(20));
    }
    let kept = memory("VmRSS").saturating_sub(resident);
    println!("kept {} KiB", kept >> 10);
    // The rig's own list of dials, and its copy of the trace, are in this.
    assert!(kept < 32 * MIB);
    assert_eq!(world.dials().len(), 50_500);
}

#[test]
fn a_gib_of_bodies_that_wait_to_be_judged_takes_no_more_than_their_limit() {
    let world = World::allowing("{ host = 'a.test', json = [] }");
    let piece = format!("100000\r\n{}\r\n", " ".repeat(1 << 20));
    let head = "POST / HTTP/1.1\r\nHost: a.test\r\nContent-Type: application/json\r\n\
                Transfer-Encoding: chunked\r\n\r\n";
    let mut statuses = Vec::new();
    let grown = growth(|| {
        let mut clients: Vec<_> = (0..64).map(|_| world.connect("a.test", 80).unwrap()).collect();
        for bytes in [head].into_iter().chain([&*piece; 16]) {
            clients.iter_mut().for_each(|client| client.write_all(bytes.as_bytes()).unwrap());
        }
        for mut client in clients {
            client.write_all(b"0\r\n\r\n").unwrap();
            statuses.push(caisson_rig::read_head(&mut client).unwrap()[9..12].to_owned());
        }
    });
    // Those that found room were judged, and white space is no JSON.
    statuses.sort();
    statuses.dedup();
    assert_eq!(statuses, ["403", "503"]);
    // With the daemon's copy of a body, and the connections' buffers.
    assert!(grown < 256 * MIB);
    assert_eq!(world.status("--json '{}' http://a.test/"), "200");
}
