//! Joins the gateway's verdicts to the commands that caused them.

use std::collections::HashMap;

use caisson_policy::{Attempt, Facts, Record};

use super::Cell;
use crate::model::{Attribution, Event, EventKind, Time};
use crate::store::commands;
use crate::text::clip;

/// The bits of a tag.
pub(super) const TAG_MASK: u64 = (1 << 40) - 1;
/// No honest gateway folds more than this into one record.
const MAX_COUNT: u64 = 1 << 40;

/// A command's id and its tool call.
type Cause = (String, Option<String>);

impl Cell {
    /// Adds a VMM's records to the trace.
    pub fn record(&self, records: &[Record]) {
        let runs = self.state.lock().runs.clone();
        let mut owners = HashMap::new();
        // A child that was left behind outlives its command, which is then only in the store.
        let mut owner = |tag: u64| -> Option<Cause> {
            if let Some(run) = runs.iter().find(|run| run.tag == tag) {
                return Some((run.id.clone(), run.tool_call_id.clone()));
            }
            let stored = || {
                let record = self.engine.store.read(|db| commands::by_tag(db, &self.id, tag));
                record.ok().flatten().map(|record| (record.info.id, record.info.tool_call_id))
            };
            owners.entry(tag).or_insert_with(stored).clone()
        };
        let event = |record: &Record| {
            let time = Time::from_unix_ms(record.time_ms).min(Time::now());
            let tag = Some(record.tag & TAG_MASK).filter(|&tag| tag != 0);
            let by_socket = tag.and_then(&mut owner).map(|cause| (cause, Attribution::Socket));
            let by_time = || {
                let run = runs.iter().rfind(|run| run.started_at <= time)?;
                Some(((run.id.clone(), run.tool_call_id.clone()), Attribution::Time))
            };
            let (cause, attribution) = by_socket.or_else(by_time).unzip();
            let (command_id, tool_call_id) = cause.unzip();
            Event {
                seq: 0,
                time,
                kind: match record.kind {
                    Attempt::Dns => EventKind::Dns,
                    Attempt::Connect => EventKind::Connect,
                    Attempt::Request => EventKind::Request,
                },
                verdict: Some(record.verdict),
                count: record.count.min(MAX_COUNT),
                facts: bounded(record.facts.clone()),
                command_id,
                tool_call_id: tool_call_id.flatten(),
                attribution,
            }
        };
        let events: Vec<_> = records.iter().map(event).collect();
        events.iter().for_each(|event| self.engine.metrics.judged(event));
        self.trace.add(events);
    }
}

/// The gateway cuts its text too, but the daemon's bounds must not rest on that.
fn bounded(mut facts: Facts) -> Facts {
    for (text, limit) in [
        (&mut facts.reason, 64),
        (&mut facts.detail, 1024),
        (&mut facts.host, 256),
        (&mut facts.protocol, 16),
        (&mut facts.method, 32),
        (&mut facts.path, 1024),
        (&mut facts.rule, 128),
        (&mut facts.address, 128),
        (&mut facts.secret, 256),
    ] {
        *text = text.take().map(|text| clip(text, limit));
    }
    facts
}
