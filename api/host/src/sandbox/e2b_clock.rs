//! E2B's rules for a sandbox's time. Its time-out kills or pauses it, and runs only while it is not
//! paused; a paused one is kept for its retention, or for ever.

use std::time::Duration;

use caisson_catalog::records::SandboxRecord;
use caisson_model::Time;

pub const DEFAULT_TIMEOUT_SECONDS: u64 = 300;

/// A sandbox that is suspended for another reason counts as running.
pub fn is_paused(record: &SandboxRecord) -> bool {
    record.e2b.paused_at.is_some() && record.info.state != caisson_model::SandboxState::Running
}

/// When its time-out passes, or when it was paused.
pub fn end(record: &SandboxRecord) -> Option<Time> {
    record.e2b.paused_at.or(record.e2b.pause_at).or(record.info.expires_at)
}

/// Lets a sandbox run for `seconds` from now, or with no end.
pub fn begin(record: &mut SandboxRecord, seconds: Option<u64>) {
    let (end, pauses) = (seconds.map(Time::after_seconds), record.e2b.auto_pause);
    set_expiry(record, end.filter(|_| !pauses));
    let e2b = &mut record.e2b;
    (e2b.pause_at, e2b.paused_at, e2b.timeout_seconds) = (end.filter(|_| pauses), None, seconds);
}

/// Like `begin`, but never shortens the time, nor gives an end to a sandbox that has none.
pub fn extend(record: &mut SandboxRecord, seconds: u64) {
    if !is_paused(record) && end(record).is_some_and(|end| end < Time::after_seconds(seconds)) {
        begin(record, Some(seconds));
    }
}

/// Sets how long a sandbox is kept once it is paused.
pub fn retain(record: &mut SandboxRecord, seconds: Option<u64>) {
    record.e2b.retention_seconds = seconds;
    if let Some(paused_at) = record.e2b.paused_at {
        set_expiry(record, seconds.map(|seconds| paused_at.plus(Duration::from_secs(seconds))));
    }
}

/// Stops the clock.
pub(crate) fn pause(record: &mut SandboxRecord) {
    let left = record.info.expires_at.map(|end| end.since(Time::now()).as_secs());
    let e2b = &mut record.e2b;
    e2b.timeout_seconds = e2b.timeout_seconds.or(left);
    (e2b.paused_at, e2b.pause_at) = (e2b.paused_at.or(Some(Time::now())), None);
    retain(record, record.e2b.retention_seconds);
}

/// Starts the clock again if it was stopped, whichever call has woken the sandbox.
pub(crate) fn wake(record: &mut SandboxRecord) {
    if record.e2b.paused_at.is_some() {
        begin(record, record.e2b.timeout_seconds.map(|last| last.max(DEFAULT_TIMEOUT_SECONDS)));
    }
}

fn set_expiry(record: &mut SandboxRecord, end: Option<Time>) {
    if std::mem::replace(&mut record.info.expires_at, end) != end {
        record.ttl_seconds = end.map(|end| end.seconds_since(Time::now()));
    }
}
