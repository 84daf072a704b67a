//! The policy, through its public interface.

#![allow(clippy::unwrap_used, clippy::panic)]

mod admission;
mod advice;
mod asking;
mod evasion;
mod files;
mod grants;
mod learning;
mod names;
mod oci;
mod packages;
mod paths;
mod remedies;
mod rules;
mod sigv4;

use caisson_policy::{Denial, Permit, Policy, PolicySpec, RequestHead, Target};
use http::request::Parts;
use proptest::test_runner::{Config, RngSeed};

fn spec(toml: &str) -> PolicySpec {
    PolicySpec::parse(toml.as_bytes(), "policy.toml").unwrap_or_else(|error| panic!("{error}"))
}

fn policy(toml: &str) -> Policy {
    Policy::compile(&spec(toml)).unwrap_or_else(|error| panic!("{error}"))
}

/// Why `toml` is refused, when it is read or when it is compiled.
fn fault(toml: &str) -> String {
    let spec = PolicySpec::parse(toml.as_bytes(), "policy.toml");
    spec.and_then(|spec| Policy::compile(&spec)).unwrap_err().to_string()
}

fn target(host: &str, port: u16) -> Target {
    Target { host: host.parse().unwrap(), port }
}

/// A request, written as `METHOD URL` and then a header on each line.
struct Request {
    target: Target,
    parts: Parts,
}

impl Request {
    fn new(text: &str) -> Self {
        let mut lines = text.lines();
        let (method, url) = lines.next().unwrap().split_once(' ').unwrap();
        let mut request = http::Request::builder().method(method).uri(url);
        for (name, value) in lines.map(|line| line.trim().split_once(": ").unwrap()) {
            request = request.header(name, value);
        }
        let (parts, ()) = request.body(()).unwrap().into_parts();
        let port = parts.uri.port_u16().unwrap_or(if url.starts_with("https") { 443 } else { 80 });
        Self { target: target(parts.uri.host().unwrap(), port), parts }
    }

    fn head(&self) -> RequestHead<'_> {
        RequestHead {
            target: &self.target,
            secure: self.parts.uri.scheme_str() == Some("https"),
            method: &self.parts.method,
            uri: &self.parts.uri,
            headers: &self.parts.headers,
            websocket: self.parts.headers.contains_key("upgrade"),
        }
    }
}

fn judge(policy: &Policy, request: &str) -> Result<Permit, Denial> {
    policy.judge(&Request::new(request).head(), false)
}

/// The rule that allows `request`, or the reason why none does.
fn verdict(policy: &Policy, request: &str) -> String {
    word(judge(policy, request))
}

fn word(verdict: Result<Permit, Denial>) -> String {
    verdict.map_or_else(|denial| denial.reason.to_string(), |permit| permit.rule().to_owned())
}

#[track_caller]
fn expect(policy: &Policy, cases: &[(&str, &str)]) {
    for (request, expected) in cases {
        assert_eq!(verdict(policy, request), *expected, "{request}");
    }
}

/// What the upstream would get of `request`: its target, and its headers in order of name.
fn sent(policy: &Policy, request: &str) -> Vec<String> {
    let mut parts = Request::new(request).parts;
    judge(policy, request).unwrap().rewrite(&mut parts);
    let line =
        |(name, value): (_, &http::HeaderValue)| format!("{name}: {}", value.to_str().unwrap());
    let mut lines: Vec<_> = parts.headers.iter().map(line).collect();
    lines.sort();
    lines.insert(0, parts.uri.path_and_query().unwrap().to_string());
    lines
}

/// The same cases on every run. `PROPTEST_CASES` asks for more.
fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(0xca15), failure_persistence: None, ..Config::default() }
}
