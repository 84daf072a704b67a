//! From measured rounds to medians, spreads and ratios.

use std::fmt;

use serde::{Deserialize, Serialize};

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

    pub fn worst(self, ratios: impl Iterator<Item = f64>) -> Option<f64> {
        match self {
            Self::AtLeast(_) => ratios.min_by(f64::total_cmp),
            Self::AtMost(_) => ratios.max_by(f64::total_cmp),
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

/// What one side did in one round.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Round {
    pub value: f64,
    /// The share of a core that the side used meanwhile, in percent.
    pub cpu: Option<f64>,
}

impl From<f64> for Round {
    fn from(value: f64) -> Self {
        Self { value, cpu: None }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        let last = values.len().checked_sub(1)?;
        let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
        Some(Self { median, min: values[0], max: values[last] })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let digits = usize::from(self.median < 100.0) + usize::from(self.median < 10.0);
        let Self { median, min, max } = self;
        out.pad(&format!("{median:.digits$} ({min:.digits$}-{max:.digits$})"))
    }
}

/// How one side did.
#[derive(Serialize, Deserialize)]
pub struct Figures {
    pub name: String,
    pub value: Spread,
    pub cpu: Option<Spread>,
    pub rounds: Vec<Round>,
}

impl Figures {
    pub fn of(name: &str, rounds: Vec<Round>) -> Self {
        let unknown = Spread { median: f64::NAN, min: f64::NAN, max: f64::NAN };
        let value = Spread::of(rounds.iter().map(|round| round.value)).unwrap_or(unknown);
        let cpu = Spread::of(rounds.iter().filter_map(|round| round.cpu));
        Self { name: name.into(), value, cpu, rounds }
    }
}

/// One kind of work, by our side and by the peer if there is one.
#[derive(Serialize, Deserialize)]
pub struct Comparison {
    pub work: String,
    pub unit: String,
    pub ours: Figures,
    pub peer: Option<Figures>,
}

impl Comparison {
    pub fn new(work: &str, unit: &str, ours: Figures, peer: Option<Figures>) -> Self {
        Self { work: work.into(), unit: unit.into(), ours, peer }
    }

    /// Our median over the peer's.
    pub fn ratio(&self) -> Option<f64> {
        Some(self.ours.value.median / self.peer.as_ref()?.value.median)
    }
}
