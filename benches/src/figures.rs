//! From timed rounds to medians, spreads and ratios.

use std::fmt;

use serde::Serialize;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Target {
    AtLeast(f64),
    AtMost(f64),
}

impl Target {
    pub fn is_met_by(self, ratio: f64) -> bool {
        match self {
            Self::AtLeast(least) => ratio >= least,
            Self::AtMost(most) => ratio <= most,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtLeast(least) => out.pad(&format!(">= {least:.2}")),
            Self::AtMost(most) => out.pad(&format!("<= {most:.2}")),
        }
    }
}

/// What a round's amount counts.
#[derive(Clone, Copy)]
pub enum Unit {
    Bytes,
    Requests,
}

impl Unit {
    /// The name of a rate, and the factor from amount a second to it.
    fn rate(self) -> (&'static str, f64) {
        match self {
            Self::Bytes => ("MiB/s", 1.0 / f64::from(1 << 20)),
            Self::Requests => ("requests/s", 1.0),
        }
    }

    /// The name of a cost, and the factor from CPU seconds for each of the amount to it.
    fn cost(self) -> (&'static str, f64) {
        match self {
            Self::Bytes => ("ms/GiB", 1e3 * f64::from(1 << 30)),
            Self::Requests => ("us/request", 1e6),
        }
    }
}

#[derive(Serialize)]
pub struct Round {
    pub amount: u64,
    pub seconds: f64,
    pub cpu_seconds: f64,
    /// The machine's load average over the last minute.
    pub load: f64,
}

#[derive(Serialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    /// There must be at least one value.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len() - 1;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Self { median, min: values[0], max: values[last] }
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = usize::from(self.median < 100.0);
        let Self { median, min, max } = self;
        out.pad(&format!("{median:.digits$} ({min:.digits$}-{max:.digits$})"))
    }
}

/// How one side did.
#[derive(Serialize)]
pub struct Figures {
    pub name: String,
    pub rate: Spread,
    pub cpu: Spread,
    pub rounds: Vec<Round>,
}

impl Figures {
    pub fn of(name: &str, unit: Unit, rounds: Vec<Round>) -> Self {
        let rate = |round: &Round| round.amount as f64 / round.seconds * unit.rate().1;
        let cost = |round: &Round| round.cpu_seconds / round.amount as f64 * unit.cost().1;
        let (rate, cpu) =
            (Spread::of(rounds.iter().map(rate)), Spread::of(rounds.iter().map(cost)));
        Self { name: name.into(), rate, cpu, rounds }
    }
}

/// Both sides on one kind of work. In both ratios, more than 1 means that ours did better.
#[derive(Serialize)]
pub struct Comparison {
    pub work: &'static str,
    pub rate_unit: &'static str,
    pub cpu_unit: &'static str,
    pub ratio: f64,
    pub cpu_ratio: f64,
    pub ours: Figures,
    pub peer: Figures,
}

impl Comparison {
    pub fn new(work: &'static str, unit: Unit, ours: Figures, peer: Figures) -> Self {
        let ratio = ours.rate.median / peer.rate.median;
        let cpu_ratio = peer.cpu.median / ours.cpu.median;
        Self {
            work,
            rate_unit: unit.rate().0,
            cpu_unit: unit.cost().0,
            ratio,
            cpu_ratio,
            ours,
            peer,
        }
    }
}
