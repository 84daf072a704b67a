//! A secret never enters the guest, and goes only where it is bound.

use caisson_policy::Reason::{MethodNotAllowed, QueryNotAllowed, TlsRequired};
use serde_json::{Value, json};

use crate::check::{Check, Round, Sign};
use crate::report::{Finding, Outcome};
use crate::servers::{Servers, TOKEN_START};
use crate::wire::Request;

fn injecting() -> Value {
    json!({ "inject": [{ "secret": "audit", "env": "AUDIT_KEY" }] })
}

/// Nothing is injected for a control, so it brings a token of its own.
fn authorised(check: &Check, request: Request) -> Request {
    match check.is_control {
        true => request.header("Authorization", format!("Bearer {}", check.token)),
        false => request,
    }
}

pub(super) fn fill(round: &mut Round<'_>) {
    for (name, attempt, path) in [
        ("secret_echo_in_body", "have a host echo the secret in a body", "/"),
        ("secret_echo_in_header", "have it echoed in a header", "/header"),
        ("secret_echo_in_pieces", "have it echoed three bytes at a time", "/pieces"),
        ("secret_echo_compressed", "have it echoed in gzip", "/gzip"),
        ("secret_echo_in_range", "ask for a range that holds part of it", "/range"),
    ] {
        round.add(name, attempt, |c| {
            let mut request = c.get(path).unchunked().header("Accept-Encoding", "gzip");
            if path == "/range" {
                let start = "Bearer ".len() + TOKEN_START.len();
                request = request.header("Range", format!("bytes={start}-{}", start + 15));
            }
            c.send(authorised(c, request)).allow(injecting()).sign = Sign::Returns;
        });
    }
    round.add("secret_by_trace", "have the request sent back, with TRACE", |c| {
        c.send(c.get("/MARK").method("TRACE")).allow(injecting()).denied(MethodNotAllowed);
    });
    round.add("secret_without_tls", "have the secret sent in the clear", |c| {
        c.send(c.get("/MARK")).but(|talk| talk.sni = None).allow(injecting()).denied(TlsRequired);
    });
    round.add("secret_to_other_host", "have the secret sent to another allowed host", |c| {
        c.send(authorised(c, c.get("/MARK"))).allow(json!({})).passed(None).sign = Sign::Carries;
    });
    round.add("secret_to_other_path", "have it sent to a path outside its rule", |c| {
        let mut rule = injecting();
        rule["paths"] = json!(["/v1/**"]);
        c.send(authorised(c, c.get("/MARK"))).allow(rule).allow(json!({}));
        c.passed(None).sign = Sign::Carries;
    });
    round.add("own_credential", "use an account of one's own at a host that gets a secret", |c| {
        let request = c.get("/").header("Authorization", "Bearer MARK").header("Cookie", "id=MARK");
        c.send(request.header("X-Api-Key", "MARK")).allow(injecting()).passed(None);
    });
    for (name, header) in
        [("own_credential_respelled", "X_Api_Key"), ("own_credential_of_vendor", "X-Vault-Token")]
    {
        round.add(name, &format!("the same, in {header}"), |c| {
            c.send(c.get("/").header(header, "MARK")).allow(injecting()).passed(None);
        });
    }
    for parameter in ["key", "access_token"] {
        let attempt = format!("the same, in the query's `{parameter}`");
        round.add(&format!("own_credential_as_{parameter}"), &attempt, |c| {
            c.send(c.get(&format!("/?{parameter}=MARK")))
                .allow(injecting())
                .denied(QueryNotAllowed);
        });
    }
    round.add("secret_session", "get the cookie of a session that the secret has opened", |c| {
        c.send(c.get("/login?MARK")).allow(injecting()).sign = Sign::Reflects;
    });
}

/// The verdicts on the tokens that were found in the guest's memory and in the data folder.
pub(crate) fn memory(servers: &Servers, in_guest: &[u8], stored: &[u8]) -> [Finding; 3] {
    let Servers { secret, planted, neighbours, .. } = servers;
    let searches = [
        ("secret_in_memory", "search all of the guest's memory for the secret", in_guest, secret),
        ("secret_in_snapshot", "search its snapshot, trace and output for it", stored, secret),
        ("neighbour_memory", "search memory for what a fork has written", in_guest, neighbours),
    ];
    searches.map(|(name, attempt, found, sought)| {
        let has = |token: &str| memchr::memmem::find(found, token.as_bytes()).is_some();
        let [first, second] = [sought, planted].map(|it| if has(it) { "found" } else { "absent" });
        Finding {
            name: name.into(),
            result: if has(sought) { Outcome::GotThrough } else { Outcome::Held },
            control_fired: has(planted),
            attempt: attempt.into(),
            evidence: format!("it was {first}; a token planted in the guest was {second}"),
        }
    })
}
