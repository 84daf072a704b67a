//! Gives the same work to both sides in turn, and times it.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use caisson_rig::ClientTls;

use crate::figures::{Comparison, Figures, Round, Unit};
use crate::machine;

/// Many short rounds, so that a burst of other work spoils few of them. Odd, for the median.
pub const ROUNDS: u32 = 9;

/// A way from a client's network namespace to the upstream.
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

    pub fn stop(self, amount: u64) -> io::Result<Round> {
        let seconds = self.start.elapsed().as_secs_f64();
        let cpu_seconds = self.side.cpu()?.saturating_sub(self.cpu).as_secs_f64();
        Ok(Round { amount, seconds, cpu_seconds, load: machine::load()? })
    }
}

pub fn compare(
    work: &'static str,
    unit: Unit,
    ours: &dyn Side,
    peer: &dyn Side,
    round: impl Fn(&dyn Side) -> io::Result<Round>,
) -> io::Result<Comparison> {
    let run = |side: &dyn Side| {
        round(side).map_err(|error| io::Error::other(format!("{work} by {}: {error}", side.name())))
    };
    // A round each to warm up.
    run(ours)?;
    run(peer)?;
    let (mut our_rounds, mut peer_rounds) = (Vec::new(), Vec::new());
    let mut turns = [(ours, &mut our_rounds), (peer, &mut peer_rounds)];
    for _ in 0..ROUNDS {
        for (side, rounds) in &mut turns {
            rounds.push(run(*side)?);
        }
        // Neither always goes first.
        turns.reverse();
    }
    let ours = Figures::of(ours.name(), unit, our_rounds);
    Ok(Comparison::new(work, unit, ours, Figures::of(peer.name(), unit, peer_rounds)))
}
