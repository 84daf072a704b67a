//! Rules with `ask`.

use caisson_policy::{
    GrantSpec, Grants, Policy, PolicySpec, Registries, RuleSpec, check_addition, expand, explain,
};

use crate::{fault, judge, policy, spec, target};

/// The rule that asks about `request` with its seconds, `-` if none does, or why it is denied.
fn asker(policy: &Policy, request: &str) -> String {
    match judge(policy, request) {
        Ok(permit) => {
            permit.asks().map_or("-".into(), |(rule, seconds)| format!("{rule} {seconds}"))
        }
        Err(denial) => denial.reason.to_string(),
    }
}

fn expanded(toml: &str) -> Result<PolicySpec, String> {
    let expansion = expand(&spec(toml), &Grants::builtin(), &Registries::new());
    expansion.map(|it| it.policy).map_err(|error| error.to_string())
}

#[test]
fn a_request_is_asked_about_unless_an_earlier_rule_or_deny_or_taint_decides() {
    let policy = policy("allow = ['a.test', { host = '*', ask = true }]\ndeny = ['bad.test']");
    for (request, wanted) in [
        ("GET https://a.test/", "-"),
        ("GET https://b.test/", "allow[1] 60"),
        ("GET http://b.test:8080/", "allow[1] 60"),
        ("GET https://bad.test/", "host_not_allowed"),
        ("GET http://192.0.2.1/", "direct_address"),
    ] {
        assert_eq!(asker(&policy, request), wanted, "{request}");
    }
    assert!(policy.judge_question(&target("b.test", 443), false).is_ok());
    assert!(policy.judge_question(&target("b.test", 443), true).is_err());
    assert!(policy.judge_question(&target("bad.test", 443), false).is_err());
    let explained = explain(&policy, "b.test", "GET", false).unwrap().detail;
    assert!(explained.ends_with("allow[1] first waits up to 60 s for an approval"), "{explained}");
}

#[test]
fn no_spelling_of_a_path_or_a_method_sheds_the_question() {
    let policy = policy(
        "allow = [{ host = 'a.test', methods = ['DELETE'], paths = ['/admin/**'], ask = true, \
         ask_seconds = 5 }, 'a.test']",
    );
    for request in [
        "DELETE https://a.test/admin/x",
        "DELETE https://a.test/ADMIN/x",
        "DELETE https://a.test/admin%2fx",
        "POST https://a.test/admin/x?_method=delete",
        "POST https://a.test/admin/x\nX-HTTP-Method-Override: DELETE",
    ] {
        assert_eq!(asker(&policy, request), "allow[0] 5", "{request}");
    }
    assert_eq!(asker(&policy, "GET https://a.test/admin/x"), "-");
}

#[test]
fn a_dial_needs_an_approval_if_only_rules_that_ask_lead_to_it() {
    let policy = policy(
        "allow = ['a.test', { host = '*', ask = true, private = true, when_tainted = 'keep' }]",
    );
    let needs =
        |host, private, tainted| policy.dial_needs_approval(&target(host, 443), private, tainted);
    assert!(!needs("a.test", false, false));
    assert!(needs("a.test", true, false) && needs("a.test", false, true));
    assert!(needs("b.test", false, false));
}

#[test]
fn a_last_rule_that_asks_about_everything_comes_after_grants_and_added_rules() {
    let grant = "grants = [{ tool = 'pip', url = 'https://i.test/simple', packages = ['demo'] }]";
    let mut rules = expanded(&format!("allow = [{{ host = '*', ask = true }}]\n{grant}")).unwrap();
    rules.add_rules(["later.test".parse().unwrap()]);
    let policy = Policy::compile(&rules).unwrap();
    assert_eq!(asker(&policy, "GET https://i.test/simple/demo/"), "-");
    assert_eq!(asker(&policy, "GET https://later.test/"), "-");
    assert_eq!(asker(&policy, "GET https://i.test/simple/other/"), "allow[0] 60");

    let base = PolicySpec::of_rules(vec![RuleSpec::asking()], Vec::new());
    let grants: Vec<GrantSpec> = spec(grant).grants;
    check_addition(&base, &grants, &expanded(grant).unwrap()).unwrap();
}

#[test]
fn an_ask_that_would_not_ask_is_an_error() {
    let shadowed = expanded("allow = ['*.test', { host = 'a.test', ask = true }]").unwrap_err();
    assert!(shadowed.contains("its `ask` would have no effect"), "{shadowed}");
    for (toml, words) in [
        ("deny = [{ host = 'a.test', ask = true }]", "`ask` has no meaning in `deny`"),
        ("allow = [{ host = 'a.test', ask_seconds = 5 }]", "needs ask = true"),
        ("allow = [{ host = 'a.test', ask = true, ask_seconds = 0 }]", "1 to 3600, not 0"),
        ("allow = [{ host = 'a.test', ask = true, ask_seconds = 3601 }]", "1 to 3600"),
        ("allow = [{ host = 'a.test', ask = true, tokens_for = 'b.test' }]", "registry's rule"),
    ] {
        assert!(fault(toml).contains(words), "{}", fault(toml));
    }
}
