//! Holds an exchange whose rule says `ask` until the daemon has an answer.

use caisson_policy::{Question, Reason, ShownRequest};

use super::Exchange;
use crate::fault::Fault;

impl Exchange {
    /// Returns once it may go on. Call it before anything is dialled or sent.
    pub async fn await_approval(
        &self,
        protocol: &str,
        request: Option<ShownRequest>,
    ) -> Result<(), Fault> {
        let permit = self.permit();
        if let Some((rule, seconds)) = permit.asks() {
            let (tag, target) = (self.record.borrow().tag, self.target.clone());
            let (protocol, rule) = (protocol.to_owned(), rule.to_owned());
            self.check_faults()?;
            let question = Question { tag, target, protocol, rule, seconds, request };
            self.core.daemon.approve(question).await?;
            self.core.trace.check_room()?;
        }
        self.check_faults().inspect(|()| self.is_held.set(false))
    }
}

pub(super) fn unanswered() -> Fault {
    Fault::denied(Reason::NotApproved, "the client gave up before it was approved")
}
