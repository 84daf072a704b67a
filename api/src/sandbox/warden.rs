//! Answers a VMM's asks. The VMM may have been taken over, so each is judged here again.

use std::sync::Arc;

use caisson_policy::{HostName, Policy, Spend};
use caisson_vmm_protocol::{Answer, Ask};

use super::Cell;
use super::policy::combine;
use crate::error::{Error, Result};
use crate::machine::Response;

/// The most that one lease gives beyond what is needed, and so the most that a crash can waste.
const SLICE: Spend = Spend { requests: 256, bytes_out: 4 << 20 };
/// Nor does a lease give more than this share of what is left.
const SLICES_LEFT: u64 = 8;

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
                self.lease(&account, need).map(|s| Answer::Leased(s).into())
            }
            Ask::Taint { host } => self.taint_by(&host).map(|()| Answer::Done.into()),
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

    /// Books a slice of the budget as spent, and only then hands it out.
    fn lease(&self, account: &str, need: Spend) -> Result<Spend> {
        let mut state = self.state.lock();
        let limit = state.judge.budgets().get(account).copied();
        let limit = limit.ok_or_else(|| Error::policy("the policy has no such budget"))?;
        let spent = state.record.ledger.get(account).copied().unwrap_or_default();
        let left = combine(limit, spent, u64::saturating_sub);
        let slice = combine(left, SLICE, |left, slice| slice.min(left / SLICES_LEFT));
        let wanted =
            combine(need, slice, |need, slice| if need == 0 { 0 } else { need.max(slice) });
        let given = combine(wanted, left, u64::min);
        if given != Spend::default() {
            self.update_in(
                &mut state,
                |record| record.book(account, given, u64::saturating_add),
                None,
            )?;
            let leased = state.leased.entry(account.into()).or_default();
            *leased = combine(*leased, given, u64::saturating_add);
        }
        Ok(given)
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
