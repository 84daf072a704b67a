//! Much data and many connections. Memory and descriptors are those of the whole test process, which
//! holds the test's servers too, so each figure is an upper bound on the gateway's.

use std::io::{Read, Write};
use std::process::Stdio;
use std::time::{Duration, Instant};

use caisson_rig::{PATIENCE, Scripted, pattern};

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

#[test]
fn fifty_thousand_connections_in_a_row_leave_nothing_behind_whichever_side_closes_first() {
    let server = Scripted::tcp(|mut client| {
        let mut closer = [0];
        client.read_exact(&mut closer)?;
        client.write_all(&closer)?;
        if closer == *b"s" { Ok(()) } else { client.read(&mut closer).map(drop) }
    });
    let world = crate::tcp::before(&server);
    let address = world.lookup("db.test").unwrap().to_string();
    let churn = |count| {
        // The server closes, the client closes, or the client resets.
        for closer in b"scscr".iter().cycle().take(count) {
            let mut stream = world.connect(&address, 7).unwrap();
            stream.write_all(&[*closer]).unwrap();
            stream.read_exact(&mut [0]).unwrap();
            match closer {
                b's' => assert_eq!(stream.read(&mut [0]).unwrap(), 0),
                b'r' => {
                    rustix::net::sockopt::set_socket_linger(&stream, Some(Duration::ZERO)).unwrap()
                }
                _ => {}
            }
        }
    };
    let before = descriptors();
    churn(500);
    assert!(growth(|| churn(50_000)) < 16 * MIB);

    let deadline = Instant::now() + PATIENCE;
    while descriptors() > before {
        assert!(Instant::now() < deadline, "{} descriptors stay open", descriptors() - before);
        std::thread::sleep(Duration::from_millis(20));
    }
    assert!(!world.records().iter().any(|record| has_reason(record, "limit")));
}
