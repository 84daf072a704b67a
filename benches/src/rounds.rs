//! Gives the same work to both sides in turn.

use std::io;
use std::time::Instant;

use crate::figures::{Comparison, Figures, Round};

/// Many short rounds, so that a burst of other work spoils few of them. Odd, for the median.
pub const ROUNDS: u32 = 9;
/// For the rows whose rounds take seconds.
pub const FEW_ROUNDS: u32 = 5;
/// For the rows whose rounds are one create.
pub const MANY_ROUNDS: u32 = 21;

/// A side's name, and one round of its work.
pub type Turn<'a> = (&'a str, &'a dyn Fn() -> io::Result<Round>);

pub fn compare(
    work: &str,
    unit: &str,
    rounds: u32,
    ours: Turn,
    peer: Turn,
) -> io::Result<Comparison> {
    let (mut our_rounds, mut peer_rounds) = (Vec::new(), Vec::new());
    let mut turns = [(ours, &mut our_rounds), (peer, &mut peer_rounds)];
    for round in 0..=rounds {
        for ((name, run), rounds) in &mut turns {
            let done =
                run().map_err(|error| io::Error::other(format!("{work} by {name}: {error}")))?;
            // The first round warms up.
            rounds.extend((round > 0).then_some(done));
        }
        // Neither always goes first.
        turns.reverse();
    }
    let peer = Figures::of(peer.0, peer_rounds);
    Ok(Comparison::new(work, unit, Figures::of(ours.0, our_rounds), Some(peer)))
}

/// For a side that cannot take turns with another.
pub fn alone(rounds: u32, (name, run): Turn) -> io::Result<Figures> {
    run()?;
    Ok(Figures::of(name, (0..rounds).map(|_| run()).collect::<io::Result<_>>()?))
}

/// The milliseconds that `work` takes, and what it gives, which is dropped outside that time.
pub fn timed<T>(work: impl FnOnce() -> io::Result<T>) -> io::Result<(Round, T)> {
    let start = Instant::now();
    let made = work()?;
    Ok(((start.elapsed().as_secs_f64() * 1e3).into(), made))
}
