//! Joins the gateway's verdicts to the commands that caused them.

use std::sync::Arc;

use caisson_journal::{Entry, Run};
use caisson_model::text::clip;
use caisson_model::{Attribution, Event, EventKind, Time};
use caisson_policy::{Attempt, Facts, Record};

/// The bits of a tag.
pub(super) const TAG_MASK: u64 = (1 << 40) - 1;
/// No honest gateway folds more than this into one record.
const MAX_COUNT: u64 = 1 << 40;

/// The trace's entry for a record. If its tag is no running command's, the journal looks for an
/// ended one: a child that was left behind outlives its command.
pub fn attribute(record: Record, running: &[Arc<Run>]) -> Entry {
    let time = Time::from_unix_ms(record.time_ms).min(Time::now());
    let (run, attribution) = cause(record.tag, time, running).unzip();
    let event = Event {
        seq: 0,
        // The emulated host's clock is behind by the delay of a message.
        time: run.map_or(time, |run| time.max(run.started_at)),
        kind: match record.kind {
            Attempt::Dns => EventKind::Dns,
            Attempt::Connect => EventKind::Connect,
            Attempt::Request => EventKind::Request,
        },
        verdict: Some(record.verdict),
        count: record.count.min(MAX_COUNT),
        facts: bounded(record.facts),
        command_id: run.map(|run| run.id.clone()),
        tool_call_id: run.and_then(|run| run.tool_call_id.clone()),
        attribution,
    };
    Entry { event, tag: masked(record.tag).filter(|_| attribution != Some(Attribution::Socket)) }
}

/// The one of the `running` commands that caused what had this tag at this time.
pub fn cause(tag: u64, time: Time, running: &[Arc<Run>]) -> Option<(&Arc<Run>, Attribution)> {
    let by_socket = running.iter().find(|run| Some(run.tag) == masked(tag));
    let by_time = || Some((running.iter().rfind(|run| run.started_at <= time)?, Attribution::Time));
    by_socket.map(|run| (run, Attribution::Socket)).or_else(by_time)
}

fn masked(tag: u64) -> Option<u64> {
    Some(tag & TAG_MASK).filter(|&tag| tag != 0)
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
