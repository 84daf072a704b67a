//! The requests of this host's sandboxes that wait for an approval.
//!
//! They are in memory only: each is a connection that a gateway holds, and ends with the link to
//! that. A question is a VMM's word, so it is judged and bounded here.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use caisson_model::text::clip;
use caisson_model::{
    Approval, ApprovalAnswer, ApprovalId, ApprovalScope, Code, Decision, Error, Event, EventKind,
    Owner, Result, Time,
};
use caisson_policy::{DialError, Facts, MAX_ASK_SECONDS, Question, Reason, ShownRequest, Target};
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::timeout;

use super::attribution::cause;
use super::live::LiveSandbox;

/// How many of one sandbox's requests may wait.
const MAX_WAITING: usize = 64;
/// A request's method, path, query and headers. They are shown whole, or not at all.
const MAX_HEAD: usize = 16 << 10;
/// The hosts of one sandbox for which a decision is kept.
const MAX_HOSTS: usize = 1024;

#[derive(Debug, Default)]
pub struct Approvals {
    state: Mutex<State>,
    /// Notified when one begins to wait, or ends.
    pub changed: Notify,
}

#[derive(Debug, Default)]
struct State {
    /// By their places, which are microseconds since 1970, so that several hosts' make one list.
    waiting: BTreeMap<u64, Arc<Waiting>>,
    last_place: u64,
}

#[derive(Debug)]
pub struct Waiting {
    pub place: u64,
    pub approval: Approval,
    sandbox: Arc<LiveSandbox>,
    target: Target,
    answer: watch::Sender<Option<ApprovalAnswer>>,
}

/// Takes a request off the list, however its wait ends.
struct Listed<'a>(&'a Approvals, Arc<Waiting>);

impl Approvals {
    /// Oldest first.
    pub fn waiting(&self) -> Vec<Arc<Waiting>> {
        self.state.lock().waiting.values().cloned().collect()
    }

    /// Answers `waiting` in the name of `by`. Run this to its end.
    pub async fn answer(
        &self,
        waiting: &Waiting,
        answer: ApprovalAnswer,
        by: &Owner,
    ) -> Result<()> {
        let Waiting { approval, sandbox, target, .. } = waiting;
        if answer.scope == ApprovalScope::Host {
            waiting.keep(answer.decision).await?;
            let alike = |it: &Arc<Waiting>| it.sandbox.id == sandbox.id && it.target == *target;
            for other in self.waiting().into_iter().filter(alike) {
                self.end(&other, answer);
            }
        } else if !self.end(waiting, answer) {
            return Err(Error::not_found("approval", &approval.id));
        }
        sandbox.journal.trace.add(waiting.event(answer, by));
        Ok(())
    }

    /// False if it had ended before.
    fn end(&self, waiting: &Waiting, answer: ApprovalAnswer) -> bool {
        let mut state = self.state.lock();
        let was_waiting = state.waiting.remove(&waiting.place).is_some();
        was_waiting.then(|| waiting.answer.send_replace(Some(answer))).is_some()
    }

    /// Waits for the answer to a gateway's question, and gives its scope if it is a yes.
    pub(super) async fn ask(
        &self,
        sandbox: &Arc<LiveSandbox>,
        question: Question,
    ) -> Result<ApprovalScope, DialError> {
        let (view, target) = (sandbox.view(), question.target.clone());
        view.policy.judge_question(&target, view.record.info.tainted)?;
        let seconds = question.seconds.clamp(1, MAX_ASK_SECONDS).into();
        let answer = match sandbox.host_decision(&target) {
            Some(decision) => ApprovalAnswer { decision, scope: ApprovalScope::Host },
            None => {
                let listed = self.add(sandbox, &target, describe(sandbox, question, seconds)?)?;
                let mut answer = listed.1.answer.subscribe();
                // A decision on its host may have been stored just before it was listed.
                if let Some(decision) = sandbox.host_decision(&target) {
                    self.end(&listed.1, ApprovalAnswer { decision, scope: ApprovalScope::Host });
                }
                let _ =
                    timeout(Duration::from_secs(seconds), answer.wait_for(Option::is_some)).await;
                drop(listed);
                let answer = *answer.borrow();
                answer.ok_or_else(|| {
                    not_approved(format!(
                        "{target} needs an approval, and nobody answered in {seconds} s; \
                         `caisson approval watch` shows what waits"
                    ))
                })?
            }
        };
        match (answer.decision, answer.scope) {
            (Decision::Allow, scope) => Ok(scope),
            (_, ApprovalScope::Once) => {
                Err(not_approved(format!("{target} needs an approval, and the answer was no")))
            }
            (_, ApprovalScope::Host) => Err(not_approved(format!(
                "{target} needs an approval, and the answer was no for every request to it"
            ))),
        }
    }

    fn add(
        &self,
        sandbox: &Arc<LiveSandbox>,
        target: &Target,
        approval: Approval,
    ) -> Result<Listed<'_>, DialError> {
        let mut state = self.state.lock();
        if state.waiting.values().filter(|it| it.sandbox.id == sandbox.id).count() >= MAX_WAITING {
            let message =
                format!("a sandbox may have at most {MAX_WAITING} requests that wait for approval");
            return Err(DialError { reason: Reason::Limit, message });
        }
        let place = (state.last_place + 1).max(approval.created_at.unix_ms() * 1000);
        let (sandbox, target, answer) = (sandbox.clone(), target.clone(), watch::Sender::new(None));
        let waiting = Arc::new(Waiting { place, approval, sandbox, target, answer });
        state.last_place = place;
        state.waiting.insert(place, waiting.clone());
        self.changed.notify_waiters();
        Ok(Listed(self, waiting))
    }
}

impl Drop for Listed<'_> {
    fn drop(&mut self) {
        self.0.state.lock().waiting.remove(&self.1.place);
        self.0.changed.notify_waiters();
    }
}

impl Waiting {
    pub fn owner(&self) -> &Owner {
        &self.sandbox.owner
    }

    /// Stores a decision for its host and port.
    async fn keep(&self, decision: Decision) -> Result<()> {
        let (host, was_tainted) = (self.target.to_string(), self.approval.tainted);
        let stored = self.sandbox.update(move |record| {
            if decision == Decision::Allow && record.info.tainted != was_tainted {
                return Err(Error::conflict(
                    "the sandbox was tainted after this request came; answer it with the scope `once`",
                ));
            }
            record.host_decisions.insert(host, decision);
            if record.host_decisions.len() > MAX_HOSTS {
                let message = format!(
                    "a sandbox keeps answers for at most {MAX_HOSTS} hosts; answer with the scope \
                     `once`, or give it a policy that names them"
                );
                return Err(Error::new(Code::LimitReached, message));
            }
            Ok(())
        });
        stored.await.map(drop)
    }

    /// Like the rest of the trace, it has no query and no body.
    fn event(&self, ApprovalAnswer { decision, scope }: ApprovalAnswer, by: &Owner) -> Event {
        let approval = &self.approval;
        let reason = if decision == Decision::Allow { "approved" } else { "refused" };
        let what = match scope {
            ApprovalScope::Once => {
                clip(Approval { query: None, ..approval.clone() }.attempt(), 900)
            }
            ApprovalScope::Host => format!("every request to {}", self.target),
        };
        let mut event = Event::note(EventKind::Policy, reason, Some(format!("{what}, by {by}")));
        event.facts = Facts {
            host: Some(approval.host.clone()),
            port: Some(approval.port),
            rule: Some(approval.rule.clone()),
            ..event.facts
        };
        event.command_id.clone_from(&approval.command_id);
        event.tool_call_id.clone_from(&approval.tool_call_id);
        event
    }
}

impl LiveSandbox {
    pub(super) fn host_decision(&self, target: &Target) -> Option<Decision> {
        self.view.borrow().record.host_decisions.get(&target.to_string()).copied()
    }
}

pub(super) fn not_approved(message: String) -> DialError {
    DialError { reason: Reason::NotApproved, message }
}

fn describe(
    sandbox: &LiveSandbox,
    question: Question,
    seconds: u64,
) -> Result<Approval, DialError> {
    let Question { tag, target, protocol, rule, request, .. } = question;
    let (running, now) = (sandbox.journal.running(), Time::now());
    let run = cause(tag, now, &running).map(|(run, _)| run);
    let mut approval = Approval {
        id: ApprovalId::random().map_err(|error| not_approved(error.to_string()))?,
        sandbox_id: sandbox.id.clone(),
        tainted: sandbox.view.borrow().record.info.tainted,
        rule: owned(&rule, 128),
        protocol: owned(&protocol, 16),
        host: target.host.to_string(),
        port: target.port,
        method: None,
        path: None,
        query: None,
        headers: Vec::new(),
        body: None,
        body_truncated: false,
        command_id: run.map(|run| run.id.clone()),
        tool_call_id: run.and_then(|run| run.tool_call_id.clone()),
        created_at: now,
        expires_at: now.plus(Duration::from_secs(seconds)),
    };
    let Some(ShownRequest { method, uri, mut headers, body, body_truncated }) = request else {
        return Ok(approval);
    };
    let lines = headers.iter().chain([&method, &uri]);
    if lines.map(|line| line.len() + "\r\n".len()).sum::<usize>() > MAX_HEAD {
        let message = format!(
            "a request that needs an approval may have at most {MAX_HEAD} bytes in its head"
        );
        return Err(DialError { reason: Reason::Limit, message });
    }
    let (path, query) = uri.split_once('?').map_or((&*uri, None), |(a, b)| (a, Some(b.into())));
    (approval.method, approval.path, approval.query) = (Some(method), Some(path.into()), query);
    headers.sort_by(|a, b| a.split(':').next().cmp(&b.split(':').next()));
    // A byte that is not UTF-8 has become three.
    let shown = owned(&body, 3 * ShownRequest::BODY_BYTES);
    approval.body_truncated = body_truncated || shown != body;
    (approval.headers, approval.body) = (headers, Some(shown));
    Ok(approval)
}

/// The start of `text`, without the memory that the rest takes.
fn owned(text: &str, most: usize) -> String {
    text[..text.floor_char_boundary(most)].to_owned()
}
