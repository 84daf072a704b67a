//! Makes room in a full trace by folding events into totals, so that no count is ever lost.
//!
//! What is folded is the latest of the largest class, short of the newest events. So nothing that a
//! guest does later displaces what it did before, unless that was a flood itself, and a flood of
//! lookups or of reads never displaces a write.

use std::collections::{BTreeSet, HashMap};

use caisson_model::{Event, EventKind, Result, SandboxId};
use caisson_policy::Facts;
use caisson_sql::Sql;

use crate::events::{self, MAX_COUNT};

/// The newest events, which are never folded.
const NEWEST: u64 = 20_000;
const FOLD_AT_ONCE: u64 = 5_000;
/// How many totals a class has before new ones leave out the command, then the host, then all.
const BY_COMMAND: usize = 500;
const BY_HOST: usize = 2_000;
const BY_RULE: usize = 2_500;

/// The `detail` of a total.
pub const TOTAL: &str = "a total of events that the full trace has folded";

/// Gives how many events have gone, and the event that marks the gap.
pub fn make_room(db: &Sql, sandbox: &SandboxId, last_seq: u64) -> Result<(u64, Event)> {
    let until = last_seq.saturating_sub(NEWEST);
    let class = events::largest_class(db, sandbox, until)?;
    let mut totals: HashMap<_, _> = events::totals(db, sandbox, &class)?.into_iter().collect();
    let folded = events::latest_of_class(db, sandbox, &class, until, FOLD_AT_ONCE)?;
    let (mut changed, mut gone) = (BTreeSet::new(), 0);
    for event in folded.iter().rev() {
        let key = key_among(&totals, event)?;
        match totals.get_mut(&key) {
            Some(total) => {
                merge(total, event);
                events::remove(db, sandbox, event.seq)?;
                gone += 1;
            }
            None => drop(totals.insert(key.clone(), event.clone())),
        }
        changed.insert(key);
    }
    for key in &changed {
        events::put_total(db, sandbox, key, &totals[key])?;
    }
    let [first, last] = [folded.last(), folded.first()].map(|it| it.map_or(0, |event| event.seq));
    let detail = format!("{gone} events from seq {first} to {last} are counted in totals");
    Ok((gone, Event::note(EventKind::Lifecycle, "trace_folded", Some(detail))))
}

/// The key of the finest total that `event` has, or can be given.
fn key_among(totals: &HashMap<String, Event>, event: &Event) -> Result<String> {
    let Facts { reason, rule, secret, host, port, protocol, method, .. } = &event.facts;
    let any = (event.kind, event.verdict);
    let (by_rule, by_host) = ((reason, rule, secret), (host, port, protocol, method));
    for (most, key) in [
        (BY_COMMAND, serde_json::to_string(&(any, by_rule, by_host, &event.command_id))?),
        (BY_HOST, serde_json::to_string(&(any, by_rule, by_host))?),
        (BY_RULE, serde_json::to_string(&(any, by_rule))?),
    ] {
        if totals.len() < most || totals.contains_key(&key) {
            return Ok(key);
        }
    }
    Ok(serde_json::to_string(&any)?)
}

/// Adds up the figures, and keeps of the rest what both have.
fn merge(total: &mut Event, event: &Event) {
    fn common<T: PartialEq>(ours: &mut Option<T>, theirs: &Option<T>) {
        if ours != theirs {
            *ours = None;
        }
    }
    let (ours, theirs) = (&mut total.facts, &event.facts);
    for (sum, more) in [
        (&mut ours.bytes_out, theirs.bytes_out),
        (&mut ours.bytes_in, theirs.bytes_in),
        (&mut ours.masked_bytes, theirs.masked_bytes),
    ] {
        *sum = sum.iter().copied().chain(more).reduce(u64::saturating_add);
    }
    common(&mut ours.reason, &theirs.reason);
    common(&mut ours.host, &theirs.host);
    common(&mut ours.port, &theirs.port);
    common(&mut ours.protocol, &theirs.protocol);
    common(&mut ours.method, &theirs.method);
    common(&mut ours.path, &theirs.path);
    common(&mut ours.subject, &theirs.subject);
    common(&mut ours.rule, &theirs.rule);
    common(&mut ours.address, &theirs.address);
    common(&mut ours.status, &theirs.status);
    common(&mut ours.secret, &theirs.secret);
    ours.detail = Some(TOTAL.into());
    common(&mut total.command_id, &event.command_id);
    common(&mut total.tool_call_id, &event.tool_call_id);
    common(&mut total.attribution, &event.attribution);
    total.count = total.count.saturating_add(event.count).min(MAX_COUNT);
    total.time = total.time.min(event.time);
}
