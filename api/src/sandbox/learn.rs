//! Writes a policy from what a sandbox did.

use caisson_policy::{Attempt, Learned, Record};

use super::Sandbox;
use crate::error::{Error, Result};
use crate::model::{Event, EventKind, TraceFilter};
use crate::store::sandboxes;

impl Sandbox {
    /// The narrowest policy that covers its trace, with what was denied listed apart.
    pub async fn learn(&self) -> Result<Learned> {
        let events = self.whole_trace(TraceFilter::default()).await?;
        let records: Vec<_> = events.into_iter().filter_map(record).collect();
        let engine = self.engine();
        let stored = engine.store.read(|db| sandboxes::find(db, "", self.id()))?;
        let policy = stored.ok_or_else(|| Error::not_found("sandbox", self.id()))?.policy;
        Ok(caisson_policy::learn_under(records, &policy, &engine.grants))
    }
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
