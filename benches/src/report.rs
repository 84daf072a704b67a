//! The results, as a table and as JSON.

use std::collections::BTreeMap;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::figures::{Comparison, Target};
use crate::machine::Machine;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    Measured(Vec<Comparison>),
    NotRun(String),
    Failed(String),
}

#[derive(Serialize)]
struct Entry {
    name: &'static str,
    target: Option<Target>,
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

    /// A row with several kinds of work has the worst of their ratios.
    pub fn add(&mut self, name: &'static str, target: Option<Target>, finding: Finding) {
        let ratios = finding.comparisons().iter().filter_map(Comparison::ratio);
        self.ratios.extend(target.and_then(|it| it.worst(ratios)).map(|ratio| (name, ratio)));
        self.rows.push(Entry { name, target, finding });
    }

    pub fn ratios(&self) -> Vec<(&str, Target, f64)> {
        let of = |row: &Entry| Some((row.name, row.target?, *self.ratios.get(row.name)?));
        self.rows.iter().filter_map(of).collect()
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

/// `Unsupported` stands for a peer that is missing.
impl From<io::Result<Vec<Comparison>>> for Finding {
    fn from(result: io::Result<Vec<Comparison>>) -> Self {
        match result {
            Ok(comparisons) => Self::Measured(comparisons),
            Err(why) if why.kind() == io::ErrorKind::Unsupported => Self::NotRun(why.to_string()),
            Err(why) => Self::Failed(why.to_string()),
        }
    }
}

/// Its figures, for whoever watches a run.
impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Measured(all) => all.iter().try_for_each(|it| write_comparison(out, it)),
            Self::NotRun(why) | Self::Failed(why) => writeln!(out, "  {why}"),
        }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "\n{}", self.machine)?;
        self.peers.iter().try_for_each(|(name, version)| writeln!(out, "{name}: {version}"))?;
        for Entry { name, finding, .. } in &self.rows {
            let is_alike = |a: &Comparison, b: &Comparison| {
                (&a.work, &a.unit) == (&b.work, &b.unit) && a.peer.is_none()
            };
            for alike in finding.comparisons().chunk_by(is_alike) {
                let Comparison { work, unit, .. } = &alike[0];
                writeln!(out, "\n{:44}{unit}, median (min-max)", format!("{name}: {work}"))?;
                alike.iter().try_for_each(|it| write_comparison(out, it))?;
            }
        }
        writeln!(out, "\n{:20}{:9}{:7}result", "row", "target", "ratio")?;
        for Entry { name, target, finding } in &self.rows {
            let ratio = self.ratios.get(name);
            let result = match (finding, target.zip(ratio)) {
                (Finding::NotRun(why), _) => format!("not run: {why}"),
                (Finding::Failed(why), _) => format!("failed: {why}"),
                (_, Some((target, ratio))) if target.is_met_by(*ratio) => "met".into(),
                (_, Some(_)) => "not met".into(),
                (_, None) => "see above".into(),
            };
            let target = target.map_or("-".into(), |target| target.to_string());
            let ratio = ratio.map_or("-".into(), |ratio| format!("{ratio:.2}"));
            writeln!(out, "{name:20}{target:9}{ratio:7}{result}")?;
        }
        Ok(())
    }
}

fn write_comparison(out: &mut fmt::Formatter<'_>, it: &Comparison) -> fmt::Result {
    for side in [&it.ours].into_iter().chain(&it.peer) {
        let cpu = side.cpu.as_ref().map(|cpu| format!("on {:.0}% of a core", cpu.median));
        writeln!(out, "  {:42}{:26}{}", side.name, side.value, cpu.unwrap_or_default())?;
    }
    it.ratio().iter().try_for_each(|ratio| writeln!(out, "  {:42}{ratio:.2}", "ratio"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::figures::Figures;

    fn comparisons() -> Finding {
        let figures = |values: [f64; 3]| Figures::of("side", values.map(Into::into).into());
        let pair = |ours, peer| Comparison::new("work", "ms", figures(ours), Some(figures(peer)));
        Finding::Measured(vec![pair([4.0; 3], [1.0; 3]), pair([0.5, 8.0, 2.0], [1.0; 3])])
    }

    #[test]
    fn a_row_has_its_worst_ratio_of_medians_and_none_unless_it_ran() {
        let mut report = Report::new(crate::machine::describe(true).unwrap(), BTreeMap::new());
        report.add("rate", Some(Target::AtLeast(2.5)), comparisons());
        report.add("time", Some(Target::AtMost(4.0)), comparisons());
        report.add("absent", Some(Target::AtLeast(1.0)), Finding::NotRun("no peer".into()));
        assert!(!report.has_failure());
        report.add("broke", Some(Target::AtLeast(1.0)), Finding::Failed("401".into()));
        assert!(report.has_failure());

        let json = serde_json::to_value(&report).unwrap();
        assert_eq!(json["ratios"], json!({"rate": 2.0, "time": 4.0}));
        let ours = &json["rows"][0]["measured"][1]["ours"];
        assert_eq!(ours["value"], json!({"median": 2.0, "min": 0.5, "max": 8.0}));
        let table = report.to_string();
        let results = ["2.00   not met", "4.00   met", "-      not run: no peer"];
        assert!(results.iter().all(|result| table.contains(result)), "{table}");
    }
}
