//! Answers a VMM's asks. The VMM may have been taken over, so each is judged here again.

use std::sync::Arc;

use caisson_policy::{HostName, Policy};
use caisson_vmm_protocol::{Answer, Ask};

use super::Cell;
use crate::error::{Error, Result};
use crate::machine::Response;

impl Cell {
    pub async fn answer(self: Arc<Self>, ask: Ask) -> Response {
        let answered = match ask {
            Ask::Dial { target, private } => {
                let dialled = self.dial(&target, private).await;
                Ok(dialled.unwrap_or_else(|error| Answer::NotConnected(error).into()))
            }
            Ask::Certificate { name } => self.certify(&name),
            Ask::Roots => {
                let roots = self.engine.dialer.roots();
                let answer = Answer::Roots { lengths: roots.iter().map(Vec::len).collect() };
                Ok(Response { body: roots.concat(), ..answer.into() })
            }
            Ask::Lease { account, need } => {
                self.lease(&account, need).await.map(|s| Answer::Leased(s).into())
            }
            Ask::Taint { host } => self.taint_by(&host).map(|()| Answer::Done.into()),
            Ask::DiskSpace { .. } => Ok(Answer::DiskSpace { limit: u64::MAX }.into()),
        };
        answered.unwrap_or_else(|error| Answer::Refused(error.to_string()).into())
    }

    /// The policy, and whether the sandbox is tainted.
    pub(super) fn judge(&self) -> (Arc<Policy>, bool) {
        let state = self.state.lock();
        (state.judge.clone(), state.record.info.tainted)
    }

    fn certify(&self, name: &HostName) -> Result<Response> {
        let (policy, tainted) = self.judge();
        if !policy.may_certify(name, tainted) {
            return Err(Error::policy(format!("no rule lets the gateway speak as {name}")));
        }
        let (certificate, key) = self.engine.authority.leaf(name).map_err(Error::internal)?;
        let answer = Answer::Certificate { certificate_len: certificate.len() };
        Ok(Response { body: [certificate, key].concat(), ..answer.into() })
    }

    fn taint_by(self: &Arc<Self>, host: &HostName) -> Result<()> {
        if self.judge().1 {
            return Ok(());
        }
        let stored = self.taint(format!("a response from {host}"));
        let cell = self.clone();
        tokio::spawn(async move { cell.enforce().await });
        stored
    }
}
