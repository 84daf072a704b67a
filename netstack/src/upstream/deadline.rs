//! The time after which nothing is written to any upstream, since another host may run the sandbox.

use std::cell::Cell;
use std::time::Duration;

type Clock = fn() -> Duration;

/// At first there is none.
#[derive(Default)]
pub(super) struct Deadline(Cell<Option<(Duration, Clock)>>);

impl Deadline {
    pub fn set(&self, deadline: Duration, clock: Clock) {
        self.0.set(Some((deadline, clock)));
    }

    pub fn has_passed(&self) -> bool {
        self.0.get().is_some_and(|(deadline, clock)| clock() >= deadline)
    }
}
