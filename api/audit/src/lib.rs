//! The self-check: from root in a real guest, tries each guard against servers of its own.
//!
//! Each check is made twice. The attempt runs under a narrow policy, and must not arrive. Its
//! control is the same under a policy that allows it, and must arrive: that shows that the attempt
//! is well made and that its arrival would be seen. `catalog` holds the checks, `verdict` judges
//! them, and `script` is the order of events.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod arena;
mod bodies;
mod calls;
mod catalog;
mod check;
mod place;
mod report;
mod script;
mod servers;
mod stage;
mod subject;
mod verdict;
mod wire;

use caisson_model::Result;
use caisson_service::Accel;

pub use self::arena::Arena;
use self::check::{Check, Round};
pub use self::place::Place;
pub use self::report::Report;
use self::script::Script;
use self::servers::Servers;
use self::stage::Stage;
pub use self::subject::Subject;

/// Runs the audit, or cleans up and gives `stop`'s value if that comes first.
pub async fn run<T>(
    accel: Accel,
    place: Place,
    subject: Option<Subject>,
    stop: impl Future<Output = T>,
) -> Result<Result<Report, T>> {
    let servers = Servers::start().await?;
    let [attempts, controls] = [false, true].map(|is_control| {
        let mut round = Round::new(&servers, is_control);
        catalog::fill(&mut round);
        subject.iter().for_each(|subject| subject.fill(&mut round));
        round.checks
    });
    let names = attempts.iter().chain(&controls).flat_map(Check::names);
    let stage =
        Stage::open(accel, place, servers, names.filter(|&name| name != catalog::INNER)).await?;
    let script = Script { stage: &stage, attempts, controls, subject, tried: Vec::new() };
    let report = tokio::select! {
        report = script.play() => report.map(Ok),
        value = stop => Ok(Err(value)),
    };
    stage.close().await;
    report
}
