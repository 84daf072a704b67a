//! What a new policy or a taint does to an exchange that is under way.

use std::rc::Rc;
use std::sync::Arc;

use caisson_policy::{Mode, Passage, Permit, Reason, RequestHead};

use super::{Exchange, Subject};
use crate::fault::Fault;
use crate::upstream::Dialled;

impl Exchange {
    pub fn judge_again(&self) {
        let (old, tainted) = (self.permit(), self.core.tainted.get());
        match self.judge(tainted) {
            Ok(new) if new.taints() && !old.taints() && !tainted => {
                self.abort(Fault::denied(Reason::Tainted, "the rule now taints; try again"));
            }
            Ok(new) => {
                // A rule filters only a WebSocket's handshake, and none of a tunnel.
                let is_switched = self.record.borrow().facts.status == Some(101);
                if new.asks().is_some() && old.asks().is_none() {
                    let detail = "the rule now asks for an approval; try again";
                    self.stop_sending(Fault::denied(Reason::NotApproved, detail));
                } else if new.is_stricter_than(&old) && !is_switched {
                    let detail =
                        "the rule changed before the request was sent whole; send it again";
                    self.stop_sending(Fault::denied(Reason::RuleChanged, detail));
                }
                self.permit.replace(Rc::new(new));
            }
            // The response that brings a taint is delivered whole.
            Err(fault) if old.taints() && self.judge(false).is_ok() => self.stop_sending(fault),
            Err(fault) => self.abort(fault),
        }
    }

    /// Its socket, if it may send no more but is still to get its response.
    pub fn only_receives_on(&self) -> Option<Rc<Dialled>> {
        let is_receiving = self.send_fault.borrow().is_some() && self.fault().is_none();
        self.socket.borrow().clone().filter(|_| is_receiving).map(|(dialled, _)| dialled)
    }

    fn judge(&self, tainted: bool) -> Result<Permit, Fault> {
        let (policy, target) = (self.core.policy.borrow(), &self.target);
        let permit = match self.subject {
            Subject::Request { secure, ref method, ref uri, ref headers, websocket } => {
                let head = RequestHead { target, secure, method, uri, headers, websocket };
                self.core.redirects.borrow().judge(
                    &policy,
                    &head,
                    tainted,
                    self.began.into_std(),
                )?
            }
            Subject::Token(ref request) => policy.judge_token(request, tainted)?,
            Subject::Tunnel(mode) => match (mode, policy.judge_connection(target, tainted)?) {
                (Mode::Tls, Passage::Tls(permit)) | (Mode::Tcp, Passage::Tcp(permit)) => permit,
                _ => {
                    let detail =
                        format!("the rule for {target} has changed its mode; connect again");
                    return Err(Fault::denied(Reason::ProtocolNotAllowed, detail));
                }
            },
        };
        if let Some((dialled, _)) = &*self.socket.borrow() {
            dialled.judge_address(&policy)?;
        }
        if self.permit().private() && !permit.private() {
            return Err(Fault::denied(Reason::PrivateAddress, "the rule is no longer `private`"));
        }
        Ok(permit)
    }

    /// Lets nothing more go out. Bytes that are already on their way cost it the response too.
    fn stop_sending(&self, fault: Fault) {
        if self.has_bytes_in_flight() {
            self.abort(fault);
        } else {
            self.send_fault.replace(Some(fault));
        }
    }

    /// Ends it. Bytes cannot be taken back out of a connection, so one that holds any of its bytes
    /// is reset, even if other requests share it.
    fn abort(&self, fault: Fault) {
        self.fail(fault);
        if let Some((dialled, is_shared)) = &*self.socket.borrow()
            && (!is_shared || self.has_bytes_in_flight())
        {
            dialled.reset();
        }
    }

    pub(super) fn has_bytes_in_flight(&self) -> bool {
        Arc::strong_count(&self.unwritten) > 1
            || self.socket.borrow().as_ref().is_some_and(|(dialled, _)| dialled.is_backed_up())
    }
}
