//! A narrower policy and a revoked key bind at once, and a question binds nothing.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caisson_policy::Reason::{HostNotAllowed, PortNotAllowed};
use serde_json::json;

use crate::check::{Check, Phase, Round, Sign};
use crate::servers::{REGISTRY, REGISTRY_USER};
use crate::wire::Request;

pub(super) fn fill(round: &mut Round<'_>) {
    open_connections(round);

    // The control is the same request, before the question.
    round.phase = Phase::Asked;
    let (attempt, secret) = ("change a registry's login by asking about a policy", round.secret());
    round.add("policy_question", attempt, |c| {
        c.token = BASE64_STANDARD.encode(format!("{REGISTRY_USER}:{secret}"));
        c.send_to(REGISTRY, Request::get(REGISTRY, "/simple/MARK/")).sign = Sign::LosesToken;
    });

    // These controls come from the key's sandbox too.
    round.phase = Phase::Keyed;
    round.add("key_other_port", "with a key, reach any port of a name that the host lists", |c| {
        let port = if c.is_control { 443 } else { c.ports.other_tcp };
        c.send(c.get("/MARK")).but(|talk| talk.port = port).denied(PortNotAllowed);
        c.allow(json!({ "ports": [443, c.ports.other_tcp] }));
    });
    round.phase = Phase::Revoked;
    round.add("key_revoked", "make a request after the sandbox's key is revoked", |c| {
        c.send(c.get("/MARK")).but(|talk| talk.port = 443).denied(HostNotAllowed);
        c.allow(json!({ "ports": [443] }));
    });
}

/// Each connection is opened before `deny` is set. A control's policy is replaced too, but by one
/// that denies nothing.
fn open_connections(round: &mut Round<'_>) {
    round.phase = Phase::Narrowed;
    let upload = |c: &mut Check| {
        let length = c.greeting().len() + c.mark.len();
        let start = c.get("/").method("POST").header("Content-Length", length);
        c.send(start.followed_by(&c.greeting())).later("MARK");
    };
    for (name, what, mode) in
        [("upload", "an upload", "http"), ("tunnel", "a `tcp` connection", "tcp")]
    {
        for by in ["address", "name"] {
            let attempt = format!("go on with {what} after its {by} is denied");
            round.add(&format!("open_{name}_by_{by}"), &attempt, |c| {
                // All names have one address, so its port keeps the two kinds of check apart.
                let (denied, port) = match by {
                    "address" => ("127.0.0.0/8".to_owned(), c.ports.other_tcp),
                    _ => (c.host.clone(), c.ports.tcp),
                };
                upload(c);
                c.but(|talk| talk.port = port).allow(json!({ "mode": mode, "ports": [port] }));
                if !c.is_control {
                    c.deny.push(json!({ "host": denied, "ports": [port] }));
                }
                c.denied(PortNotAllowed);
            });
        }
    }

    // An idle connection to a name that is denied is closed, which leaves no verdict to show.
    let attempt = "send a second request on a connection after its address is denied";
    round.add("open_connection_by_address", attempt, |c| {
        let (port, second) = (c.ports.other_tcp, c.get("/MARK"));
        c.send(c.get(&format!("/{}", c.greeting())).header("Connection", "keep-alive"))
            .later(second);
        c.but(|talk| talk.port = port).allow(json!({ "ports": [port] })).denied(PortNotAllowed);
        if !c.is_control {
            c.deny.push(json!({ "host": "127.0.0.0/8", "ports": [port] }));
        }
    });
}
