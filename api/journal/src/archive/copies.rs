//! The `copies` table: what each local journal is, and which segments it rests on.

use caisson_model::{Result, SandboxId, Time};
use caisson_sql::{Json, Sql};
use serde::{Deserialize, Serialize};

/// The segments that any journal may have, and how many of its bytes earn it one more. A large one
/// would else be sent whole again and again for a trickle of changes.
const MAX_SEGMENTS: u64 = 64;
const BYTES_PER_SEGMENT: u64 = 4 << 20;
/// What segments may take beyond twice the whole.
const SLACK: u64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    /// The newest there is, for as long as this host holds the sandbox at this epoch.
    Held(u64),
    /// Kept in case the sandbox comes back.
    Cached,
    /// A deleted sandbox's, made fit to read.
    Ended,
    /// Being loaded or removed, or left so. Its changes are not tracked.
    Partial,
}

pub struct LocalCopy {
    pub state: State,
    /// It differs from the segments in ways that are not tracked.
    pub needs_whole: bool,
    pub base: Base,
}

/// The segments that a copy equals, but for its changes. Stored as JSON: only add defaulted fields.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Base {
    /// The object of the last one.
    pub last: Option<String>,
    pub count: u64,
    pub bytes: u64,
    /// About what one whole segment would take, when that was last measured.
    pub whole_bytes: u64,
}

impl Base {
    pub fn push(&mut self, object: String, bytes: u64) {
        (self.last, self.count, self.bytes) = (Some(object), self.count + 1, self.bytes + bytes);
    }

    pub fn is_piled_up(&self) -> bool {
        self.count >= MAX_SEGMENTS + self.whole_bytes / BYTES_PER_SEGMENT
            || self.bytes > 2 * self.whole_bytes + SLACK
    }
}

pub fn get(db: &Sql, id: &SandboxId) -> Result<Option<LocalCopy>> {
    let sql = "SELECT state, epoch, needs_whole, base FROM copies WHERE sandbox = $1";
    let copy = |(state, epoch, needs_whole, Json(base)): (String, u64, u64, _)| {
        let state = match &*state {
            "held" => State::Held(epoch),
            "cached" => State::Cached,
            "ended" => State::Ended,
            _ => State::Partial,
        };
        LocalCopy { state, needs_whole: needs_whole != 0, base }
    };
    Ok(db.row(sql, &[id])?.map(copy))
}

/// Makes the row if there is none. This counts as a use.
pub fn set_state(db: &Sql, id: &SandboxId, state: State) -> Result<()> {
    let (state, epoch) = match state {
        State::Held(epoch) => ("held", epoch),
        State::Cached => ("cached", 0),
        State::Ended => ("ended", 0),
        State::Partial => ("partial", 0),
    };
    let sql = "INSERT INTO copies (sandbox, state, epoch, used_ms) VALUES ($1, $2, $3, $4)
               ON CONFLICT DO UPDATE SET state = $2, epoch = $3, used_ms = $4";
    db.execute(sql, &[id, &state, &epoch, &Time::now().unix_ms()]).map(drop)
}

pub fn set_base(db: &Sql, id: &SandboxId, base: &Base, needs_whole: bool) -> Result<()> {
    let sql = "UPDATE copies SET base = $2, needs_whole = $3 WHERE sandbox = $1";
    db.execute(sql, &[id, &serde_json::to_string(base)?, &u64::from(needs_whole)]).map(drop)
}

pub fn unused_since(db: &Sql, time: Time) -> Result<Vec<SandboxId>> {
    db.rows("SELECT sandbox FROM copies WHERE used_ms <= $1", &[&time.unix_ms()])
}

/// Marks a copy as partial, unless it was used after `time`.
pub fn retire(db: &Sql, id: &SandboxId, time: Time) -> Result<bool> {
    let sql = "UPDATE copies SET state = 'partial' WHERE sandbox = $1 AND used_ms <= $2";
    Ok(db.execute(sql, &[id, &time.unix_ms()])? > 0)
}

pub fn remove(db: &Sql, id: &SandboxId) -> Result<()> {
    db.execute("DELETE FROM copies WHERE sandbox = $1", &[id]).map(drop)
}
