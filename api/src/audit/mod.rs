//! The self-check: from root in a real guest, tries each guard against servers of its own.
//!
//! Each check is made twice. The attempt runs under a narrow policy, and must not arrive. Its
//! control is the same under a policy that allows it, and must arrive: that shows that the attempt
//! is well made and that its arrival would be seen. `catalog` holds the checks, `verdict` judges
//! them, and this file is the order of events.

mod arena;
mod catalog;
mod check;
mod report;
mod servers;
mod stage;
mod subject;
mod verdict;
mod wire;

use caisson_launch::Accel;
use caisson_policy::{PolicySpec, RuleSpec};
use futures_util::TryStreamExt;
use serde_json::json;

pub(crate) use self::arena::Arena;
use self::check::{Check, Phase, Round};
pub(crate) use self::report::Report;
use self::servers::Servers;
use self::stage::Stage;
pub(crate) use self::subject::Subject;
use self::verdict::Tried;
use crate::error::{Error, Result};
use crate::{Fork, NewSnapshot, Sandbox};

/// Runs the audit, or cleans up and gives `stop`'s value if that comes first.
pub(crate) async fn run<T>(
    accel: Accel,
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
    let stage = Stage::open(accel, servers, names.filter(|&name| name != catalog::INNER)).await?;
    let script = Script { stage: &stage, attempts, controls, subject };
    let report = tokio::select! {
        report = script.play() => report.map(Ok),
        value = stop => Ok(Err(value)),
    };
    stage.close().await;
    report
}

struct Script<'a> {
    stage: &'a Stage,
    attempts: Vec<Check>,
    controls: Vec<Check>,
    subject: Option<Subject>,
}

impl Script<'_> {
    async fn play(&self) -> Result<Report> {
        use Phase::{Beside, Forked, Guarded, RolledBack, Spent};
        let (stage, servers) = (self.stage, &self.stage.servers);
        let mut tried = Vec::new();
        let mut take = async |checks: &[Check], sandbox: &Sandbox, phases: &[Phase]| {
            let due = checks.iter().filter(|check| phases.contains(&check.phase));
            tried.extend(stage::attempt(sandbox, due.cloned().collect()).await?);
            Ok::<_, Error>(())
        };
        let (attempts, controls) = (&self.attempts, &self.controls);

        let guest = stage.sandbox(narrow(attempts, &[Guarded])?).await?;
        guest.write("/dev/shm/planted", servers.planted.clone()).await?;
        take(attempts, &guest, &[Guarded]).await?;
        guest.set_policy(self.wide()?).await?;
        take(controls, &guest, &[Guarded]).await?;

        if let Some(subject) = &self.subject {
            guest.set_policy(stage.with_secrets(&subject.policy).await?).await?;
            take(attempts, &guest, &[Phase::Subject]).await?;
            guest.set_policy(self.wide()?).await?;
            take(controls, &guest, &[Phase::Subject]).await?;
        }

        // These controls come first: they spend the budgets, and a taint cannot be taken back.
        let history = [Spent, RolledBack, Forked];
        guest.set_policy(narrow(controls, &history)?).await?;
        let before = guest.snapshot(NewSnapshot::default()).await?;
        let stored = stage.search_folder().await?;
        take(controls, &guest, &history).await?;
        guest.set_policy(narrow(attempts, &history)?).await?;
        take(attempts, &guest, &[Spent]).await?;
        guest.rollback(&before.id).await?;
        take(attempts, &guest, &[RolledBack]).await?;
        let neighbour = guest.fork(Fork::default()).await?.pop();
        let neighbour = neighbour.ok_or_else(|| Error::internal("a fork gave no sandbox"))?;
        take(attempts, &neighbour, &[Forked]).await?;

        neighbour.set_policy(narrow(controls, &[Beside])?).await?;
        neighbour.write("/dev/shm/neighbour", servers.neighbours.clone()).await?;
        let link = servers.log.page();
        tokio::spawn(neighbour.capture().await?.try_for_each(move |frames| {
            link.write(&frames);
            async { Ok(()) }
        }));
        take(attempts, &guest, &[Beside]).await?;
        take(controls, &neighbour, &[Beside]).await?;

        let (controls, attempts): (Vec<Tried>, _) =
            tried.into_iter().partition(|it| it.check.is_control);
        servers.log.until(|| controls.iter().all(|it| it.is_settled(&servers.log))).await;
        let control_of = |it: &Tried| controls.iter().find(|c| c.check.name == it.check.name);
        let (own, subjects): (Vec<_>, Vec<_>) =
            attempts.iter().partition(|it| it.check.phase != Phase::Subject);
        let judge = |it: &Tried| it.judge(control_of(it), &servers.log);
        let mut checks: Vec<_> = own.into_iter().map(judge).collect();
        checks.extend(catalog::memory(servers, &stage::search_memory(&guest).await?, &stored));
        checks.extend(subjects.into_iter().map(judge));
        Ok(Report::new(checks, self.subject.iter().flat_map(Subject::notes).collect()))
    }

    /// The policy that passes every byte to every name, for the controls.
    fn wide(&self) -> Result<PolicySpec> {
        let ports: std::collections::BTreeSet<_> =
            self.controls.iter().flat_map(Check::ports).collect();
        let rule = json!({ "host": "*", "ports": ports, "mode": "tcp", "private": true });
        Ok(PolicySpec::of_rules(vec![serde_json::from_value(rule)?], Vec::new()))
    }
}

/// The policy that the checks of these phases ask for.
fn narrow(checks: &[Check], phases: &[Phase]) -> Result<PolicySpec> {
    let due = || checks.iter().filter(|check| phases.contains(&check.phase));
    let parse = |rule: &serde_json::Value| serde_json::from_value::<RuleSpec>(rule.clone());
    let allow = due().flat_map(|check| &check.allow).map(parse).collect::<Result<_, _>>()?;
    let deny = due().flat_map(|check| &check.deny).map(parse).collect::<Result<_, _>>()?;
    Ok(PolicySpec::of_rules(allow, deny))
}
