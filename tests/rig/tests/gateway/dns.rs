//! The gateway's answers, on the wire and as four resolvers take them.

use std::io::{Read, Write};
use std::net::UdpSocket;

use caisson_guest_link::ROUTER_ADDRESS;

use crate::world::*;

pub const A: u8 = 1;
const TXT: u8 = 16;
const AAAA: u8 = 28;
const HTTPS: u8 = 65;
pub const NOERROR: u8 = 0;
pub const NXDOMAIN: u8 = 3;

fn query(name: &str, kind: u8) -> Vec<u8> {
    let mut message = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
    for label in name.split('.') {
        message.push(label.len().try_into().unwrap());
        message.extend(label.bytes());
    }
    message.extend([0, 0, kind, 0, 1]);
    message
}

/// The response code and the number of answers.
fn summary(response: &[u8]) -> (u8, u8) {
    (response[3] & 0xf, response[7])
}

pub fn ask(socket: &UdpSocket, name: &str, kind: u8) -> (u8, u8) {
    socket.send_to(&query(name, kind), (ROUTER_ADDRESS, 53)).unwrap();
    answer(socket)
}

/// Asks for `count` names under `domain`, in bursts whose answers fit the socket's buffer.
pub fn flood(socket: &UdpSocket, domain: &str, count: usize, expected: (u8, u8)) {
    for burst in (0..count).collect::<Vec<_>>().chunks(150) {
        for number in burst {
            socket
                .send_to(&query(&format!("n{number}.{domain}"), A), (ROUTER_ADDRESS, 53))
                .unwrap();
        }
        burst.iter().for_each(|_| assert_eq!(answer(socket), expected));
    }
}

fn answer(socket: &UdpSocket) -> (u8, u8) {
    let mut response = [0; 512];
    socket.recv(&mut response).unwrap();
    summary(&response)
}

#[test]
fn an_allowed_name_has_only_an_address_and_a_denied_one_does_not_exist() {
    let world = World::allowing("'site.test'");
    let (udp, mut tcp) = (world.udp(), world.connect(&ROUTER_ADDRESS.to_string(), 53).unwrap());
    for kind in [A, AAAA, HTTPS, TXT] {
        let allowed = (NOERROR, u8::from(kind == A));
        for (name, expected) in [("SiTe.test", allowed), ("other.test", (NXDOMAIN, 0))] {
            assert_eq!(ask(&udp, name, kind), expected, "{name}, type {kind}");

            let (query, mut length) = (query(name, kind), [0; 2]);
            tcp.write_all(&[0, query.len().try_into().unwrap()]).unwrap();
            tcp.write_all(&query).unwrap();
            tcp.read_exact(&mut length).unwrap();
            let mut response = vec![0; u16::from_be_bytes(length).into()];
            tcp.read_exact(&mut response).unwrap();
            assert_eq!(summary(&response), expected, "{name}, type {kind}, over TCP");
            assert_eq!(response[12..query.len()], query[12..], "the question keeps its case");
        }
    }
}

#[test]
fn glibc_musl_go_and_c_ares_resolve_at_once_over_udp_and_tcp() {
    let world = World::allowing("'site.test'");
    ["resolve.c", "resolve.go", "resolve_ares.c"].into_iter().for_each(|file| world.bring(file));
    let build = "gcc -o glibc resolve.c; musl-gcc -static -o musl resolve.c
        gcc -w -o c-ares resolve_ares.c -lcares; go build -o go resolve.go";
    world.sh(build).ok();
    let expected = format!("{}\nno such name\n", world.lookup("site.test").unwrap());
    // musl has no way to begin with TCP.
    let transports =
        [("", "", "glibc musl go c-ares"), ("use-vc", "OVER_TCP=1", "glibc go c-ares")];
    let connections = || world.sh("awk '/^Tcp: [0-9]/ { print $6 }' /proc/net/snmp").ok();
    for (option, variable, resolvers) in transports {
        let settings =
            format!("nameserver {ROUTER_ADDRESS}\noptions timeout:30 attempts:1 {option}\n");
        std::fs::write(world.etc().join("resolv.conf"), settings).unwrap();
        for resolver in resolvers.split(' ') {
            let before = connections();
            // Less than the resolver waits for an answer that does not come.
            let script = format!(
                "GODEBUG=netdns=go {variable} timeout 28 ./{resolver} site.test other.test"
            );
            assert_eq!(world.sh(&script).ok(), expected, "{resolver} {option}");
            assert_eq!(connections() != before, option == "use-vc", "{resolver} {option}");
        }
    }
}
