//! The rules on bodies, from a policy's text to the verdict.

#![allow(clippy::unwrap_used, clippy::panic)]

mod advice;
mod filter;
mod grants;
mod graphql;
mod inspector;
mod json;
mod mcp;
mod push;

use caisson_policy::{
    Denial, Grants, Inspected, Inspection, Policy, PolicySpec, Registries, RequestHead, Target,
    expand,
};

const JSON: &str = "Content-Type: application/json";

fn spec(toml: &str) -> PolicySpec {
    PolicySpec::parse(toml.as_bytes(), "policy.toml").unwrap_or_else(|error| panic!("{error}"))
}

fn policy(toml: &str) -> Policy {
    let expanded = expand(&spec(toml), &Grants::builtin(), &Registries::new());
    Policy::compile(&expanded.unwrap_or_else(|error| panic!("{error}")).policy).unwrap()
}

/// The policy whose one rule is for `a.test`, and has these `fields`.
fn rule(fields: &str) -> Policy {
    policy(&format!("[[allow]]\nhost = 'a.test'\n{fields}"))
}

/// Why `toml` is refused as a new policy.
fn fault(toml: &str) -> String {
    let spec = PolicySpec::parse(toml.as_bytes(), "policy.toml");
    spec.and_then(|it| expand(&it, &Grants::builtin(), &Registries::new())).unwrap_err().to_string()
}

/// What a gateway would ask about `head`: `METHOD URL`, and then a header on each line.
fn question(policy: &Policy, head: &str, length: usize) -> Result<Inspection, Denial> {
    let mut lines = head.lines();
    let (method, url) = lines.next().unwrap().split_once(' ').unwrap();
    let request = http::Request::builder().method(method).uri(url);
    let headers = lines.map(|line| line.split_once(": ").unwrap());
    let request = headers.fold(request, |request, (name, value)| request.header(name, value));
    let (mut parts, ()) = request.body(()).unwrap().into_parts();
    let target = Target { host: parts.uri.host().unwrap().parse().unwrap(), port: 443 };
    let (method, uri, headers) = (&parts.method, &parts.uri, &parts.headers);
    let websocket = headers.contains_key("upgrade");
    let request = RequestHead { target: &target, secure: true, method, uri, headers, websocket };
    let permit = policy.judge(&request, false)?;
    permit.rewrite(&mut parts);
    Ok(Inspection::new(permit.content_rules().collect(), &parts, length))
}

fn send(policy: &Policy, head: &str, body: impl AsRef<[u8]>) -> Inspected {
    match question(policy, head, body.as_ref().len()) {
        Ok(question) => caisson_content::judge(&question, body.as_ref()),
        Err(denial) => Inspected { denial: Some(denial), subject: None, filters: false },
    }
}

fn post(policy: &Policy, body: impl AsRef<[u8]>) -> Inspected {
    send(policy, &format!("POST https://a.test/\n{JSON}"), body)
}

/// `words` is empty for a request that must pass, and else part of its denial.
#[track_caller]
fn assert_verdict(verdict: &Inspected, words: &str, what: &str) {
    match &verdict.denial {
        None => assert!(words.is_empty(), "{what:.300} passed"),
        Some(denial) => {
            let said = denial.to_string();
            assert!(!words.is_empty() && said.contains(words), "{what:.300}: {said}");
            assert!(said.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{said}");
        }
    }
}

#[track_caller]
fn expect(policy: &Policy, cases: &[(&str, &str)]) {
    for (body, words) in cases {
        assert_verdict(&post(policy, body), words, body);
    }
}
