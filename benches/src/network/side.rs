//! A way from a client's network namespace to the upstream.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use caisson_rig::ClientTls;

use crate::figures::Round;

pub trait Side {
    fn name(&self) -> &str;
    fn connect(&self) -> io::Result<TcpStream>;
    /// A connection that has finished its handshake, with the certificate verified.
    fn connect_tls(&self) -> io::Result<ClientTls>;
    /// What a client sees of the credential that the upstream echoes.
    fn echo(&self) -> String;
    /// The CPU time so far of all that stands between client and upstream.
    fn cpu(&self) -> io::Result<Duration>;
}

/// Times one round. Connecting comes before it.
pub struct Stopwatch<'a> {
    side: &'a dyn Side,
    cpu: Duration,
    start: Instant,
}

impl<'a> Stopwatch<'a> {
    pub fn start(side: &'a dyn Side) -> io::Result<Self> {
        Ok(Self { side, cpu: side.cpu()?, start: Instant::now() })
    }

    /// The round's value is `amount` a second.
    pub fn stop(self, amount: f64) -> io::Result<Round> {
        let seconds = self.start.elapsed().as_secs_f64();
        let cpu_seconds = self.side.cpu()?.saturating_sub(self.cpu).as_secs_f64();
        Ok(Round { value: amount / seconds, cpu: Some(100.0 * cpu_seconds / seconds) })
    }
}
