//! An upstream that knows which host each request came through, and when.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use serde_json::{Value, json};

use super::{Host, HostSetup};
use crate::{Sandbox, until};

const NAME: &str = "upstream.test";

/// Each host resolves its name to another address of loopback.
pub struct Upstream {
    port: u16,
    arrivals: Arc<Mutex<Vec<Arrival>>>,
}

#[derive(Debug, Clone)]
pub(super) struct Arrival {
    host: String,
    pub(super) path: String,
    /// Read before it is answered.
    pub(super) at: Instant,
}

impl Upstream {
    /// Starts it, and adds it to these hosts' configurations.
    pub fn start(hosts: &mut [HostSetup]) -> Self {
        let addresses = (2..).map(|last| Ipv4Addr::new(127, 0, 0, last)).take(hosts.len());
        let (port, listeners) = std::iter::repeat_with(|| bind_one_port(addresses.clone()))
            .take(100)
            .find_map(Result::ok)
            .unwrap();
        let arrivals = Arc::<Mutex<Vec<Arrival>>>::default();
        for (host, listener) in hosts.iter_mut().zip(listeners) {
            let table = "[upstream.hosts]\n";
            let entry = format!("{table}'{NAME}' = '{}'\n", listener.local_addr().unwrap());
            host.config = host.config.replace(table, &entry);
            let (name, arrivals) = (host.name.clone(), arrivals.clone());
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let (name, arrivals) = (name.clone(), arrivals.clone());
                    std::thread::spawn(move || serve(&stream, &name, &arrivals));
                }
            });
        }
        Self { port, arrivals }
    }

    /// A policy that allows it.
    pub fn policy(&self) -> Value {
        json!({ "allow": [format!("{NAME}:{}", self.port)] })
    }

    /// Starts a command that calls it for ever, in two loops. One connects for each request. The
    /// other keeps its connection, for which it needs no daemon, and waits for no answer.
    pub fn call_from(&self, sandbox: &Sandbox) -> String {
        let port = self.port;
        sandbox.start(&format!(
            r"while :; do wget -q -O- http://{NAME}:{port}/new 2>&1; sleep 1; done &
              while :; do
                  while printf 'GET /kept HTTP/1.1\r\nHost: {NAME}:{port}\r\n\r\n'; do sleep 0.5; done |
                      nc {NAME} {port}
                  sleep 0.5
              done"
        ))
    }

    /// Waits until both loops have called through this host again.
    pub fn await_calls(&self, host: &Host) {
        let before = self.arrivals(host).len();
        until("the guest to call", || {
            let new = self.arrivals(host).split_off(before);
            ["/new", "/kept"].iter().all(|path| new.iter().any(|it| it.path == *path))
        });
    }

    /// How many requests have come through this host.
    pub fn count(&self, host: &Host) -> usize {
        self.arrivals(host).len()
    }

    pub(super) fn arrivals(&self, host: &Host) -> Vec<Arrival> {
        self.arrivals.lock().unwrap().iter().filter(|it| it.host == host.name).cloned().collect()
    }
}

fn bind_one_port(addresses: impl Iterator<Item = Ipv4Addr>) -> io::Result<(u16, Vec<TcpListener>)> {
    let (mut port, mut listeners) = (0, Vec::new());
    for address in addresses {
        let listener = TcpListener::bind((address, port))?;
        port = listener.local_addr()?.port();
        listeners.push(listener);
    }
    Ok((port, listeners))
}

fn serve(mut stream: &TcpStream, host: &str, arrivals: &Mutex<Vec<Arrival>>) -> io::Result<()> {
    for line in BufReader::new(stream).lines() {
        let line = line?;
        if let ["GET", path, _] = line.split(' ').collect::<Vec<_>>()[..] {
            let arrival = Arrival { host: host.into(), path: path.into(), at: Instant::now() };
            arrivals.lock().unwrap().push(arrival);
        } else if line.is_empty() {
            stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\n\r\nok\n")?;
        }
    }
    Ok(())
}
