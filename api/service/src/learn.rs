//! Writes a policy from what a sandbox did.

use std::collections::BTreeSet;

use caisson_catalog::sandboxes;
use caisson_journal::TOTAL;
use caisson_model::text::printable;
use caisson_model::{Error, Event, EventKind, Result, TraceFilter};
use caisson_policy::{Attempt, Learned, Record, Verdict};
use tokio::sync::mpsc;

use crate::sandbox::Sandbox;

/// How many of the totals that a policy cannot cover are named.
const MAX_NOTES: usize = 100;

impl Sandbox {
    /// The narrowest policy that covers its trace, with what was denied listed apart.
    pub async fn learn(&self) -> Result<Learned> {
        let (id, shared) = (self.id.clone(), self.caisson.shared.clone());
        let stored = self.caisson.records().read(move |db| sandboxes::get(db, &id)).await?;
        let stored = stored.ok_or_else(|| Error::not_found("sandbox", &self.id))?;
        let (policy, parent) = (stored.policy, stored.info.parent);
        let mut page = self.trace(&TraceFilter::default()).await?;

        // A page at a time, as a whole trace can be hundreds of MiB.
        let (sender, mut pages) = mpsc::channel::<Vec<Event>>(1);
        let learning = tokio::task::spawn_blocking(move || {
            let (events, mut notes) =
                (std::iter::from_fn(|| pages.blocking_recv()), BTreeSet::new());
            let records = events.flatten().filter_map(record).inspect(|record| {
                notes.extend(uncovered(record).filter(|_| notes.len() < MAX_NOTES));
            });
            let mut learned = caisson_policy::learn_under(records, &policy, &shared.grants);
            learned.notes.extend(parent.map(|parent| {
                format!(
                    "This is a fork, and what its parent did is not covered. For that, run: caisson \
                     policy learn {parent}"
                )
            }));
            learned.notes.extend(notes);
            learned
        });
        loop {
            let after = page.items.last().filter(|_| page.next.is_some()).map(|last| last.seq);
            if sender.send(page.items).await.is_err() || after.is_none() {
                break;
            }
            page = self
                .journal()?
                .trace
                .list(&TraceFilter { after, ..TraceFilter::default() })
                .await?;
        }
        drop(sender);
        Ok(learning.await?)
    }
}

/// Says so if this is a total that has too little left to make a rule of.
fn uncovered(Record { kind, verdict, count, facts, .. }: &Record) -> Option<String> {
    let is_total = *verdict == Verdict::Allow && facts.detail.as_deref() == Some(TOTAL);
    let what = match kind {
        Attempt::Request if facts.path.is_none() || facts.host.is_none() => "requests",
        Attempt::Connect if facts.host.is_none() => "connections",
        _ => return None,
    };
    let host = printable(facts.host.as_deref().unwrap_or("several hosts"));
    is_total.then(|| {
        format!("The trace was full, and has only a total of {count} {what} to {host}. They may not be covered.")
    })
}

fn record(event: Event) -> Option<Record> {
    let kind = match event.kind {
        EventKind::Dns => Attempt::Dns,
        EventKind::Connect => Attempt::Connect,
        EventKind::Request => Attempt::Request,
        _ => return None,
    };
    let Event { time, verdict, count, facts, .. } = event;
    Some(Record { time_ms: time.unix_ms(), tag: 0, kind, verdict: verdict?, count, facts })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_that_makes_no_rule_is_named() {
        let mut total = Event::note(EventKind::Request, "", Some(TOTAL.into()));
        (total.verdict, total.count) = (Some(Verdict::Allow), 7);
        total.facts.host = Some("api.test".into());
        let note = uncovered(&record(total.clone()).unwrap()).unwrap();
        assert!(note.contains("7 requests to api.test"), "{note}");
        total.facts.path = Some("/same".into());
        assert_eq!(uncovered(&record(total).unwrap()), None);
    }
}
