//! A server that runs a test's own code on each connection: for odd framing and for plain TCP.

use std::io::{self, Read};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::{ServerConnection, StreamOwned};

use crate::{TIME_LIMIT, TestCa};

/// A server's end of a TLS connection.
pub type ServerTls = StreamOwned<ServerConnection, TcpStream>;

/// Listens on 127.0.0.1, with a thread for each connection. A script's error ends its connection.
pub struct Scripted(Arc<TcpListener>);

impl Scripted {
    /// Serves plain TCP.
    pub fn tcp(script: impl Fn(TcpStream) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let listener = Arc::new(TcpListener::bind("127.0.0.1:0").unwrap());
        rustix::net::listen(&listener, 4096).unwrap();
        let (accepting, script) = (Arc::clone(&listener), Arc::new(script));
        std::thread::spawn(move || {
            while let Ok((stream, _)) = accepting.accept() {
                let script = Arc::clone(&script);
                std::thread::spawn(move || {
                    stream.set_nodelay(true)?;
                    stream.set_read_timeout(Some(TIME_LIMIT))?;
                    script(stream)
                });
            }
        });
        Self(listener)
    }

    /// Serves TLS for any name, offering HTTP/1.1. It closes cleanly if the script succeeds.
    pub fn tls(
        ca: &TestCa,
        script: impl Fn(&mut ServerTls) -> io::Result<()> + Send + Sync + 'static,
    ) -> Self {
        let config = ca.server_config(&["http/1.1"]);
        Self::tcp(move |tcp| {
            let mut tls = StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), tcp);
            script(&mut tls)?;
            tls.conn.send_close_notify();
            io::Write::flush(&mut tls)
        })
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.0.local_addr().unwrap().port()
    }
}

impl Drop for Scripted {
    fn drop(&mut self) {
        // This fails the `accept` that the thread waits in.
        let _ = rustix::net::shutdown(&self.0, rustix::net::Shutdown::Read);
    }
}

/// Reads the head of an HTTP/1 message, and not a byte more.
pub fn read_head(from: &mut impl Read) -> io::Result<String> {
    let (mut head, mut byte) = (Vec::new(), [0]);
    while !head.ends_with(b"\r\n\r\n") {
        from.read_exact(&mut byte)?;
        head.extend(byte);
    }
    Ok(String::from_utf8_lossy(&head).into_owned())
}
