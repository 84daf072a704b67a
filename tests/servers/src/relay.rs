//! A TCP proxy that can be cut and mended.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use crate::port::Port;

/// How a [`Relay`] fails.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cut {
    /// Open connections end, and new ones are refused.
    Refused,
    /// Connections stay open and new ones are accepted, but nothing passes. What was sent meanwhile
    /// arrives once it is mended, as TCP would send it again.
    BlackHole,
}

/// Listens on loopback, and passes each connection on to one address.
#[derive(Debug)]
pub struct Relay {
    port: Port,
    listener: Mutex<Option<(TcpListener, JoinHandle<()>)>>,
    shared: Arc<Shared>,
}

#[derive(Debug)]
struct Shared {
    target: SocketAddr,
    cut: Mutex<Option<Cut>>,
    changed: Condvar,
    clients: Mutex<HashMap<SocketAddr, Arc<TcpStream>>>,
}

impl Relay {
    /// Starts one that leads to `target`.
    pub fn start(target: SocketAddr) -> Self {
        let (cut, changed, clients) = Default::default();
        let shared = Arc::new(Shared { target, cut, changed, clients });
        let port = Port::free(Ipv4Addr::LOCALHOST.into());
        let this = Self { port, listener: Mutex::new(None), shared };
        this.mend();
        this
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.port()).into()
    }

    /// Its port, which a cut keeps.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Lets nothing more pass.
    pub fn cut(&self, how: Cut) {
        self.set(Some(how));
    }

    /// Undoes [`Self::cut`].
    pub fn mend(&self) {
        self.set(None);
    }

    fn set(&self, cut: Option<Cut>) {
        let mut listener = self.listener.lock();
        *self.shared.cut.lock() = cut;
        self.shared.changed.notify_all();
        if cut != Some(Cut::Refused) {
            listener.get_or_insert_with(|| self.listen());
        } else if let Some((listener, accepting)) = listener.take() {
            // This wakes the thread that accepts.
            rustix::net::shutdown(listener, rustix::net::Shutdown::Both).unwrap();
            accepting.join().unwrap();
            for (_, client) in self.shared.clients.lock().drain() {
                let _ = client.shutdown(Shutdown::Both);
            }
        }
    }

    fn listen(&self) -> (TcpListener, JoinHandle<()>) {
        let (listener, shared) = (TcpListener::bind(self.address()).unwrap(), self.shared.clone());
        let handle = listener.try_clone().unwrap();
        let accept = move || {
            while let Ok((client, peer)) = listener.accept() {
                let (shared, client) = (shared.clone(), Arc::new(client));
                shared.clients.lock().insert(peer, client.clone());
                thread::spawn(move || {
                    let _ = shared.serve(&client);
                    shared.clients.lock().remove(&peer);
                });
            }
        };
        (handle, thread::spawn(accept))
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.cut(Cut::Refused);
    }
}

impl Shared {
    fn serve(&self, client: &TcpStream) -> io::Result<()> {
        self.wait_for_passage()?;
        let server = TcpStream::connect(self.target)?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let pass = |from: &TcpStream, to: &TcpStream| {
            let how = if self.copy(from, to).is_ok() { Shutdown::Write } else { Shutdown::Both };
            let _ = to.shutdown(how);
        };
        thread::scope(|scope| {
            scope.spawn(|| pass(client, &server));
            pass(&server, client);
        });
        Ok(())
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream) -> io::Result<()> {
        let mut buffer = vec![0; 64 << 10];
        loop {
            let read = from.read(&mut buffer);
            self.wait_for_passage()?;
            match read? {
                0 => return Ok(()),
                length => to.write_all(&buffer[..length])?,
            }
        }
    }

    fn wait_for_passage(&self) -> io::Result<()> {
        let mut cut = self.cut.lock();
        self.changed.wait_while(&mut cut, |cut| *cut == Some(Cut::BlackHole));
        cut.map_or(Ok(()), |_| Err(io::ErrorKind::ConnectionRefused.into()))
    }
}
