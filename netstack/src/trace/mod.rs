//! The records that wait for the daemon: every verdict, in bounded memory.

mod fold;

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use caisson_policy::{Attempt, Facts, Reason, Record, Verdict};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::fault::Fault;
use crate::limits;
use fold::Folds;

/// How long alike records are counted before the count is reported.
const WINDOW: Duration = Duration::from_secs(1);
/// The most records that one batch holds.
const BATCH: usize = 128;
/// Ends a text that was cut.
const CUT: &str = "…";

#[derive(Default)]
pub(crate) struct Trace {
    waiting: RefCell<VecDeque<Record>>,
    folds: RefCell<Folds>,
    window_end: Cell<Option<Instant>>,
    changed: Notify,
    /// The daemon has said that it cannot store records.
    pub is_store_failing: Cell<bool>,
}

/// A record of an attempt made now, which is allowed until [`set_fault`] says otherwise.
pub(crate) fn record(kind: Attempt, tag: u64, facts: Facts) -> Record {
    let since = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
    let time_ms = u64::try_from(since.as_millis()).unwrap_or(u64::MAX);
    Record { time_ms, tag, kind, verdict: Verdict::Allow, count: 1, facts }
}

/// Notes in `record` that `fault` ended its attempt.
pub(crate) fn set_fault(record: &mut Record, fault: &Fault) {
    record.verdict = fault.verdict;
    record.facts.reason = Some(fault.reason.as_str().to_owned());
    record.facts.detail = Some(fault.detail.clone());
    if fault.rule.is_some() {
        record.facts.rule.clone_from(&fault.rule);
    }
}

impl Trace {
    /// Fails unless a new request or tunnel can be traced. What cannot be traced is not sent.
    pub fn check_room(&self) -> Result<(), Fault> {
        let cause = if self.is_store_failing.get() {
            "the daemon cannot store the trace, as when the host's disk is full"
        } else if self.waiting.borrow().len() >= limits::WAITING_RECORDS {
            "too many records wait for the daemon to take them"
        } else {
            return Ok(());
        };
        let detail = format!("nothing is sent that cannot be traced, and {cause}; try again later");
        Err(Fault::failed(Reason::DaemonUnavailable, detail))
    }

    pub fn refuse(&self, kind: Attempt, tag: u64, facts: Facts, fault: &Fault) {
        let mut record = record(kind, tag, facts);
        set_fault(&mut record, fault);
        self.push(record);
    }

    pub fn push(&self, mut record: Record) {
        let Facts { detail, host, method, path, rule, address, secret, subject, .. } =
            &mut record.facts;
        for text in
            [detail, host, method, path, rule, address, secret, subject].into_iter().flatten()
        {
            if text.len() > limits::RECORD_TEXT_BYTES {
                text.truncate(text.floor_char_boundary(limits::RECORD_TEXT_BYTES - CUT.len()));
                text.push_str(CUT);
                text.shrink_to_fit();
            }
        }
        let (mut waiting, mut folds) = (self.waiting.borrow_mut(), self.folds.borrow_mut());
        if folds.is_empty() {
            self.window_end.set(Some(Instant::now() + WINDOW));
            self.changed.notify_waiters();
        }
        if let Some(record) = folds.admit(record, waiting.len() < limits::WAITING_RECORDS) {
            waiting.push_back(record);
            self.changed.notify_waiters();
        }
    }

    /// Waits for records. Cancelling it loses none.
    pub async fn batch(&self) -> Vec<Record> {
        loop {
            let changed = self.changed.notified();
            let batch = self.take_batch();
            if !batch.is_empty() {
                return batch;
            }
            match self.window_end.get() {
                Some(end) => drop(tokio::time::timeout_at(end, changed).await),
                None => changed.await,
            }
        }
    }

    fn take_batch(&self) -> Vec<Record> {
        let mut waiting = self.waiting.borrow_mut();
        // A reader that falls behind makes the window longer, not the queue.
        let has_room = waiting.len() < limits::WAITING_RECORDS / 2;
        if has_room && self.window_end.get().is_some_and(|end| end <= Instant::now()) {
            self.window_end.set(None);
            waiting.extend(self.folds.borrow_mut().clear());
        }
        let length = waiting.len().min(BATCH);
        waiting.drain(..length).collect()
    }

    /// All that waits, with the counts so far.
    pub fn take_all(&self) -> Vec<Record> {
        let mut records = Vec::from(self.waiting.take());
        records.extend(self.folds.borrow_mut().counts());
        records
    }
}
