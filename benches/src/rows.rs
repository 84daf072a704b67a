//! The rows: what each compares, on how much work, and what it aims for.

use std::io;

use caisson_rig::TestCa;

use crate::figures::{Comparison, Target, Unit};
use crate::gateway::Gateway;
use crate::https::{self, Load};
use crate::origin::{self, Origin};
use crate::peers::{Chain, MITMPROXY, NGINX, Peer, SLIRP};
use crate::report::Finding;
use crate::rounds::compare;
use crate::tcp::{self, Direction};

const TCP_BYTES: u64 = 512 << 20;
const DOWNLOADS: Load = Load { connections: 1, each: 4, path: "large", body: origin::LARGE };
const REQUESTS: Load = Load { connections: 32, each: 320, path: "small", body: origin::SMALL };

type Measure = fn() -> io::Result<Vec<Comparison>>;

pub struct Row {
    pub name: &'static str,
    pub target: Target,
    needs: &'static [Peer],
    measure: Option<Measure>,
}

pub const ROWS: [Row; 11] = [
    unwritten("create", 1.0),
    unwritten("create_vs_boot", 0.2),
    unwritten("create_pooled", 0.25),
    unwritten("snapshot_pause", 1.0),
    unwritten("fork", 1.0),
    unwritten("idle_memory", 1.0),
    network("tcp", 1.5, &[SLIRP], stream),
    network("https_vs_nginx", 1.25, &[SLIRP, NGINX], || downloads(Chain::nginx)),
    // nginx is the upstream of every HTTPS row.
    network("https_vs_mitmproxy", 2.5, &[SLIRP, NGINX, MITMPROXY], || downloads(Chain::mitmproxy)),
    network("requests", 1.0, &[SLIRP, NGINX], requests),
    unwritten("growth", 1.5),
];

const fn network(name: &'static str, least: f64, needs: &'static [Peer], measure: Measure) -> Row {
    Row { name, target: Target::AtLeast(least), needs, measure: Some(measure) }
}

const fn unwritten(name: &'static str, most: f64) -> Row {
    Row { name, target: Target::AtMost(most), needs: &[], measure: None }
}

impl Row {
    pub fn run(&self) -> Finding {
        let Some(measure) = self.measure else {
            return Finding::NotRun("this row has no benchmark yet".into());
        };
        let missing: Vec<_> = self.needs.iter().filter_map(Peer::missing).collect();
        if !missing.is_empty() {
            return Finding::NotRun(missing.join("; "));
        }
        eprintln!("measuring {}", self.name);
        measure().map_or_else(|error| Finding::Failed(error.to_string()), Finding::Measured)
    }
}

fn stream() -> io::Result<Vec<Comparison>> {
    let server = tcp::server(TCP_BYTES);
    let ours = Gateway::tunnel(&TestCa::new(), server.port());
    let peer = Chain::direct(server.port())?;
    let one_way = |(work, direction)| {
        compare(work, Unit::Bytes, &ours, &peer, |side| tcp::transfer(side, direction, TCP_BYTES))
    };
    [("upload", Direction::Up), ("download", Direction::Down)].into_iter().map(one_way).collect()
}

fn downloads(chain: fn(&TestCa) -> io::Result<Chain>) -> io::Result<Vec<Comparison>> {
    fetches("download", Unit::Bytes, &DOWNLOADS, chain)
}

fn requests() -> io::Result<Vec<Comparison>> {
    fetches("small GETs", Unit::Requests, &REQUESTS, Chain::nginx)
}

fn fetches(
    work: &'static str,
    unit: Unit,
    load: &Load,
    chain: fn(&TestCa) -> io::Result<Chain>,
) -> io::Result<Vec<Comparison>> {
    let ca = TestCa::new();
    let _origin = Origin::start(&ca)?;
    let (ours, peer) = (Gateway::injecting(&ca), chain(&ca)?);
    let comparison = compare(work, unit, &ours, &peer, |side| https::fetch(side, load, unit))?;
    ours.check_trace(load.requests() * (1 + crate::rounds::ROUNDS))?;
    Ok(vec![comparison])
}
