//! Connects to an upstream for a VMM. The VMM may have been taken over, so the name and the
//! address are judged here again.

use caisson_policy::{Denial, DialError, Reason, Target};
use caisson_vmm_protocol::Answer;

use super::Cell;
use crate::machine::Response;

impl Cell {
    pub(super) async fn dial(&self, target: &Target, private: bool) -> Result<Response, DialError> {
        let denied = |denial: Denial| DialError { reason: denial.reason, message: denial.detail };
        let failed = |error: std::io::Error| DialError {
            reason: Reason::UpstreamUnreachable,
            message: error.to_string(),
        };
        let (policy, tainted) = self.judge();
        policy.judge_dial(target, private, tainted).map_err(denied)?;
        let (dialer, barred) = (&self.engine.dialer, |it| policy.judge_resolved(target, it));
        let (stream, address) = match self.info().key {
            Some(_) => dialer.dial_for_key(target, private, barred).await?,
            None => dialer.dial_unless(target, private, barred).await?,
        };
        // The policy may have narrowed while the dial was under way.
        let (policy, tainted) = self.judge();
        policy.judge_dial(target, private, tainted).map_err(denied)?;
        if let Some(Ok(dialled)) = address.split(' ').next().map(str::parse) {
            policy.judge_resolved(target, dialled).map_err(denied)?;
        }
        let socket = Some(stream.into_std().map_err(failed)?.into());
        Ok(Response { socket, ..Answer::Connected { address }.into() })
    }
}
