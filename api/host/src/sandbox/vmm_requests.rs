//! Answers a VMM's asks. The VMM may have been taken over, so each is judged here again.

use std::sync::Arc;

use caisson_egress::Purpose;
use caisson_journal::{Entry, Run};
use caisson_machine::{Handler, Response};
use caisson_model::{ApprovalScope, Decision, Error, Result};
use caisson_policy::{Denial, DialError, HostName, Passage, Policy, Reason, Record, Target};
use caisson_vmm_protocol::{Answer, Ask};
use futures_util::future::BoxFuture;

use super::approvals::not_approved;
use super::approved_dials::ApprovedDials;
use super::attribution::attribute;
use super::live::LiveSandbox;
use super::registry::Sandboxes;
use super::table::Op;
use super::{gateway, policy};

pub struct VmmRequests {
    pub sandbox: Arc<LiveSandbox>,
    pub sandboxes: Arc<Sandboxes>,
    pub approved: ApprovedDials,
}

impl Handler for VmmRequests {
    fn trace(&self, records: Vec<Record>) -> BoxFuture<'_, ()> {
        let (journal, metrics) = (&self.sandbox.journal, &self.sandbox.resources.metrics);
        let running = journal.running();
        let entries: Vec<_> = records.into_iter().map(|it| attribute(it, &running)).collect();
        for entry in &entries {
            metrics.judged(&entry.event);
            self.sandbox.count_traffic(&entry.event, &running);
            self.add_span(entry, &running);
        }
        Box::pin(journal.trace.add_verdicts(entries))
    }

    fn answer(&self, ask: Ask) -> BoxFuture<'_, Response> {
        let refused = |error: Error| Answer::Refused(error.to_string()).into();
        Box::pin(async move { self.serve(ask).await.unwrap_or_else(refused) })
    }
}

impl VmmRequests {
    fn add_span(&self, Entry { event, tag }: &Entry, running: &[Arc<Run>]) {
        // With a tag, it is from a process that its command left behind.
        let is_cause =
            |run: &&Arc<Run>| tag.is_none() && Some(&run.id) == event.command_id.as_ref();
        let (sandbox, command) = (&self.sandbox, running.iter().find(is_cause));
        let (telemetry, span) =
            (&sandbox.resources.config.telemetry, command.and_then(|it| it.span));
        telemetry.add_request(span, sandbox.subject(), event, &sandbox.request_spans);
    }

    async fn serve(&self, ask: Ask) -> Result<Response> {
        let sandbox = &self.sandbox;
        match ask {
            Ask::Dial { target, private } => {
                let dialled = self.dial(&target, private).await;
                Ok(dialled.unwrap_or_else(|error| Answer::NotConnected(error).into()))
            }
            Ask::Certificate { name } => self.certify(&name),
            Ask::Roots => {
                let roots = sandbox.resources.config.dialer.roots();
                let answer = Answer::Roots { lengths: roots.iter().map(Vec::len).collect() };
                Ok(Response { body: roots.concat(), ..answer.into() })
            }
            Ask::Inspector => Ok(Response {
                socket: Some(sandbox.inspector.open().await?),
                ..Answer::Done.into()
            }),
            Ask::Lease { account, need } => {
                Ok(Answer::Leased(sandbox.lease(&self.sandboxes, &account, need).await?).into())
            }
            Ask::Credential(asked) => {
                let ((policy, tainted), all) = (self.policy(), &sandbox.resources.credentials);
                Ok(Answer::Credential(all.supply(&sandbox.owner, (&policy, tainted), &asked).await)
                    .into())
            }
            Ask::Taint { host } => {
                let taint = policy::taint(format!("a response from {host}"));
                sandbox.request(Op::Edit, Some(taint)).await.map(|_| Answer::Done.into())
            }
            Ask::Approve(question) => {
                let target = question.target.clone();
                match self.sandboxes.approvals.ask(sandbox, *question).await {
                    Ok(ApprovalScope::Once) => self.approved.add(target),
                    Ok(ApprovalScope::Host) => {}
                    Err(error) => return Ok(Answer::NotApproved(error).into()),
                }
                Ok(Answer::Done.into())
            }
            Ask::DiskSpace { .. } => Err(Error::internal("the link answers this")),
        }
    }

    /// The policy, and whether the sandbox is tainted.
    fn policy(&self) -> (Arc<Policy>, bool) {
        let view = self.sandbox.view.borrow();
        (view.policy.clone(), view.record.info.tainted)
    }

    fn certify(&self, name: &HostName) -> Result<Response> {
        let (policy, tainted) = self.policy();
        if !policy.may_certify(name, tainted) {
            return Err(Error::policy(format!("no rule lets the gateway speak as {name}")));
        }
        let (certificate, key) =
            self.sandbox.resources.authority.leaf(name).map_err(Error::internal)?;
        let answer = Answer::Certificate { certificate_len: certificate.len() };
        Ok(Response { body: [certificate, key].concat(), ..answer.into() })
    }

    async fn dial(&self, target: &Target, private: bool) -> Result<Response, DialError> {
        let sandbox = &self.sandbox;
        let denied = |denial: Denial| DialError { reason: denial.reason, message: denial.detail };
        let failed = |message: String| DialError { reason: Reason::UpstreamUnreachable, message };
        let (policy, tainted) = self.policy();
        policy.judge_dial(target, private, tainted).map_err(denied)?;
        if policy.dial_needs_approval(target, private, tainted)
            && sandbox.host_decision(target) != Some(Decision::Allow)
            && !self.approved.take(target)
        {
            return Err(not_approved(format!("no approval covers a connection to {target}")));
        }
        if !gateway::is_traceable(sandbox) {
            return Err(failed("the host cannot store the trace now, so nothing is sent".into()));
        }
        let is_http = matches!(policy.judge_connection(target, tainted), Ok(Passage::Http));
        let (for_key, http) = (sandbox.owner.key().is_some(), is_http.then_some(&sandbox.relays));
        let (dialer, barred) =
            (&sandbox.resources.config.dialer, |it| policy.judge_resolved(target, it));
        let (connection, address) =
            dialer.open(target, Purpose { private, for_key, http }, barred).await?;
        // The policy may have narrowed while the dial was under way.
        let (policy, tainted) = self.policy();
        policy.judge_dial(target, private, tainted).map_err(denied)?;
        if let Some(Ok(dialled)) = address.split(' ').next().map(str::parse) {
            policy.judge_resolved(target, dialled).map_err(denied)?;
        }
        let socket = Some(connection.into_fd().map_err(|error| failed(error.to_string()))?);
        Ok(Response { socket, ..Answer::Connected { address }.into() })
    }
}
