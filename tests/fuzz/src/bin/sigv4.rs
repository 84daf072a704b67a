//! A request that a gateway wants signed: its target, its body, and then its headers. What is allowed
//! can be signed, and names no other bucket as a copy's source.

#![no_main]

use std::sync::LazyLock;

use caisson_fuzz::steps;
use caisson_model::Time;
use caisson_policy::{CredentialRequest, Policy, PolicySpec, Target, Unsigned};
use caisson_tokens::sigv4::{Key, Payload, Signable, sign};

const HOSTS: [&str; 4] = ["store.test", "mine.s3.aws.test", "mine.spaces.test", "sts.test"];

static POLICY: LazyLock<Policy> = LazyLock::new(|| {
    let rules = HOSTS.map(|host| {
        let paths = if host == "store.test" { "paths = ['/mine/**']," } else { "" };
        let service = if host == "sts.test" { "sts" } else { "s3" };
        let sigv4 = format!("{{ service = '{service}', region = 'r' }}");
        format!("{{ host = '{host}', {paths} inject = [{{ secret = 'k', sigv4 = {sigv4} }}] }}")
    });
    let text = format!("allow = [{}]", rules.join(","));
    Policy::compile(&PolicySpec::parse(text.as_bytes(), "policy.toml").unwrap()).unwrap()
});

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let mut steps = steps(input);
    let mut first = steps.next().unwrap();
    let target = Target { host: first.choose(&HOSTS).parse().unwrap(), port: 443 };
    let method = first.choose(&["GET", "PUT", "POST"]).into();
    let (uri, body) = (text(first.0), steps.next().map(|step| text(step.0)));
    let header =
        |line: String| line.split_once(':').map(|(name, value)| (name.into(), value.into()));
    let headers = steps.filter_map(|step| header(text(step.0))).collect();
    let request = Unsigned { method, uri, names_port: false, headers, digest: None, body };
    let asked = CredentialRequest { secret: "k".into(), target, unsigned: Some(request) };
    let permit = match POLICY.judge_signature(&asked, false) {
        Ok(permit) => permit,
        Err(denial) => return assert!(denial.detail.bytes().all(|it| (b' '..=b'~').contains(&it))),
    };

    let request = permit.request;
    for (_, source) in request.headers.iter().filter(|(name, _)| name == "x-amz-copy-source") {
        let source = source.to_ascii_lowercase().replace("%2f", "/").replace("%2e", ".");
        let source = source.strip_prefix('/').unwrap_or(&source);
        assert!(source.starts_with("mine/") || source.starts_with("sts/"), "{source}");
        assert!(!source.contains("/../"), "{source}");
    }
    let body = request.body.as_deref().unwrap_or_default();
    assert!(permit.scope.service != "sts" || !body.split('&').any(|it| it == "Action=AssumeRole"));
    let signable = Signable {
        service: &permit.scope.service,
        region: &permit.scope.region,
        method: &request.method,
        authority: &permit.authority,
        path_and_query: &request.uri,
        headers: permit.headers.clone(),
        payload: permit.digest.as_deref().map_or(Payload::Whole(body.as_bytes()), Payload::Digest),
    };
    let key = Key { id: "id", secret: "key", session_token: Some("token") };
    sign(&signable, &key, Time::from_unix_ms(1 << 40)).unwrap();
});
