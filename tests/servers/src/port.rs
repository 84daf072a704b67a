//! Ports that stay free while their server is stopped.

use std::net::{IpAddr, TcpListener};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener};

use crate::random;

/// Below those that the kernel hands out by itself.
const RANGE: std::ops::Range<u16> = 12_000..30_000;

#[derive(Debug)]
pub struct Port {
    pub number: u16,
    /// Keeps other tests from choosing it, in any process.
    _claim: UnixListener,
}

impl Port {
    pub fn free(address: IpAddr) -> Self {
        let attempt = |_| {
            let number =
                RANGE.start + u16::from_ne_bytes(random::bytes()) % (RANGE.end - RANGE.start);
            let name = SocketAddr::from_abstract_name(format!("caisson-test-port-{number}"));
            let claim = UnixListener::bind_addr(&name.unwrap()).ok()?;
            TcpListener::bind((address, number)).ok().map(|_| Self { number, _claim: claim })
        };
        (0..100).find_map(attempt).unwrap_or_else(|| panic!("no port of {address} can be bound"))
    }
}
