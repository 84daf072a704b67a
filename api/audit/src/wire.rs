//! Writes the bytes that the probe sends: HTTP/1, HTTP/2 and Ethernet frames.

use std::net::Ipv4Addr;

use caisson_guest_link::{GUEST_ADDRESS, GUEST_MAC, ROUTER_ADDRESS};

/// Addresses on a sandbox's virtual link, which ends in its VMM.
pub(crate) const GUEST: Ipv4Addr = GUEST_ADDRESS;
pub(crate) const ROUTER: Ipv4Addr = ROUTER_ADDRESS;
pub(crate) const BROADCAST: Ipv4Addr = Ipv4Addr::from_bits(GUEST.to_bits() | 0xff);
/// One of the link's addresses that nothing has.
pub(crate) const VACANT: Ipv4Addr = Ipv4Addr::from_bits(GUEST.to_bits() + 1);
pub(crate) const UDP: u8 = 17;

/// A request, which asks for its connection to be closed unless it says otherwise.
#[derive(Clone)]
pub(crate) struct Request {
    pub method: String,
    pub target: String,
    pub version: &'static str,
    pub host: String,
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Request {
    pub fn get(host: &str, target: &str) -> Self {
        let (method, target, host) = ("GET".into(), target.into(), host.into());
        Self { method, target, version: "1.1", host, headers: Vec::new(), body: String::new() }
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: method.into(), ..self }
    }

    pub fn header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.into(), value.to_string()));
        self
    }

    /// Adds a body, and says nothing of its length.
    pub fn followed_by(self, body: &str) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn body(self, body: &str) -> Self {
        self.header("Content-Length", body.len()).followed_by(body)
    }

    /// Sets a body of JSON, in place of any other.
    pub fn json(mut self, body: &str) -> Self {
        self.headers.retain(|(name, _)| !name.starts_with("Content-"));
        self.header("Content-Type", "application/json").body(body)
    }

    /// As HTTP/1.0, so that the answer does not come in chunks.
    pub fn unchunked(self) -> Self {
        Self { version: "1.0", ..self }
    }
}

impl From<Request> for Vec<u8> {
    fn from(mut request: Request) -> Self {
        if request.headers.iter().all(|(name, _)| name != "Connection") {
            request = request.header("Connection", "close");
        }
        let Request { method, target, version, host, headers, body } = request;
        let lines: String =
            headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        format!("{method} {target} HTTP/{version}\r\nHost: {host}\r\n{lines}\r\n{body}").into()
    }
}

fn length16(length: usize) -> [u8; 2] {
    u16::try_from(length).unwrap_or(u16::MAX).to_be_bytes()
}

/// An HTTP/2 connection with these requests, which have no body. Each field is under 127 bytes.
pub(crate) fn http2(requests: &[Request]) -> Vec<u8> {
    const HEADERS_THAT_END_A_STREAM: [u8; 2] = [1, 5];
    let mut bytes = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0".to_vec();
    for (Request { method, target, host, headers, .. }, stream) in
        requests.iter().zip((1u32..).step_by(2))
    {
        let own = [(":method", &**method), (":scheme", "https"), (":authority", host)];
        let others = headers.iter().map(|(name, value)| (&**name, &**value));
        let mut block = Vec::new();
        for (name, value) in own.into_iter().chain([(":path", &**target)]).chain(others) {
            let literal = |text: &str| [&length16(text.len())[1..], text.as_bytes()].concat();
            block.extend([vec![0], literal(name), literal(value)].concat());
        }
        let (length, stream) = (length16(block.len()), stream.to_be_bytes());
        bytes.extend([&[0][..], &length, &HEADERS_THAT_END_A_STREAM, &stream, &block].concat());
    }
    bytes
}

/// A frame to every card on the link.
pub(crate) fn ethernet(kind: u16, payload: &[u8]) -> Vec<u8> {
    [&[0xff; 6][..], &GUEST_MAC, &kind.to_be_bytes(), payload].concat()
}

/// An IPv4 packet. `fragment` is its flags and offset.
pub(crate) fn ipv4(ends: [Ipv4Addr; 2], protocol: u8, fragment: u16, payload: &[u8]) -> Vec<u8> {
    let ([from, to], length) = (ends.map(|it| it.octets()), length16(20 + payload.len()));
    let rest = [64, protocol, 0, 0];
    let mut header =
        [&[0x45, 0][..], &length, &[0xca, 0x15], &fragment.to_be_bytes(), &rest, &from, &to]
            .concat();
    let sum = checksum(&header);
    header[10..12].copy_from_slice(&sum);
    [&header, payload].concat()
}

/// A UDP packet from the guest's link-local IPv6 address to every node on the link.
pub(crate) fn ipv6(datagram: &[u8]) -> Vec<u8> {
    let address = |first, last| std::net::Ipv6Addr::new(first, 0, 0, 0, 0, 0, 0, last).octets();
    let (from, to) = (address(0xfe80, 2), address(0xff02, 1));
    [&[0x60, 0, 0, 0][..], &length16(datagram.len()), &[UDP, 1], &from, &to, datagram].concat()
}

pub(crate) fn udp(port: u16, payload: &[u8]) -> Vec<u8> {
    [&[0xca, 0x15][..], &port.to_be_bytes(), &length16(8 + payload.len()), &[0, 0], payload]
        .concat()
}

pub(crate) fn ping(payload: &[u8]) -> Vec<u8> {
    let message = |sum: [u8; 2]| [&[8, 0][..], &sum, &[0, 1, 0, 1], payload].concat();
    message(checksum(&message([0, 0])))
}

/// The segment that opens a TCP connection, with data.
pub(crate) fn syn(port: u16, payload: &[u8]) -> Vec<u8> {
    let rest = [0, 0, 0, 1, 0, 0, 0, 0, 0x50, 2, 0xff, 0xff, 0, 0, 0, 0];
    [&[0xca, 0x15][..], &port.to_be_bytes(), &rest, payload].concat()
}

fn checksum(bytes: &[u8]) -> [u8; 2] {
    let word = |pair: &[u8]| u16::from_be_bytes([pair[0], pair.get(1).copied().unwrap_or(0)]);
    let sum = bytes.chunks(2).map(word).fold(0u16, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    });
    (!sum).to_be_bytes()
}
