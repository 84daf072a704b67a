//! One connection from the daemon: frames, and the uploads and downloads that they carry.

use std::io::{self, BufReader, BufWriter, Cursor, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use caisson_agent_protocol::{CHUNK, Reply, Request};

/// A connected stream socket. std has no type for vsock, and this one asks nothing of the family.
pub type Socket = UnixStream;

pub struct Link(BufReader<Shared>);

struct Shared(Arc<Socket>);

impl Read for Shared {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(buffer)
    }
}

impl Link {
    pub fn new(socket: Arc<Socket>) -> Self {
        Self(BufReader::new(Shared(socket)))
    }

    pub fn socket(&self) -> &Arc<Socket> {
        &self.0.get_ref().0
    }

    /// What has arrived and is not yet read. Polling the socket does not show it.
    pub fn buffered(&self) -> &[u8] {
        self.0.buffer()
    }

    pub fn receive(&mut self) -> io::Result<(Request, Vec<u8>)> {
        caisson_wire::read(&mut self.0)
    }

    pub fn send(&self, reply: &Reply) -> io::Result<()> {
        self.send_frames(&caisson_wire::encode(reply, &[], 0)?)
    }

    pub fn send_frames(&self, frames: &[u8]) -> io::Result<()> {
        (&**self.socket()).write_all(frames)
    }

    /// Reads the bodies of `Data` requests, until `End`.
    pub fn upload(&mut self) -> impl Read {
        Upload { link: self, piece: Cursor::default(), ended: false }
    }

    /// Writes `Data` replies. It must be flushed.
    pub fn download(&self) -> BufWriter<Download<'_>> {
        BufWriter::with_capacity(CHUNK, Download(self))
    }
}

struct Upload<'a> {
    link: &'a mut Link,
    piece: Cursor<Vec<u8>>,
    ended: bool,
}

impl Read for Upload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let count = self.piece.read(buffer)?;
            if count > 0 || self.ended || buffer.is_empty() {
                return Ok(count);
            }
            // No reader above may take a closed connection for the end of the data.
            let broken = |cause| io::Error::new(ErrorKind::ConnectionAborted, cause);
            match self.link.receive().map_err(|_| broken("the upload was cut short"))? {
                (Request::Data, body) => self.piece = Cursor::new(body),
                (Request::End, _) => self.ended = true,
                _ => return Err(broken("another request came in the middle of an upload")),
            }
        }
    }
}

pub struct Download<'a>(&'a Link);

impl Write for Download<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(CHUNK)];
        self.0.send_frames(&caisson_wire::encode(&Reply::Data, piece, 0)?)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
