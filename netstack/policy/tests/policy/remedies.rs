//! The remedies for denials that need an address of their own. The guest tests follow the others.

use caisson_policy::{Denial, Facts, Grants, Policy, PolicyChange, Target, remedy};

use crate::{judge, policy, spec, target};

/// The policy after the flags that the denial advises, read back as the command line reads them.
fn advised(toml: &str, to: &Target, denial: Denial) -> Option<Policy> {
    let facts = Facts {
        reason: Some(denial.reason.to_string()),
        detail: Some(denial.detail),
        rule: denial.rule,
        host: Some(to.host.to_string()),
        port: Some(to.port),
        ..Facts::default()
    };
    let mut typed = PolicyChange::default();
    for (flag, value) in remedy(&spec(toml), &Grants::builtin(), &facts)?.flags() {
        match flag {
            "--allow" => typed.allow.push(PolicyChange::parse_rule(&value).unwrap()),
            "--set" => typed.set.push(value),
            other => panic!("{other}"),
        }
    }
    Some(Policy::compile(&typed.applied_to(spec(toml)).unwrap()).unwrap())
}

#[test]
fn an_address_is_opened_on_its_one_port() {
    let to = target("203.0.113.9", 8443);
    let opened = advised("", &to, policy("").judge_connection(&to, false).unwrap_err()).unwrap();
    let passes = [to, target("203.0.113.9", 443), target("203.0.113.10", 8443)]
        .map(|it| opened.judge_connection(&it, false).is_ok());
    assert_eq!(passes, [true, false, false]);
}

#[test]
fn a_private_address_is_opened_for_an_exact_name_and_never_for_a_wildcard() {
    let (toml, to) = ("allow = ['a.test', '*.b.test']", target("a.test", 443));
    let denial = |to: &Target| policy(toml).judge_dial(to, true, false).unwrap_err();
    let opened = advised(toml, &to, denial(&to)).unwrap();
    let other = target("x.b.test", 443);
    assert_eq!([&to, &other].map(|it| opened.judge_dial(it, true, false).is_ok()), [true, false]);
    assert!(advised(toml, &other, denial(&other)).is_none());
}

#[test]
fn plain_http_under_a_secret_is_told_to_use_https_and_a_deny_stands() {
    let toml = "allow = [{ host = 'a.test', ports = [443], inject = [{ secret = 's' }] }]
                deny = ['c.test']";
    let denial = judge(&policy(toml), "GET http://a.test/").unwrap_err();
    assert!(denial.detail.ends_with("use https://"), "{}", denial.detail);
    assert!(advised(toml, &target("a.test", 80), denial).is_none());
    assert!(judge(&policy(toml), "GET https://a.test/").is_ok());
    let denial = judge(&policy(toml), "GET https://c.test/").unwrap_err();
    assert!(advised(toml, &target("c.test", 443), denial).is_none());
}
