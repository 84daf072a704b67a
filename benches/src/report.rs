//! The results, as a table and as JSON.

use std::collections::BTreeMap;
use std::fmt;

use serde::Serialize;

use crate::figures::{Comparison, Spread, Target};
use crate::machine::Machine;

const VERSION: u32 = 1;

#[derive(Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Measured(Vec<Comparison>),
    NotRun(String),
    Failed(String),
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    target: Target,
    #[serde(flatten)]
    finding: Finding,
}

#[derive(Serialize)]
pub struct Report {
    version: u32,
    ratios: BTreeMap<&'static str, f64>,
    machine: Machine,
    peers: BTreeMap<&'static str, String>,
    rows: Vec<Entry>,
}

impl Report {
    pub fn new(machine: Machine, peers: BTreeMap<&'static str, String>) -> Self {
        Self { version: VERSION, ratios: BTreeMap::new(), machine, peers, rows: Vec::new() }
    }

    /// A row with several kinds of work has the lowest of their ratios.
    pub fn add(&mut self, name: &'static str, target: Target, finding: Finding) {
        let lowest = finding.comparisons().iter().map(|it| it.ratio).min_by(f64::total_cmp);
        self.ratios.extend(lowest.map(|ratio| (name, ratio)));
        self.rows.push(Entry { name, target, finding });
    }

    pub fn has_failure(&self) -> bool {
        self.rows.iter().any(|row| matches!(row.finding, Finding::Failed(_)))
    }
}

impl Finding {
    fn comparisons(&self) -> &[Comparison] {
        if let Self::Measured(comparisons) = self { comparisons } else { &[] }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{}", self.machine)?;
        for Entry { name, finding, .. } in &self.rows {
            finding.comparisons().iter().try_for_each(|it| write_comparison(out, name, it))?;
        }
        writeln!(out, "\n{:20}{:9}{:7}result", "row", "target", "ratio")?;
        for Entry { name, target, finding } in &self.rows {
            let ratio = self.ratios.get(name);
            let result = match finding {
                Finding::NotRun(why) => format!("not run: {why}"),
                Finding::Failed(why) => format!("failed: {why}"),
                Finding::Measured(_) if ratio.is_some_and(|it| target.is_met_by(*it)) => {
                    "met".into()
                }
                Finding::Measured(_) => "not met".into(),
            };
            let ratio = ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"));
            writeln!(out, "{name:20}{target:9}{ratio:7}{result}")?;
        }
        Ok(())
    }
}

fn write_comparison(out: &mut fmt::Formatter<'_>, row: &str, it: &Comparison) -> fmt::Result {
    let load = Spread::of(it.ours.rounds.iter().chain(&it.peer.rounds).map(|round| round.load));
    let title = format!("{row}, {}", it.work);
    let rate = format!("{}, median (min-max)", it.rate_unit);
    writeln!(out, "\n{title:30}{rate:30}CPU {}", it.cpu_unit)?;
    for side in [&it.ours, &it.peer] {
        writeln!(out, "  {:28}{:30}{}", side.name, side.rate, side.cpu)?;
    }
    let label = format!("times better, at load {:.1}", load.median);
    writeln!(out, "  {label:28}{:<30.2}{:.2}", it.ratio, it.cpu_ratio)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::figures::{Figures, Round, Unit};

    fn comparison(ours: [f64; 3], peer: [f64; 3]) -> Comparison {
        let round = |seconds| Round { amount: 1 << 30, seconds, cpu_seconds: 0.25, load: 0.0 };
        let figures = |times: [f64; 3]| Figures::of("side", Unit::Bytes, times.map(round).into());
        Comparison::new("work", Unit::Bytes, figures(ours), figures(peer))
    }

    #[test]
    fn a_row_has_its_lowest_ratio_of_medians_and_none_unless_it_ran() {
        let mut report = Report::new(crate::machine::describe().unwrap(), BTreeMap::new());
        let both = vec![comparison([1.0; 3], [4.0; 3]), comparison([8.0, 0.5, 1.0], [2.0; 3])];
        report.add("ran", Target::AtLeast(2.5), Finding::Measured(both));
        report.add("absent", Target::AtLeast(1.0), Finding::NotRun("no peer".into()));
        assert!(!report.has_failure());
        report.add("broke", Target::AtLeast(1.0), Finding::Failed("401".into()));
        assert!(report.has_failure());

        let json = serde_json::to_value(&report).unwrap();
        assert_eq!(json["ratios"], json!({"ran": 2.0}));
        let ours = &json["rows"][0]["measured"][1]["ours"];
        assert_eq!(ours["rate"], json!({"median": 1024.0, "min": 128.0, "max": 2048.0}));
        assert_eq!(ours["cpu"]["median"], 250.0);
        let table = report.to_string();
        assert!(table.contains("2.00   not met") && table.contains("-      not run: no peer"));
    }
}
