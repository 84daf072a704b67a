//! The rows: what each compares, and what it aims for.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crate::figures::Target::{AtLeast, AtMost};
use crate::figures::{Comparison, Target};
use crate::fleet;
use crate::network::peers::{Chain, MITMPROXY, NGINX, Peer, SLIRP};
use crate::network::{self, downloads};
use crate::report::Finding;
use crate::vm::{self, Host};

type Measured = io::Result<Vec<Comparison>>;

pub struct Row {
    pub name: &'static str,
    /// A row with none only reports figures.
    pub target: Option<Target>,
    needs: &'static [Peer],
    natively: Option<fn() -> Measured>,
    pub on_kvm: Option<fn(&Host) -> Measured>,
}

pub static ROWS: [Row; 23] = [
    machines("create", Some(AtMost(0.5)), vm::create),
    machines("create_unprepared", Some(AtMost(1.0)), vm::create_unprepared),
    machines("create_vs_boot", Some(AtMost(0.2)), vm::create_vs_boot),
    machines("create_pooled", Some(AtMost(0.15)), vm::create_pooled),
    machines("resume", Some(AtMost(0.75)), vm::resume),
    machines("exits", Some(AtMost(0.5)), vm::exits),
    machines("faults", None, vm::faults),
    machines("snapshot_pause", Some(AtMost(0.1)), vm::snapshot_pause),
    machines("fork", Some(AtMost(0.5)), vm::fork),
    machines("idle_memory", Some(AtMost(1.0)), vm::idle_memory),
    machines("guest_tcp", Some(AtLeast(1.0)), vm::guest_tcp),
    machines("guest_https", None, vm::guest_https),
    machines("guest_requests", Some(AtLeast(0.8)), vm::guest_requests),
    machines("guest_disk", Some(AtLeast(1.0)), vm::guest_disk),
    rig("tcp", 2.0, &[SLIRP], network::stream),
    rig("https_vs_nginx", 1.75, &[SLIRP, NGINX], || downloads(Chain::nginx)),
    // nginx is the upstream of every HTTPS row.
    rig("https_vs_mitmproxy", 2.5, &[SLIRP, NGINX, MITMPROXY], || downloads(Chain::mitmproxy)),
    rig("requests", 1.5, &[SLIRP, NGINX], network::requests),
    Row {
        needs: &[NGINX],
        natively: Some(network::growth),
        ..machines("growth", Some(AtMost(1.25)), vm::growth)
    },
    machines("density", None, vm::density),
    machines("first_start", None, vm::first_start),
    native("fleet_create", AtMost(1.25), fleet::create),
    native("fleet_rate", AtLeast(0.25), fleet::rate),
];

const fn native(name: &'static str, target: Target, run: fn() -> Measured) -> Row {
    Row { name, target: Some(target), needs: &[], natively: Some(run), on_kvm: None }
}

const fn rig(name: &'static str, least: f64, needs: &'static [Peer], run: fn() -> Measured) -> Row {
    Row { needs, ..native(name, AtLeast(least), run) }
}

const fn machines(name: &'static str, target: Option<Target>, run: fn(&Host) -> Measured) -> Row {
    Row { name, target, needs: &[], natively: None, on_kvm: Some(run) }
}

impl Row {
    /// Runs the part that needs no KVM, and adds it to what the other part found.
    pub fn finish(&self, on_kvm: Option<Finding>) -> Finding {
        let mut found = match on_kvm.unwrap_or(Finding::Measured(Vec::new())) {
            Finding::Measured(found) => found,
            other => return other,
        };
        let missing: Vec<_> = self.needs.iter().filter_map(Peer::missing).collect();
        if !missing.is_empty() {
            return Finding::NotRun(missing.join("; "));
        }
        let Some(measure) = self.natively else { return Finding::Measured(found) };
        eprintln!("measuring {}", self.name);
        Finding::from(caught(measure).map(|more| found.extend(more)).map(|()| found))
    }
}

/// The tests' rig and harness report a failure by a panic, which must not cost the other rows.
pub fn caught(measure: impl FnOnce() -> Measured) -> Measured {
    let panicked = |_| Err(io::Error::other("see the message above"));
    catch_unwind(AssertUnwindSafe(measure)).unwrap_or_else(panicked)
}
