//! The HTTPS client: one thread, HTTP/1.1, one request at a time on each connection.
//!
//! It checks every response: the status, the echo of the credential, and each byte of the body.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use caisson_rig::{ClientTls, TIME_LIMIT, pattern};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustls::{CipherSuite, ClientConnection};

use crate::figures::Round;
use crate::network::origin::{self, HOST};
use crate::network::side::{Side, Stopwatch};

/// Both sides must use it, or the rows would compare ciphers.
pub const SUITE: CipherSuite = CipherSuite::TLS13_AES_128_GCM_SHA256;
/// rustls alone would make a system call for each 4 KiB.
const READ_BUFFER: usize = 256 << 10;
/// Has each side connect to the upstream as well, before the clock starts.
const OPENING: Load = Load { connections: 0, each: 1, path: "small", body: origin::SMALL };

/// One round's work.
pub struct Load {
    pub connections: u32,
    /// Requests on each connection.
    pub each: u32,
    pub path: &'static str,
    /// The length of each response's body.
    pub body: u64,
}

impl Load {
    /// With the one that opens each connection.
    pub fn requests(&self) -> u32 {
        self.connections * (1 + self.each)
    }
}

/// Each response counts as `worth`.
pub fn fetch(side: &dyn Side, load: &Load, worth: f64) -> io::Result<Round> {
    let echo = format!("\r\nx-echo: {}\r\n", side.echo()).to_ascii_lowercase();
    let open = |number| Connection::new(side.connect_tls()?, number, &echo);
    let connections = (0..load.connections).map(open).collect::<io::Result<_>>()?;
    let connections = exchange(connections, &OPENING)?;

    let stopwatch = Stopwatch::start(side)?;
    let finished = exchange(connections, load)?;
    stopwatch.stop(finished.iter().map(|it| f64::from(it.answered) * worth).sum())
}

fn exchange<'a>(mut busy: Vec<Connection<'a>>, load: &'a Load) -> io::Result<Vec<Connection<'a>>> {
    let mut finished = Vec::new();
    let time_limit = Timespec::try_from(TIME_LIMIT).map_err(io::Error::other)?;
    for connection in &mut busy {
        (connection.load, connection.answered, connection.response.length) = (load, 0, load.body);
        connection.ask()?;
    }
    while !busy.is_empty() {
        let mut polled: Vec<_> =
            busy.iter().map(|it| PollFd::new(it.socket.get_ref(), PollFlags::IN)).collect();
        if rustix::event::poll(&mut polled, Some(&time_limit))? == 0 {
            return Err(io::Error::other("the responses stopped coming"));
        }
        let readable: Vec<_> = polled.iter().map(|it| !it.revents().is_empty()).collect();
        for (connection, _) in busy.iter_mut().zip(readable).filter(|(_, readable)| *readable) {
            connection.receive()?;
        }
        finished.extend(busy.extract_if(.., |it| it.answered == load.each));
    }
    Ok(finished)
}

struct Connection<'a> {
    tls: ClientConnection,
    socket: BufReader<TcpStream>,
    number: u32,
    load: &'a Load,
    answered: u32,
    response: Response<'a>,
}

impl<'a> Connection<'a> {
    fn new(stream: ClientTls, number: u32, echo: &'a str) -> io::Result<Self> {
        let ((tls, socket), load) = (stream.into_parts(), &OPENING);
        let suite = tls.negotiated_cipher_suite().map(|it| it.suite());
        if suite != Some(SUITE) {
            return Err(io::Error::other(format!("the cipher suite is {suite:?}, not {SUITE:?}")));
        }
        let socket = BufReader::with_capacity(READ_BUFFER, socket);
        let response = Response { echo, length: load.body, head: Vec::new(), received: None };
        Ok(Self { tls, socket, number, load, answered: 0, response })
    }

    fn ask(&mut self) -> io::Result<()> {
        // The paths differ, as real ones do: the trace has less to do for requests that are alike.
        let path = format!("/{}/{}/{}", self.load.path, self.number, self.answered);
        let request = format!("GET {path} HTTP/1.1\r\nHost: {HOST}\r\nAccept: */*\r\n\r\n");
        self.tls.writer().write_all(request.as_bytes())?;
        while self.tls.wants_write() {
            self.tls.write_tls(self.socket.get_mut())?;
        }
        Ok(())
    }

    /// Reads the socket once, and asks again if that completed a response.
    fn receive(&mut self) -> io::Result<()> {
        if self.socket.fill_buf()?.is_empty() {
            return Err(io::Error::other("the connection closed early"));
        }
        while !self.socket.buffer().is_empty() {
            if self.tls.read_tls(&mut self.socket)? == 0 {
                return Err(io::Error::other("bytes came after the end of TLS"));
            }
            let state = self.tls.process_new_packets().map_err(io::Error::other)?;
            let mut plain = self.tls.reader().take(state.plaintext_bytes_to_read() as u64);
            while let piece @ [_, ..] = plain.fill_buf()? {
                let length = piece.len();
                self.response.take(piece)?;
                plain.consume(length);
            }
        }
        if self.response.received.take_if(|received| *received == self.load.body).is_some() {
            self.answered += 1;
            if self.answered < self.load.each {
                self.ask()?;
            }
        }
        Ok(())
    }
}

/// The response that is arriving.
struct Response<'a> {
    /// The line, in lower case, that shows what the upstream got as `Authorization`.
    echo: &'a str,
    length: u64,
    head: Vec<u8>,
    /// Bytes of the body so far, once the head is whole.
    received: Option<u64>,
}

impl Response<'_> {
    fn take(&mut self, mut piece: &[u8]) -> io::Result<()> {
        while self.received.is_none() && piece.read_until(b'\n', &mut self.head)? > 0 {
            if self.head.ends_with(b"\r\n\r\n") {
                let head = String::from_utf8_lossy(&self.head).to_ascii_lowercase();
                if !head.starts_with("http/1.1 200 ") || !head.contains(self.echo) {
                    let echo = self.echo.trim();
                    return Err(io::Error::other(format!("wanted 200 and `{echo}`, got {head:?}")));
                }
                self.head.clear();
                self.received = Some(0);
            }
        }
        if let Some(received) = &mut self.received {
            let end = *received + piece.len() as u64;
            if end > self.length || !pattern::matches(*received, piece) {
                return Err(io::Error::other(format!("the body is wrong after byte {received}")));
            }
            *received = end;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn received(head: &str, body: &[u8]) -> Option<u64> {
        let echo = "\r\nx-echo: ***\r\n";
        let mut response = Response { echo, length: 9, head: Vec::new(), received: None };
        let whole = [head.as_bytes(), b"\r\n\r\n", body].concat();
        whole.chunks(5).try_for_each(|piece| response.take(piece)).ok().and(response.received)
    }

    #[test]
    fn a_response_counts_only_with_its_status_its_echo_and_its_bytes() {
        let (good, bytes) = ("HTTP/1.1 200 OK\r\nX-Echo: ***", pattern::pieces(10).next().unwrap());
        assert_eq!(received(good, &bytes[..9]), Some(9));
        assert_eq!(received(good, bytes), None);
        assert_eq!(received(good, &bytes[1..]), None);
        assert_eq!(received("HTTP/1.1 401 No\r\nX-Echo: ***", &bytes[..9]), None);
        assert_eq!(received("HTTP/1.1 200 OK\r\nX-Echo: key", &bytes[..9]), None);
    }
}
