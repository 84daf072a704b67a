//! Other spellings of a request, and the guest's own credentials.

use crate::{expect, judge, policy, sent, target};

#[test]
fn a_denied_pattern_is_denied_in_every_spelling() {
    for (pattern, denied, allowed) in [
        ("/admin", "/admin /ADMIN /admin/ /Admin./ //admin%20 /admin;x /adm%C4%B1n", "/ /admins"),
        ("/Admin/", "/admin /ADMIN/ /admin//", "/admin/x"),
        ("/admin/.+", "/admin/x%0A /ADMIN./x", "/admin"),
        ("/[^a-z]+", "/ABC /ABC/", "/abc"),
        ("/Élysée", "/%C3%A9lys%C3%89e", "/elysee"),
    ] {
        let policy = policy(&format!(
            "allow = ['a.test']\ndeny = [{{ host = '*', path_pattern = '{pattern}' }}]"
        ));
        for (paths, expected) in [(denied, "path_not_allowed"), (allowed, "allow[0]")] {
            for path in paths.split(' ') {
                expect(&policy, &[(&format!("GET https://a.test{path}"), expected)]);
            }
        }
    }
    let allowing = policy("allow = [{ host = 'a.test', path_pattern = '/docs' }]");
    expect(&allowing, &[("GET https://a.test/DOCS", "path_not_allowed")]);
}

#[test]
fn a_denied_glob_ignores_the_case_of_every_letter() {
    let policy = policy("allow = ['a.test']\ndeny = [{ host = 'a.test', paths = ['/café/*'] }]");
    expect(&policy, &[("GET https://a.test/CAF%C3%89/x", "path_not_allowed")]);
    expect(&policy, &[("GET https://a.test/cafe/x", "allow[0]")]);
}

#[test]
fn another_spelling_does_not_shed_an_earlier_rules_limits() {
    let policy = policy(
        "allow = [{ host = 'a.test', path_pattern = '/tight', methods = ['POST'], max_body = 1, query = false, headers = [], taints = true },
                  { host = 'a.test', paths = ['/r/git-receive-pack'], push = ['refs/heads/a'] }, 'a.test']",
    );
    for (start, bound) in [
        ("POST https://a.test/TIGHT", true),
        ("POST https://a.test/tight/", true),
        ("post https://a.test/tight", true),
        ("POST https://a.test/wide", false),
        ("PUT https://a.test/tight", false),
    ] {
        let permit = judge(&policy, start).unwrap();
        assert_eq!(permit.taints(), bound, "{start}");
        assert_eq!(permit.check_length(2).is_err(), bound, "{start}");
        assert_eq!(judge(&policy, &format!("{start}\nContent-Length: 2")).is_err(), bound);
        let sent = sent(&policy, &format!("{start}?data\nX-Data: 1")).concat();
        assert_eq!(sent.matches("data").count(), if bound { 0 } else { 2 }, "{start}");
    }
    let push = judge(&policy, "POST https://a.test/r/git-receive-pack/").unwrap();
    assert!(push.reads_push() && push.content_rules().count() == 1);
}

#[test]
fn an_override_is_judged_in_each_spelling() {
    let policy = policy(
        "allow = [{ host = 'a.test', set_headers = { X-Tenant = 'a' }, header_patterns = { X-Page = '1' } }]
         deny = [{ host = 'a.test', methods = ['DELETE'] }, { host = 'a.test', paths = ['/admin'] }]",
    );
    expect(
        &policy,
        &[
            ("POST https://a.test/\nX_HTTP_Method_Override: DELETE", "method_not_allowed"),
            ("POST https://a.test/?a&%5Fmethod=delete", "method_not_allowed"),
            ("POST https://a.test/?_method=PUT&method=delete", "allow[0]"),
            ("GET https://a.test/\nX_Original_URL: /admin", "path_not_allowed"),
        ],
    );
    let request = "GET https://a.test/\nX_Tenant: b\nX_Page: 2\nX_Other: 3";
    assert_eq!(sent(&policy, request), ["/", "x-tenant: a", "x_other: 3"]);
}

#[test]
fn a_name_does_not_evade_a_deny_of_some_requests_to_its_address() {
    let policy = policy("deny = [{ host = '10.0.0.0/8', paths = ['/admin'] }, '192.0.2.0/24']");
    let judge = |host, to: &str| policy.judge_resolved(&target(host, 443), to.parse().unwrap());
    assert!(judge("a.test", "10.9.0.5:443").is_err());
    assert!(judge("10.9.0.5", "10.9.0.5:443").is_ok() && judge("a.test", "11.0.0.1:443").is_ok());
    assert!(!judge("a.test", "192.0.2.7:443").unwrap_err().detail.contains("192.0.2"));
}

const INJECTING: &str = "allow = [
    { host = 'a.test', inject = [{ secret = 'k', header = 'X-Team', env = 'KEY', placeholder = 'sk 0' }] },
    { host = 'listing.test', inject = [{ secret = 'k' }], query = ['key'], headers = ['X-Vault-Token', 'Cookie'] },
    { host = 'shaping.test', inject = [{ secret = 'k' }], header_patterns = { X-Vault-Token = '.*' } },
    'plain.test']";

#[test]
fn no_header_brings_the_guests_own_credential_beside_an_injected_one() {
    let policy = policy(INJECTING);
    let arrives =
        |host, name| sent(&policy, &format!("GET https://{host}/\n{name}: own")).len() == 2;
    for name in "X_Api_Key X-Vault-Token X.Api.Key X_Team X-Amz-Security-Token DD-API-KEY X-Auth-Key
                 Ocp-Apim-Subscription-Key X-PagerDuty-Token X-Client-Secret X-Registry-Auth Cookie2"
        .split_whitespace()
    {
        assert!(!arrives("a.test", name) && arrives("plain.test", name), "{name}");
    }
    for name in "Accept Idempotency-Key Sec-WebSocket-Key X-Ms-Continuation-Token X-Next-Page-Token
                 Mcp-Session-Id Anthropic-Version X-Author"
        .split_whitespace()
    {
        assert!(arrives("a.test", name), "{name}");
    }
    assert!(arrives("listing.test", "X-Vault-Token") && arrives("shaping.test", "X-Vault-Token"));
    assert!(!arrives("listing.test", "Cookie") && !arrives("shaping.test", "X_Vault_Token"));
}

#[test]
fn a_parameter_that_may_be_a_credential_is_denied_by_name_unless_it_is_a_placeholder() {
    let policy = policy(INJECTING);
    for query in "key=own access_token=own a=1&API-KEY=own %6Bey=own %256bey=own a=1;token=own
                  key[]=own private_token=own client_secret=own page_access_token=own x_team=own
                  key=sk%200&key=own key=sk%200;key=own X-Amz-Credential=own"
        .split_whitespace()
    {
        let denial = judge(&policy, &format!("GET https://a.test/?{query}")).unwrap_err();
        assert_eq!(denial.reason.as_str(), "query_not_allowed", "{query}");
        assert!(!denial.detail.contains("own"), "{}", denial.detail);
        expect(&policy, &[(&format!("GET https://plain.test/?{query}"), "allow[3]")]);
    }
    let detail = judge(&policy, "GET https://a.test/?key=1").unwrap_err().detail;
    assert!(detail.contains(r#"query = ["key"]"#), "{detail}");
    let ordinary = "/?pageToken=1&page_token=2&NextToken=3&continuation-token=4&$skiptoken=5\
                    &max_tokens=6&projectKey=7&q=key&q=key&note=sk%200";
    for (url, expected) in [
        (&*format!("a.test{ordinary}"), ordinary),
        ("a.test/?a=1&key=sk%200&b=2", "/?a=1&b=2"),
        ("a.test/x?access_token=caisson-placeholder-not-a-secret", "/x"),
        ("listing.test/?key=own&token=own", "/?key=own"),
    ] {
        assert_eq!(sent(&policy, &format!("GET https://{url}")), [expected]);
    }
}
