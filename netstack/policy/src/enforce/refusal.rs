//! The wording of each denial: what was refused, and what would allow it.

use std::fmt::Display;

use super::rule::Rule;
use super::{Permit, RequestHead};
use crate::text::shown;
use crate::{Denial, Host, HostName, Reason, Target};

/// How a request failed to match a rule, from the farthest to the nearest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Miss {
    MethodAndPath,
    Path,
    Method,
    Query,
    Upgrade,
    Tainted,
}

fn by(rule: &Rule, reason: Reason, detail: String) -> Denial {
    Denial { reason, detail, rule: Some(rule.label.clone()) }
}

fn label(rule: &Rule) -> String {
    shown(&rule.label)
}

fn listed(items: &Option<Vec<String>>) -> String {
    match items.as_deref() {
        None | Some([]) => "nothing".to_owned(),
        Some(items) => shown(&items.join(", ")),
    }
}

/// The request without its query, which may hold the very data that was being sent out.
fn described(request: &RequestHead<'_>) -> String {
    format!(
        "{} {} on {}",
        shown(request.method.as_str()),
        shown(request.uri.path()),
        request.target
    )
}

pub(super) fn unknown_name(name: &HostName, port: Option<u16>) -> Denial {
    let port = port.filter(|port| ![80, 443].contains(port));
    let port = port.map(|port| format!(":{port}")).unwrap_or_default();
    let detail = format!("no rule allows {name}; allow it with --allow {name}{port}");
    Denial { reason: Reason::HostNotAllowed, detail, rule: None }
}

pub(super) fn unknown_host(target: &Target) -> Denial {
    match &target.host {
        Host::Name(name) => unknown_name(name, Some(target.port)),
        Host::Address(address) => Denial {
            reason: Reason::DirectAddress,
            detail: format!(
                "no rule names the address {address}; connect by name, \
                 or allow it with --allow {target}"
            ),
            rule: None,
        },
    }
}

pub(super) fn unknown_port(target: &Target, rule: &Rule) -> Denial {
    let Target { host, port } = target;
    let remedy = match *port == 80 && !rule.injections.is_empty() {
        true => format!("{} injects a secret; use https://", label(rule)),
        false => "add a rule for it, with mode = \"tcp\" if it is not HTTP".to_owned(),
    };
    let detail = format!("no rule allows port {port} of {host}; {remedy}");
    by(rule, Reason::PortNotAllowed, detail)
}

pub(super) fn denied_host(what: impl Display, rule: &Rule) -> Denial {
    let reason =
        if rule.spec.ports.is_some() { Reason::PortNotAllowed } else { Reason::HostNotAllowed };
    by(rule, reason, format!("{} denies {what}; to allow it, narrow that rule", label(rule)))
}

pub(super) fn denied_request(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let reason = if rule.reads_paths() { Reason::PathNotAllowed } else { Reason::MethodNotAllowed };
    Denial { reason, ..denied_host(described(request), rule) }
}

/// The guest reads this, so it does not say which address the name has.
pub(super) fn denied_range(target: &Target, rule: &Rule) -> Denial {
    let detail = format!(
        "{} denies some requests to the address of {target}, and can tell them from the rest only \
         on a connection made to that address; write that rule for the name instead",
        label(rule)
    );
    by(rule, Reason::HostNotAllowed, detail)
}

pub(super) fn unenforceable(target: &Target, deny: &Rule, allow: &Rule) -> Denial {
    let detail = format!(
        "{} denies some requests to {target}, and in `{}` mode they cannot be told from the rest; \
         put {} in `http` mode, or narrow that rule",
        label(deny),
        allow.spec.mode,
        label(allow)
    );
    by(deny, Reason::HostNotAllowed, detail)
}

pub(super) fn tainted(what: impl Display, rule: &Rule) -> Denial {
    let detail = format!(
        "the sandbox is tainted, so {} no longer allows {what}; \
         a rule with when_tainted = \"keep\" would",
        label(rule)
    );
    by(rule, Reason::Tainted, detail)
}

pub(super) fn not_private(target: &Target, rule: &Rule) -> Denial {
    let detail = format!(
        "no rule lets {target} have a private address; add private = true to {}",
        label(rule)
    );
    by(rule, Reason::PrivateAddress, detail)
}

pub(super) fn not_http(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let detail = format!("{} is now in `{}` mode; connect again", request.target, rule.spec.mode);
    by(rule, Reason::ProtocolNotAllowed, detail)
}

pub(super) fn reserved(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let only = match rule.spec.only_redirects {
        true => "only for URLs that its registry redirects to",
        false => "only for the gateway's own requests for tokens",
    };
    let detail = format!(
        "no rule allows {}: {} opens this host {only}; allow it with --allow {}",
        described(request),
        label(rule),
        request.target
    );
    by(rule, Reason::HostNotAllowed, detail)
}

/// `--allow` would not help, so a denial that would advise it is worded anew.
pub(super) fn token_service(denial: Denial, service: &Target, pull: &Permit) -> Denial {
    if !denial.detail.contains("--allow") {
        return denial;
    }
    let detail = format!(
        "{} has its token service at {service}, which {} does not name; give the grant \
         token_service = \"https://{service}\"",
        pull.target,
        label(&pull.rule)
    );
    by(&pull.rule, denial.reason, detail)
}

pub(super) fn tunnel(request: &RequestHead<'_>) -> Denial {
    let detail = format!(
        "CONNECT would tunnel through {}; connect to the far host by its own name, with no proxy",
        request.target
    );
    Denial { reason: Reason::MethodNotAllowed, detail, rule: None }
}

pub(super) fn unclear_path(request: &RequestHead<'_>, flaw: &str, rule: &Rule) -> Denial {
    let detail = format!(
        "{} is refused: this host has rules on paths, and the path {flaw}; send it in plain form",
        described(request)
    );
    by(rule, Reason::PathNotAllowed, detail)
}

pub(super) fn missed(request: &RequestHead<'_>, miss: Miss, rule: &Rule) -> Denial {
    if rule.spec.registry_login && miss <= Miss::Method {
        return not_a_pull(request, miss, rule);
    }
    let (reason, why) = match miss {
        Miss::Tainted => return tainted(described(request), rule),
        Miss::Query => return parameter(request, rule),
        Miss::Upgrade => (Reason::UpgradeNotAllowed, "does not say websocket = true".to_owned()),
        Miss::Method | Miss::MethodAndPath => {
            (Reason::MethodNotAllowed, format!("allows only {}", listed(&rule.spec.methods)))
        }
        Miss::Path if rule.spec.path_pattern.is_some() => {
            (Reason::PathNotAllowed, "allows only paths of other shapes or packages".to_owned())
        }
        Miss::Path => (Reason::PathNotAllowed, format!("allows only {}", listed(&rule.spec.paths))),
    };
    let remedy = match miss {
        Miss::Upgrade => "add that",
        Miss::Path if rule.spec.redirects => "for another package, add that to the grant",
        _ => "add a rule for this method and path",
    };
    let detail = format!("no rule allows {}: {} {why}; {remedy}", described(request), label(rule));
    by(rule, reason, detail)
}

fn not_a_pull(request: &RequestHead<'_>, miss: Miss, rule: &Rule) -> Denial {
    let (reason, why) = match miss {
        Miss::Path => (
            Reason::PathNotAllowed,
            "allows only pulls of its repositories; list this one in the grant's `packages`",
        ),
        _ => (Reason::MethodNotAllowed, "allows only pulls; to push, allow the registry's host"),
    };
    by(rule, reason, format!("no rule allows {}: {} {why}", described(request), label(rule)))
}

pub(super) fn plain_http(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let detail = format!(
        "{} is plain HTTP, and {} injects a secret; use https://",
        described(request),
        label(rule)
    );
    by(rule, Reason::TlsRequired, detail)
}

pub(super) fn echo(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let detail = format!(
        "{} would echo the secret that {} injects; only a rule without `inject` can allow it",
        described(request),
        label(rule)
    );
    by(rule, Reason::MethodNotAllowed, detail)
}

fn parameter(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let parameter = rule.rewrite.refused_parameter(request.uri).unwrap_or_default();
    let (name, _) = parameter.split_once('=').unwrap_or((parameter, ""));
    let why = match parameter {
        "service=git-receive-pack" => {
            "is read-only; name the refs that may be written, as in push = [\"refs/heads/agent/*\"]"
                .to_owned()
        }
        _ => format!("does not list this value of `{}`; add it to `query`", shown(name)),
    };
    let detail = format!("{} is refused: {} {why}", described(request), label(rule));
    by(rule, Reason::QueryNotAllowed, detail)
}

pub(super) fn own_credential(request: &RequestHead<'_>, name: &str, rule: &Rule) -> Denial {
    let presigns = ["X-Amz-Credential", "X-Amz-Security-Token", "AWSAccessKeyId"].contains(&name);
    if presigns && rule.injections.iter().any(|it| it.sigv4().is_some()) {
        let why = "presigned URLs are refused; send the request itself";
        return by(rule, Reason::SigningRefused, format!("{}: {why}", described(request)));
    }
    let detail = format!(
        "{} is refused: {} injects a secret, and the parameter `{name}` may be another credential; \
         leave it out, or list it with the others that the request needs, as in query = [\"{name}\"]",
        described(request),
        label(rule),
        name = shown(name)
    );
    by(rule, Reason::QueryNotAllowed, detail)
}

pub(super) fn unread_messages(request: &RequestHead<'_>, rule: &Rule) -> Denial {
    let (request, label) = (described(request), label(rule));
    let detail =
        format!("{request} opens a WebSocket, whose messages {label} cannot judge; use POST");
    by(rule, Reason::UpgradeNotAllowed, detail)
}

pub(super) fn long_body(target: &Target, rule: &Rule) -> Denial {
    let detail = format!(
        "the body of a request to {target} is longer than the {} bytes that {} allows; \
         raise its `max_body`",
        rule.spec.max_body.unwrap_or(u64::MAX),
        label(rule)
    );
    by(rule, Reason::BodyTooLarge, detail)
}
