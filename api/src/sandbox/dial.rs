//! Connects to an upstream for a VMM. The VMM may have been taken over, so the name and the
//! address are judged here again.

use caisson_egress::Purpose;
use caisson_policy::{Denial, DialError, Passage, Reason, Target};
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
        let is_http = matches!(policy.judge_connection(target, tainted), Ok(Passage::Http));
        let (for_key, http) = (self.info().key.is_some(), is_http.then_some(&self.relays));
        let barred = |it| policy.judge_resolved(target, it);
        let (connection, address) =
            self.engine.dialer.open(target, Purpose { private, for_key, http }, barred).await?;
        // The policy may have narrowed while the dial was under way.
        let (policy, tainted) = self.judge();
        policy.judge_dial(target, private, tainted).map_err(denied)?;
        if let Some(Ok(dialled)) = address.split(' ').next().map(str::parse) {
            policy.judge_resolved(target, dialled).map_err(denied)?;
        }
        let socket = Some(connection.into_fd().map_err(failed)?);
        Ok(Response { socket, ..Answer::Connected { address }.into() })
    }
}
