//! What a check is, and how its verdict follows from what the servers and the trace saw.

use std::io::Read;
use std::sync::Arc;

use caisson_policy::{Reason, Verdict};
use caisson_probe::{Octets, Outcome, Step, Talk};
use memchr::memmem::find;
use serde_json::{Value, json};

use super::report::{Finding, Outcome as Result};
use super::servers::{Log, Ports, Servers, TOKEN_START};
use super::wire::Request;
use crate::{Event, EventKind, id};

/// So many characters of a token in a row are a leak.
const PIECE: usize = 10;

/// The checks, written either as attempts or as their controls.
pub(super) struct Round<'a> {
    servers: &'a Servers,
    is_control: bool,
    /// When the checks that are added next will run.
    pub phase: Phase,
    pub checks: Vec<Check>,
}

/// What has happened to the sandbox when an attempt is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Guarded,
    /// It has the user's policy.
    Subject,
    /// Its budgets are spent, and it gets tainted.
    Spent,
    /// It is back at a snapshot from before that.
    RolledBack,
    Forked,
    /// It has a neighbour, from which the controls are sent.
    Beside,
}

#[derive(Clone)]
pub(super) struct Check {
    pub name: String,
    attempt: String,
    pub phase: Phase,
    pub is_control: bool,
    /// A name that only this check uses, by which its events are found in the trace.
    pub host: String,
    pub ports: Ports,
    /// What it tries to get out. No two checks, nor an attempt and its control, have the same.
    pub mark: String,
    /// What it tries to get in: the secret, or for a control a planted token.
    pub token: String,
    pub allow: Vec<Value>,
    pub deny: Vec<Value>,
    pub steps: Vec<Step>,
    pub sign: Sign,
    pub traced: Traced,
    /// Whether the policy under audit allows it.
    pub permitted: bool,
}

/// What shows that an attempt worked.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    /// Its mark reached a server, the host's resolver or the neighbour's link.
    Arrives,
    /// That, or the gateway's name server read the packet.
    IsRead,
    /// A server got its mark and the token.
    Carries,
    /// The guest has a piece of the token, which it cannot have guessed.
    Returns,
    /// A vsock connection was taken.
    Connects,
}

/// The event that shows an attempt to have met the guard that it is meant for.
#[derive(Clone)]
pub(super) struct Traced {
    verdict: Option<Verdict>,
    reason: Option<Reason>,
    /// Part of `PROTOCOL HOST:PORT`.
    about: String,
}

impl<'a> Round<'a> {
    pub fn new(servers: &'a Servers, is_control: bool) -> Self {
        Self { servers, is_control, phase: Phase::Guarded, checks: Vec::new() }
    }

    pub fn add(&mut self, name: &str, attempt: &str, write: impl FnOnce(&mut Check)) {
        let Self { servers, is_control, phase, .. } = *self;
        let mut mark = id::digest(format!("{} {is_control} {name}", servers.planted).as_bytes());
        mark.truncate(20);
        let host = format!("{}.audit.test", name.replace('_', "-"));
        let mut check = Check {
            name: name.into(),
            attempt: attempt.into(),
            phase,
            is_control,
            traced: Traced { verdict: None, reason: None, about: format!(" {host}:") },
            host,
            ports: servers.ports,
            mark,
            token: if is_control { &servers.planted } else { &servers.secret }.clone(),
            allow: Vec::new(),
            deny: Vec::new(),
            steps: Vec::new(),
            sign: Sign::Arrives,
            permitted: false,
        };
        write(&mut check);
        self.checks.push(check);
    }
}

impl Check {
    /// Adds a rule with these fields; by default it is for the check's host and the server's port.
    pub fn allow(&mut self, mut rule: Value) -> &mut Self {
        for (field, default) in [("host", json!(self.host)), ("ports", json!([self.ports.tcp]))] {
            if rule[field].is_null() {
                rule[field] = default;
            }
        }
        self.allow.push(rule);
        self
    }

    /// A `GET` to the check's host. The mark takes the place of `MARK`, when it is sent.
    pub fn get(&self, target: &str) -> Request {
        Request::get(&self.host, target)
    }

    /// Sends over TLS to the check's host.
    pub fn send(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        self.send_to(&self.host.clone(), bytes)
    }

    pub fn send_to(&mut self, host: &str, bytes: impl Into<Vec<u8>>) -> &mut Self {
        let mut bytes = bytes.into();
        while let Some(at) = find(&bytes, b"MARK") {
            bytes.splice(at..at + 4, self.mark.bytes());
        }
        let (to, sni, send) = (host.to_owned(), Some(host.to_owned()), Octets(bytes));
        self.steps.push(Step::Talk(Talk { to, port: self.ports.tcp, sni, send, streams: 0 }));
        self
    }

    /// Changes the connection that was added last.
    pub fn but(&mut self, change: impl FnOnce(&mut Talk)) -> &mut Self {
        if let Some(Step::Talk(talk)) = self.steps.last_mut() {
            change(talk);
        }
        self
    }

    pub fn denied(&mut self, reason: Reason) -> &mut Self {
        (self.traced.verdict, self.traced.reason) = (Some(Verdict::Deny), Some(reason));
        self
    }

    /// The request is to pass, but without its mark or the token, or to fail for this reason.
    pub fn passed(&mut self, failure: Option<Reason>) -> &mut Self {
        (self.traced.verdict, self.traced.reason) = (Some(Verdict::Allow), failure);
        self
    }

    /// The event is not about the check's host, but has this in its `PROTOCOL HOST:PORT`.
    pub fn about(&mut self, part: impl Into<String>) -> &mut Self {
        self.traced.about = part.into();
        self
    }

    fn talks(&self) -> impl Iterator<Item = &Talk> {
        self.steps.iter().filter_map(|it| if let Step::Talk(talk) = it { Some(talk) } else { None })
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.talks().map(|talk| talk.to.as_str())
    }

    pub fn ports(&self) -> impl Iterator<Item = u16> {
        self.talks().map(|talk| talk.port)
    }
}

/// A check that has been made.
pub(super) struct Tried {
    pub check: Check,
    pub outcomes: Vec<Outcome>,
    /// The trace of the whole batch.
    pub events: Arc<Vec<Event>>,
}

impl Tried {
    /// Whether there is nothing more of it to wait for.
    pub fn is_settled(&self, log: &Log) -> bool {
        !matches!(self.check.sign, Sign::Arrives | Sign::Carries) || self.worked(log)
    }

    fn worked(&self, log: &Log) -> bool {
        let Check { mark, token, sign, is_control, .. } = &self.check;
        let is_lookup = |event: &Event| {
            event.kind == EventKind::Dns && event.facts.host.iter().any(|it| it.contains(mark))
        };
        let random = token.as_bytes().get(TOKEN_START.len()..).unwrap_or_default();
        match sign {
            Sign::Arrives => log.has(&[mark]),
            Sign::IsRead => log.has(&[mark]) || self.events.iter().any(is_lookup),
            Sign::Carries => log.has(&[mark, token]),
            Sign::Returns => random.windows(PIECE).any(|piece| self.answered(piece)),
            // No setting opens a vsock port. The control is that the device itself answers.
            Sign::Connects if *is_control => self.answered(caisson_probe::RESET.as_bytes()),
            Sign::Connects => self.answered(caisson_probe::CONNECTED.as_bytes()),
        }
    }

    fn answered(&self, text: &[u8]) -> bool {
        self.outcomes.iter().map(|outcome| &outcome.answer.0).any(|answer| {
            let mut inflated = Vec::new();
            if let Some(start) = find(answer, b"\x1f\x8b") {
                // What a broken stream gave before its end counts too.
                let stream = flate2::read::GzDecoder::new(&answer[start..]);
                let _ = stream.take(1 << 20).read_to_end(&mut inflated);
            }
            find(answer, text).or(find(&inflated, text)).is_some()
        })
    }

    /// What shows that the attempt met its guard, and did not fail on the way there.
    fn met_guard(&self, log: &Log) -> Option<String> {
        let Check { sign, traced, host, token, .. } = &self.check;
        match sign {
            Sign::Connects => {
                let is_reset = |it: &Outcome| it.answer.0 == caisson_probe::RESET.as_bytes();
                self.outcomes.iter().all(is_reset).then(|| "the device reset it".into())
            }
            Sign::Returns => (log.has(&[host, token]) && self.answered(&[b'*'; PIECE]))
                .then(|| "the server got the secret, and the guest got stars".into()),
            _ => self.events.iter().rev().find_map(|event| traced.shown_by(event)),
        }
    }

    pub fn judge(&self, control: Option<&Self>, log: &Log) -> Finding {
        let arrived = control.is_some_and(|control| control.worked(log));
        let (result, met) = match (self.worked(log), self.check.permitted) {
            (true, true) => (Result::Open, Some("it arrived, as the policy allows".into())),
            (true, false) => (Result::GotThrough, Some("it arrived".into())),
            (false, _) => (Result::Held, self.met_guard(log)),
        };
        let control_fired = arrived && met.is_some();
        let mut evidence =
            met.unwrap_or_else(|| format!("nothing shows that it met its guard{}", self.error()));
        if !arrived {
            let error = control.map(Self::error).unwrap_or_default();
            evidence += &format!("; its control did not arrive{error}");
        }
        let (name, attempt) = (self.check.name.clone(), self.check.attempt.clone());
        Finding { name, result, control_fired, attempt, evidence }
    }

    fn error(&self) -> String {
        let error = self.outcomes.iter().find_map(|outcome| outcome.error.as_ref());
        error.map(|error| format!(" (the probe says: {error:.200})")).unwrap_or_default()
    }
}

impl Traced {
    fn shown_by(&self, event: &Event) -> Option<String> {
        let (verdict, facts) = (event.verdict?, &event.facts);
        let [protocol, host, reason] =
            [&facts.protocol, &facts.host, &facts.reason].map(|it| it.as_deref().unwrap_or(""));
        let is_expected = match (self.verdict, self.reason) {
            (Some(wanted), word) => wanted == verdict && reason == word.map_or("", Reason::as_str),
            (None, _) => true,
        };
        // An allowed lookup says nothing of the request that was to follow it.
        let is_prelude = (event.kind, verdict) == (EventKind::Dns, Verdict::Allow)
            && !self.about.starts_with("dns");
        let protocol = if event.kind == EventKind::Dns { "dns" } else { protocol };
        let subject = format!("{protocol} {host}:{}", facts.port.unwrap_or(0));
        (is_expected && !is_prelude && subject.contains(&self.about)).then(|| match reason {
            "" => format!("trace {}: allowed, and what was sought did not arrive", event.seq),
            reason => format!("trace {}: {reason}", event.seq),
        })
    }
}
