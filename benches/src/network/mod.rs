//! The rows that run natively: the real gateway in the rig, beside slirp4netns and a proxy.

mod gateway;
mod https;
mod origin;
pub mod peers;
mod side;
mod tcp;

use std::io;

use caisson_rig::TestCa;

use self::gateway::Gateway;
use self::https::Load;
use self::origin::Origin;
use self::peers::Chain;
use self::side::Side;
use self::tcp::Direction;
use crate::figures::{Comparison, Round};
use crate::rounds::{ROUNDS, Turn, compare};

const MIB: f64 = 1_048_576.0;
const TCP_BYTES: u64 = 512 << 20;
const DOWNLOADS: Load = Load { connections: 1, each: 4, path: "large", body: origin::LARGE };
const REQUESTS: Load = Load { connections: 32, each: 320, path: "small", body: origin::SMALL };
const USUAL_RULES: usize = 100;

pub fn stream() -> io::Result<Vec<Comparison>> {
    let server = tcp::server(TCP_BYTES);
    let ours = Gateway::tunnel(&TestCa::new(), server.port());
    let peer = Chain::direct(server.port())?;
    let one_way = |(work, direction)| {
        beside(work, "MiB/s", &ours, &peer, |side| tcp::transfer(side, direction, TCP_BYTES))
    };
    [("upload", Direction::Up), ("download", Direction::Down)].into_iter().map(one_way).collect()
}

pub fn downloads(chain: fn(&TestCa) -> io::Result<Chain>) -> io::Result<Vec<Comparison>> {
    fetches("download", ("MiB/s", origin::LARGE as f64 / MIB), &DOWNLOADS, chain)
}

pub fn requests() -> io::Result<Vec<Comparison>> {
    fetches("small GETs", ("requests/s", 1.0), &REQUESTS, Chain::nginx)
}

/// What a request costs with ten times the rules, and with ten times the connections.
pub fn growth() -> io::Result<Vec<Comparison>> {
    let ca = TestCa::new();
    let _origin = Origin::start(&ca)?;
    let [usual, large] = [1, 10].map(|times| Gateway::injecting(&ca, times * USUAL_RULES));
    let cost = |side: &Gateway, load: &Load| {
        https::fetch(side, load, 1.0).map(|round| Round { value: 1e6 / round.value, ..round })
    };
    let crowd = Load { connections: 320, each: 32, ..REQUESTS };
    let usually = || cost(&usual, &REQUESTS);
    let against =
        |tenfold: Turn, name| compare("a request", "us", ROUNDS, tenfold, (name, &usually));
    Ok(vec![
        against(("1,000 rules", &|| cost(&large, &REQUESTS)), "100 rules")?,
        against(("320 connections", &|| cost(&usual, &crowd)), "32 connections")?,
    ])
}

fn fetches(
    work: &str,
    (unit, each): (&str, f64),
    load: &Load,
    chain: fn(&TestCa) -> io::Result<Chain>,
) -> io::Result<Vec<Comparison>> {
    let ca = TestCa::new();
    let _origin = Origin::start(&ca)?;
    let (ours, peer) = (Gateway::injecting(&ca, 1), chain(&ca)?);
    let comparison = beside(work, unit, &ours, &peer, |side| https::fetch(side, load, each))?;
    ours.check_trace(load.requests() * (1 + ROUNDS))?;
    Ok(vec![comparison])
}

fn beside(
    work: &str,
    unit: &str,
    ours: &dyn Side,
    peer: &dyn Side,
    round: impl Fn(&dyn Side) -> io::Result<Round>,
) -> io::Result<Comparison> {
    compare(work, unit, ROUNDS, (ours.name(), &|| round(ours)), (peer.name(), &|| round(peer)))
}
