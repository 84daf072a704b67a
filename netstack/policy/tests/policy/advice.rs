//! `check` and `explain`.

use caisson_policy::{Grants, Level, Verdict, check, expand, explain};

use crate::{policy, spec};

/// The findings on `toml` other than for data that can leave, as `RULE CODE`.
fn findings(toml: &str) -> Vec<String> {
    let all = check(&spec(toml)).into_iter().filter(|finding| finding.code != "data_out");
    all.map(|finding| format!("{} {}", finding.rule.unwrap_or_default(), finding.code)).collect()
}

#[test]
fn a_rule_is_shadowed_only_if_earlier_ones_match_all_that_it_does() {
    for (first, second, shadowed) in [
        ("'*.test'", "inject = [{ secret = 'k' }]", true),
        ("{ host = 'a.test', paths = ['/v1/**'] }", "paths = ['/v1/*/x', '/v1']", true),
        ("{ host = 'a.test', paths = ['/**'] }", "methods = ['GET']", true),
        ("{ host = 'a.test', paths = ['/v1/*'] }", "paths = ['/v1/**']", false),
        ("{ host = 'a.test', methods = ['GET'] }", "methods = ['GET', 'PUT']", false),
        ("'a.test:443'", "methods = ['GET']", false),
        ("'a.test'", "when_tainted = 'keep'", false),
        ("'a.test'", "websocket = true", false),
    ] {
        let toml = format!("allow = [{first}, {{ host = 'a.test', {second} }}]");
        assert_eq!(findings(&toml), ["allow[1] shadowed"][..usize::from(shadowed)], "{toml}");
    }
}

#[test]
fn a_rule_that_can_never_match_is_reported() {
    for rule in [
        "{ host = 'a.test', methods = [] }",
        "{ host = 'a.test', methods = ['CONNECT'] }",
        "{ host = 'a.test', ports = [80], inject = [{ secret = 'k' }] }",
        "'localhost:3000'",
        "'10.0.0.0/8'",
        "{ host = '169.254.0.0/16', private = true }",
        "'198.18.0.5'",
        "'x.denied.test'",
    ] {
        let toml = format!("allow = ['fine.test', {rule}]\ndeny = ['*.denied.test']");
        assert_eq!(findings(&toml), ["allow[1] never_matches"], "{rule}");
    }
    assert_eq!(
        findings("allow = ['*.a.test']\ndeny = ['a.test', 'x.a.test']"),
        ["deny[0] never_matches"]
    );
}

#[test]
fn each_way_out_is_named_and_a_package_grant_has_none() {
    let said = |toml: &str| check(&spec(toml)).iter().map(ToString::to_string).collect::<String>();
    assert_eq!(
        said("allow = [{ host = 'a.test', max_body = 0, headers = [], when_tainted = 'keep' }]"),
        "warning: allow[0]: it lets data out to a.test, even when tainted, in queries (set `query`)"
    );
    assert!(said("allow = ['*.a.test']").contains("bodies (set `max_body`), queries"));
    assert!(said("allow = [{ host = 'a.test', mode = 'tls' }]").contains("domain fronting"));
    let expanded = |grant| {
        let spec = spec(&format!("grants = ['{grant}']"));
        check(&expand(&spec, &Grants::builtin(), &crate::grants::registries()).unwrap().policy)
    };
    for grant in ["pip", "npm", "cargo", "apt"] {
        assert_eq!(expanded(grant), []);
    }
    assert!(expanded("git=https://a.test/r")[0].message.contains("bodies of up to 33554432 bytes"));
    let invalid = check(&spec("allow = ['a.test', { host = 'a.test', mode = 'tls' }]"));
    assert_eq!(invalid[0].level, Level::Error);
}

#[test]
fn explain_gives_the_gateways_verdict_and_its_rule() {
    let policy = policy(
        "allow = [{ host = 'a.test', methods = ['GET'], paths = ['/v1/**'], query = false, inject = [{ secret = 'k' }] },
                  { host = 'db.test', ports = [5432], mode = 'tcp' }, '10.0.0.1']",
    );
    for (url, method, tainted, expected) in [
        ("HTTPS://A.test/v1/x", "get", false, "allow[0]"),
        ("a.test/v1/x", "GET", true, "tainted"),
        ("https://a.test/v1/x", "PUT", false, "method_not_allowed"),
        ("https://a.test/v1/../x", "GET", false, "path_not_allowed"),
        ("wss://a.test/v1/x", "GET", false, "upgrade_not_allowed"),
        ("http://a.test/v1/x", "GET", false, "port_not_allowed"),
        ("ssh://a.test:443", "GET", false, "protocol_not_allowed"),
        ("https://b.test", "GET", false, "host_not_allowed"),
        ("postgres://db.test:5432/app", "GET", false, "allow[1]"),
        ("http://10.0.0.1/", "GET", false, "private_address"),
    ] {
        let said = explain(&policy, url, method, tainted).unwrap();
        assert_eq!(said.verdict == Verdict::Allow, said.reason.is_none());
        assert_eq!(said.reason.map(|it| it.to_string()).or(said.rule).unwrap(), expected, "{url}");
    }
    assert_eq!(
        explain(&policy, "a.test/v1/x?q", "GET", false).unwrap().detail,
        "allow[0] allows the request; it is sent as /v1/x; the secret `k` is added"
    );
    assert!(explain(&policy, "https://a b/", "GET", false).is_err());
}
