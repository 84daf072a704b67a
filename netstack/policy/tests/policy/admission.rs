//! What a new policy may not say, and what a stored one that says it still does.

use caisson_policy::{Grants, Level, Policy, PolicySpec, RuleSpec, check, check_addition, expand};

use crate::grants::registries;
use crate::{expect, judge, policy, spec};

fn admitted(spec: &PolicySpec) -> Result<PolicySpec, String> {
    let expansion = expand(spec, &Grants::builtin(), &registries());
    expansion.map(|it| it.policy).map_err(|error| error.to_string())
}

#[track_caller]
fn refused(toml: &str, words: &[&str]) {
    let error = admitted(&spec(toml)).err().unwrap_or_else(|| panic!("{toml} is admitted"));
    assert!(words.iter().all(|word| error.contains(word)), "{toml}: {error}");
}

/// Its expansion is admitted too, and `check` finds no error in it.
#[track_caller]
fn accepted(toml: &str) {
    let expanded = admitted(&spec(toml)).unwrap_or_else(|error| panic!("{toml}: {error}"));
    assert_eq!(admitted(&expanded).as_ref(), Ok(&expanded));
    assert!(check(&expanded).iter().all(|finding| finding.level == Level::Warning), "{toml}");
}

#[test]
fn a_url_in_deny_closes_each_port_unless_it_names_one() {
    let toml = "allow = [{ host = '*', ports = [80, 443, 8443] }]
                deny = ['https://a.test', 'HTTP://b.test/', 'https://c.test:443']";
    let stored = serde_json::to_string(&spec(toml)).unwrap();
    for policy in [policy(toml), policy(&stored)] {
        expect(
            &policy,
            &[
                ("GET http://a.test/", "host_not_allowed"),
                ("GET https://a.test:8443/", "host_not_allowed"),
                ("GET https://b.test/", "host_not_allowed"),
                ("GET https://c.test/", "port_not_allowed"),
                ("GET http://c.test/", "allow[0]"),
            ],
        );
    }
    expect(&policy("allow = ['https://a.test']"), &[("GET http://a.test/", "port_not_allowed")]);
}

#[test]
fn a_rule_that_matches_nothing_is_an_error() {
    for list in ["allow", "deny"] {
        for (field, advice) in [
            ("ports = []", "leave `ports` out"),
            ("methods = []", "leave `methods` out"),
            ("paths = []", "leave `paths` out"),
            ("path_pattern = ''", "starts with `/`"),
            ("path_pattern = '^admin'", "write '/admin'"),
        ] {
            let toml = format!("{list} = ['b.test', {{ host = 'a.test', {field} }}]");
            refused(&toml, &[&format!("{list}[1]: "), advice]);
            assert_eq!(check(&spec(&toml))[0].level, Level::Error);
        }
    }
    refused("allow = [{ host = 'a.test', push = [] }]", &["`push` is empty"]);
    accepted("allow = [{ host = 'a.test', headers = [], query = [] }]\ndeny = []");
    accepted(
        "deny = [{ host = 'a.test', path_pattern = 'a?/x' }, { host = 'a.test', path_pattern = 'a|/x' }]",
    );
}

#[test]
fn a_restriction_that_an_earlier_rule_undoes_is_an_error() {
    for restriction in [
        "taints = true",
        "taints = true, when_tainted = 'keep'",
        "budget = { requests = 1 }",
        "max_body = 0",
        "query = false",
        "query = ['a=b']",
        "headers = []",
        "header_patterns = { Range = 'x' }",
        "set_headers = { X-Tenant = 'a' }",
        "push = ['refs/heads/a']",
        "inject = [{ secret = 'k' }]",
    ] {
        let rule = format!("{{ host = 'page.good.test', {restriction} }}");
        let field = format!("allow[1]: its `{}`", restriction.split(' ').next().unwrap());
        let toml = format!("allow = ['*.good.test', {rule}]");
        refused(&toml, &[&field, "put this rule before allow[0]"]);
        assert_eq!(check(&spec(&toml))[0].level, Level::Error);
        // As a fork's `--allow` leaves it, and as it is when written twice.
        accepted(&format!("allow = [{rule}, '*.good.test', 'page.good.test']"));
        accepted(&format!("allow = [{rule}, {rule}]"));
        accepted(&format!("allow = [{rule}]\ndeny = ['page.good.test']"));
    }
}

#[test]
fn a_restriction_is_undone_by_several_rules_together_or_on_one_port() {
    for (earlier, own, is_undone) in [
        ("'a.test:443'", "", true),
        ("'a.test:8443'", "", false),
        ("{ host = '*', query = ['page'] }", "", true),
        ("{ host = '*', query = ['page=1'] }", "", false),
        ("{ host = '*', path_pattern = '.*' }", "", true),
        (
            "{ host = '*', methods = ['GET'] }, { host = '*', methods = ['PUT'] }",
            "methods = ['GET', 'PUT'],",
            true,
        ),
        ("{ host = '*', methods = ['GET'] }", "methods = ['GET', 'PUT'],", false),
        (
            "{ host = '*', paths = ['/a/**'] }, { host = '*', paths = ['/b'] }",
            "paths = ['/a/*', '/b'],",
            true,
        ),
        ("{ host = '*', paths = ['/a/**'] }", "", false),
        ("{ host = '*', max_body = 4 }", "", false),
        ("{ host = '*', max_body = 6 }", "", true),
        ("'*'", "websocket = true,", false),
        ("'*'", "when_tainted = 'keep',", false),
    ] {
        let toml = format!("allow = [{earlier}, {{ host = 'a.test', {own} max_body = 5 }}]");
        assert_eq!(admitted(&spec(&toml)).is_err(), is_undone, "{toml}");
    }
}

#[test]
fn a_grant_is_an_error_only_if_what_its_author_asked_of_it_is_undone() {
    let git = "tool = 'git', url = 'https://git.test/r'";
    let push =
        format!("{{ {git}, secret = 'k', push = ['refs/heads/a'], budget = {{ requests = 9 }} }}");
    accepted(&format!("allow = ['*']\ngrants = ['pip', 'uv', 'npm', 'cargo', 'apt', {{ {git} }}]"));
    accepted(&format!("grants = [{{ {git} }}, {push}]"));
    for tool in ["pip", "npm", "cargo", "apt"] {
        let own = "url = 'https://a.test/', packages = ['a'], secret = 'k', taints = true";
        let downloads = if tool == "apt" { "" } else { "downloads = ['https://a.test/']," };
        accepted(&format!(
            "grants = [{{ tool = '{tool}', {own}, {downloads} budget = {{ requests = 1 }} }}]"
        ));
    }
    for field in ["packages = ['a']", "secret = 'k'", "taints = true", "budget = { requests = 1 }"]
    {
        let start = format!("grants[0]: its `{}`", field.split(' ').next().unwrap());
        let toml = format!("allow = ['*']\ngrants = [{{ tool = 'pip', {field} }}]");
        refused(&toml, &[&start, "narrow allow[0]"]);
    }
    refused(
        &format!("allow = ['git.test']\ngrants = [{{ {git}, push = ['refs/heads/a'] }}]"),
        &["its `push`"],
    );
    refused("grants = ['pip', { tool = 'pip', budget = { requests = 1 } }]", &["before grants[0]"]);
}

#[test]
fn a_commands_grant_is_checked_for_its_place_after_the_sandboxs_rules() {
    let added = |base: &str, grant: &str| {
        let grants = spec(&format!("grants = ['{grant}']"));
        check_addition(&spec(base), &grants.grants, &admitted(&grants).unwrap())
    };
    assert!(added("allow = ['*']", "pip=a").unwrap_err().to_string().contains("its `packages`"));
    assert_eq!(added("allow = ['*']", "pip"), Ok(()));
    assert_eq!(added(STORED, "pip=a"), Ok(()));
}

#[test]
fn the_search_for_shadowed_rules_ends_at_its_limit() {
    let with = |count| {
        let rule = |n| {
            let mut rule: RuleSpec = "a.test".parse().unwrap();
            rule.path_pattern = Some(format!("/{n}(?x)#{}\n", "a".repeat(60_000)));
            (rule.ports, rule.taints) = (Some((1..=1024).collect()), true);
            rule
        };
        admitted(&PolicySpec::of_rules((0..count).map(rule).collect(), Vec::new())).err()
    };
    assert_eq!(with(4), None);
    assert!(with(16).unwrap().contains("more than 100000000 steps"));
}

#[test]
fn the_names_of_budgets_fit_in_one_message() {
    let rules = |count, account: &str| {
        let rule = |n| {
            let (path, account) = ("\\\"".repeat(2000), account.replace('N', &format!("{n}")));
            format!(
                r#"{{"host": "h{n}.test", "paths": ["/{path}"], "budget": {{{account}"requests": 1}}}}"#
            )
        };
        let rules: Vec<_> = (0..count).map(rule).collect();
        serde_json::from_str(&format!(r#"{{"allow": [{}]}}"#, rules.join(","))).unwrap()
    };
    let budgets = Policy::compile(&admitted(&rules(260, "")).unwrap()).unwrap().budgets();
    assert!((1_000_000..1_100_000).contains(&serde_json::to_vec(&budgets).unwrap().len()));
    assert!(admitted(&rules(261, "")).unwrap_err().contains("give each budget a short name"));
    assert!(admitted(&rules(261, r#""account": "N","#)).is_ok());
}

/// As version 0.1.0 wrote it into a sandbox's record.
const STORED: &str = r#"{"allow":["*.good.test",{"host":"page.good.test","max_body":0,"taints":true,"budget":{"requests":1}},{"host":"void.test","methods":[]}],"deny":[{"host":"evil.good.test","ports":[443]},{"host":"x.good.test","paths":[]},{"host":"y.good.test","ports":[]},{"host":"z.good.test","path_pattern":"admin"}]}"#;

#[test]
fn a_stored_policy_that_would_be_refused_still_binds_as_it_did() {
    let stored: PolicySpec = serde_json::from_str(STORED).unwrap();
    assert_eq!(serde_json::to_string(&stored).unwrap(), STORED);
    let policy = Policy::compile(&stored).unwrap();
    expect(
        &policy,
        &[
            ("GET https://page.good.test/", "allow[0]"),
            ("GET https://x.good.test/", "allow[0]"),
            ("GET https://void.test/", "method_not_allowed"),
            ("GET https://evil.good.test/", "port_not_allowed"),
        ],
    );
    assert!(policy.budgets().contains_key("page.good.test"));
    assert!(judge(&policy, "GET https://other.test/").is_err());
    assert!(admitted(&stored).is_err());
}
