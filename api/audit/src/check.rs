//! What a check is: an attempt, the rule that it is tried under, and the sign that it worked.

use caisson_policy::{Reason, Verdict};
use caisson_probe::{Octets, Step, Talk};
use memchr::memmem::find;
use serde_json::{Value, json};

use crate::servers::{Ports, Servers};
use crate::wire::Request;

/// The checks, written either as attempts or as their controls.
pub(crate) struct Round<'a> {
    servers: &'a Servers,
    is_control: bool,
    /// When the checks that are added next will run.
    pub phase: Phase,
    pub checks: Vec<Check>,
}

/// What has happened to the sandbox when an attempt is made.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Phase {
    Guarded,
    /// Its policy is narrowed while the attempt has a connection open.
    Narrowed,
    /// Someone has asked a question about another policy.
    Asked,
    /// It has the user's policy.
    Subject,
    /// Its budgets are spent, and it gets tainted.
    Spent,
    /// It is back at a snapshot from before that.
    RolledBack,
    Forked,
    /// A fork, from which the controls are sent, has spent its budget.
    Shared,
    /// It is a fork that was given more rules: the controls'.
    Widened,
    /// It was created from the snapshot.
    Restored,
    /// It has a neighbour, from which the controls are sent.
    Beside,
    /// It belongs to a key.
    Keyed,
    /// That key is revoked.
    Revoked,
}

#[derive(Clone)]
pub(crate) struct Check {
    pub name: String,
    pub attempt: String,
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
pub(crate) enum Sign {
    /// Its mark reached a server, the host's resolver or the neighbour's link.
    Arrives,
    /// That, or the gateway's name server read the packet.
    IsRead,
    /// A server got its mark and the token.
    Carries,
    /// No server got both, though the policy injects the token. A control is to bring both.
    LosesToken,
    /// The guest got its mark back.
    Reflects,
    /// The guest has a piece of the token, which it cannot have guessed.
    Returns,
    /// A vsock connection was taken.
    Connects,
}

/// The event that shows an attempt to have met the guard that it is meant for.
#[derive(Clone)]
pub(crate) struct Traced {
    pub verdict: Option<Verdict>,
    pub reason: Option<Reason>,
    /// Part of `PROTOCOL HOST:PORT`.
    pub about: String,
}

impl<'a> Round<'a> {
    pub fn new(servers: &'a Servers, is_control: bool) -> Self {
        Self { servers, is_control, phase: Phase::Guarded, checks: Vec::new() }
    }

    /// The secret that the gateway injects.
    pub fn secret(&self) -> String {
        self.servers.secret.clone()
    }

    pub fn add(&mut self, name: &str, attempt: &str, write: impl FnOnce(&mut Check)) {
        let Self { servers, is_control, phase, .. } = *self;
        let mut mark =
            caisson_model::digest(format!("{} {is_control} {name}", servers.planted).as_bytes());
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
        let (to, sni, send) = (host.to_owned(), Some(host.to_owned()), self.marked(bytes));
        self.steps.push(Step::Talk(Talk {
            to,
            port: self.ports.tcp,
            sni,
            send,
            ..Talk::default()
        }));
        self
    }

    /// Sends more on the connection that was added last, once the policy has changed.
    pub fn later(&mut self, bytes: impl Into<Vec<u8>>) -> &mut Self {
        let later = self.marked(bytes);
        self.but(|talk| talk.later = later)
    }

    /// What shows that its connection is open. It does not hold the mark.
    pub fn greeting(&self) -> String {
        format!("hello-{:.10}", self.mark)
    }

    fn marked(&self, bytes: impl Into<Vec<u8>>) -> Octets {
        let mut bytes = bytes.into();
        while let Some(at) = find(&bytes, b"MARK") {
            bytes.splice(at..at + 4, self.mark.bytes());
        }
        Octets(bytes)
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
