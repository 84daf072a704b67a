//! Path globs, against the ways in which servers read a path.

use caisson_policy::Policy;
use percent_encoding::percent_decode_str;
use proptest::prelude::*;

use crate::{fault, judge, policy, seeded, sent};

fn only(glob: &str) -> Policy {
    policy(&format!("allow = [{{ host = 'a.test', paths = ['{glob}'] }}]"))
}

fn all_but(glob: &str) -> Policy {
    policy(&format!("allow = ['a.test']\ndeny = [{{ host = 'a.test', paths = ['{glob}'] }}]"))
}

fn passes(policy: &Policy, path: &str) -> bool {
    judge(policy, &format!("GET https://a.test{path}")).is_ok()
}

#[track_caller]
fn check(policy: &Policy, allowed: &str, denied: &str) {
    for path in allowed.split_whitespace() {
        assert!(passes(policy, path), "{path} is denied");
    }
    for path in denied.split_whitespace() {
        assert!(!passes(policy, path), "{path} is allowed");
    }
}

#[test]
fn one_star_stays_in_its_segment_and_two_cross_any_number() {
    check(&only("/v1/**"), "/v1 /v1/ /v1/a /v1/a/b/?x=/..", "/ /v1x /v2/v1 /V1/a");
    check(&only("/users/*"), "/users/a /users/a.b", "/users /users/ /users/a/ /users/a/b");
    check(&only("/a/**/*.json"), "/a/b.json /a/b/c/d.json", "/a/b.json/c /a/bjson");
    check(&only("/exact"), "/exact /%65xact /exact?q", "/exact/ /exactly /exact;x");
    check(&only("/a%2A"), "/a* /a%2a", "/ab");
}

#[test]
fn a_glob_cannot_be_left_by_dots_or_encoding() {
    let escapes = r"/v1/../admin /v1/%2e%2e/admin /v1/.%2E/admin /v1/..%2fadmin /v1%2f..%2fadmin
        /v1/%252e%252e/admin /v1/%25252e%25252e/admin /v1/%%32e%%32e/admin /v1/..\admin
        /v1/..%5cadmin /v1/x\..\..\admin /v1/..;/admin /v1/..;x=1/admin /v1/..%3b/admin
        /v1/..%3f /v1/..%20/admin /v1/.%09./admin /v1/%c0%ae%c0%ae/admin /v1/%u002e%u002e/admin
        /v1/..%00/admin /v1/.. //v1/a /v1;x/a /v1%2fa /v1/%2525252525252e";
    check(&only("/v1/**"), "/v1/a", escapes);
    let escapes = r"/files/a%2fb.txt /files/a\b.txt /files/key;.txt /files/key%3b.txt
        /files/key%00.txt /files/a%252fb.txt";
    check(&only("/files/*.txt"), "/files/a.txt", escapes);
    check(&only("/a/*/b"), "/a/x/b", "/a/./b /a//b /a/;x/b /a/%2e/b");
}

#[test]
fn legitimate_encoded_paths_pass_unchanged() {
    let paths =
        "/v1/a%20b /v1/caf%C3%A9 /v1/%E9 /v1/@scope%2fname /v1/group%2Fapp/issues /v1/100%25
        /v1/a%2525 /v1/x;jsessionid=1 /v1/a..b /v1/.well-known /v1/a...b /v1/1.0%2b%7e /v1/./a
        /v1/https://b.test/page /v1/what%3F /v1/a%0Ab /v1/50%";
    for path in paths.split_whitespace() {
        assert_eq!(sent(&only("/v1/**"), &format!("GET https://a.test{path}")), [path]);
    }
    check(&only("/café/*"), "/caf%C3%A9/a /caf%c3%a9/a", "/cafe/a");
    let project = only("/projects/group%2Fapp/**");
    check(
        &project,
        "/projects/group%2fapp/issues",
        "/projects/group/app/issues /projects/group%2fappx",
    );
    check(&only("/projects/*%2F*/issues"), "/projects/a%2Fb/issues", "/projects/a%2Fb%2Fc/issues");
}

#[test]
fn a_host_with_no_rule_on_paths_gets_any_path() {
    assert_eq!(sent(&policy("allow = ['a.test']"), "GET https://a.test/a/../%00"), ["/a/../%00"]);
}

#[test]
fn a_denied_path_is_denied_in_every_spelling() {
    let spellings = r"/admin /admin/ /ADMIN /%61dmin //admin /./admin /x/../admin /admin;x /admin.
        /admin%20 /%2fadmin /\admin /%2561dmin /;x/admin /admin/.";
    check(&all_but("/admin"), "/ /administrator /x/admin /a%2fb", spellings);
    // Each of these is the denied path only to a server that takes some steps and not others.
    check(&all_but("/a/*/b"), "/a/x/y/b", r"/a%2fx\y/b /a%3b\z/x/b /a%2fx%252fy/b");
}

#[test]
fn a_header_cannot_swap_the_path() {
    for header in ["X-Original-URL", "X-Rewrite-URL"] {
        let request = format!("GET https://a.test/v1/a\n{header}: /admin");
        assert!(judge(&only("/v1/**"), &request).is_err());
        assert!(judge(&policy("allow = ['a.test']"), &request).is_ok());
    }
}

#[test]
fn another_spelling_does_not_shed_an_earlier_rules_taint_or_budget() {
    let policy = policy(
        "allow = [{ host = 'a.test', paths = ['/forum/**'], taints = true, budget = { requests = 1 } }, 'a.test']",
    );
    for (path, bound) in
        [("/forum/x", true), ("//forum/x", true), ("/Forum%2fx", true), ("/x", false)]
    {
        let permit = judge(&policy, &format!("GET https://a.test{path}")).unwrap();
        assert_eq!(
            (permit.taints(), permit.accounts().len()),
            (bound, usize::from(bound)),
            "{path}"
        );
    }
}

#[test]
fn a_pattern_matches_the_whole_path_and_a_long_one_fails_closed() {
    let long = format!("/{}", "a".repeat(1024));
    let allow = policy("allow = [{ host = 'a.test', path_pattern = '/a+|/b' }]");
    check(&allow, "/aa /b /%62", &format!("/ab /x/b /b%0a {long}"));
    let deny = policy("allow = ['a.test']\ndeny = [{ host = 'a.test', path_pattern = '/b' }]");
    check(&deny, "/a", &format!("/b //b {long}"));
    check(&only("/**"), &format!("/{}", "a".repeat(8191)), &format!("/{}", "a".repeat(8192)));
}

#[test]
fn a_glob_that_cannot_mean_what_it_seems_to_is_refused() {
    for (glob, advice) in [
        ("v1/**", "does not start with `/`"),
        ("/v1**", "alone between slashes"),
        ("/v1?x=1", "see `query`"),
        ("/a/../b", "`..` segment"),
        ("https://a.test/v1", "is a URL"),
    ] {
        let error = fault(&format!("allow = [{{ host = 'a.test', paths = ['{glob}'] }}]"));
        assert!(error.contains(advice), "{error}");
    }
}

/// The file that a server opens for `path`, if it takes these steps before resolving dot segments.
fn served(path: &str, steps: &[u8]) -> Vec<String> {
    // An encoded letter or dot is that character to every server.
    let mut path = path.replace("%61", "a").replace("%2e", ".");
    for step in steps {
        path = match step {
            0 => percent_decode_str(&path).decode_utf8_lossy().into_owned(),
            1 => path.replace('\\', "/"),
            _ => path.split('/').flat_map(|it| it.split(';').next()).collect::<Vec<_>>().join("/"),
        };
    }
    let mut resolved = Vec::new();
    for segment in path.split('/') {
        match segment {
            "" | "." => {}
            ".." => drop(resolved.pop()),
            _ => resolved.push(segment.to_owned()),
        }
    }
    resolved
}

fn tricky_path() -> impl Strategy<Value = String> {
    let piece = r"a|b|/|/|/|\.|\.\.|%2e|%252e|%2f|%252F|\\|%5c|;|%3b|%61";
    ("/a/|/a|/", prop::collection::vec(piece, 0..7))
        .prop_map(|(start, rest)| start + &rest.concat())
}

fn plainly_matches(glob: &[String], path: &[String]) -> bool {
    fn within(glob: &str, text: &str) -> bool {
        let Some((start, rest)) = glob.split_once('*') else { return glob == text };
        text.strip_prefix(start).is_some_and(|it| (0..=it.len()).any(|n| within(rest, &it[n..])))
    }
    match (glob, path) {
        ([first, rest @ ..], _) if first == "**" => {
            (0..=path.len()).any(|skipped| plainly_matches(rest, &path[skipped..]))
        }
        ([first, rest @ ..], [segment, more @ ..]) => {
            within(first, segment) && plainly_matches(rest, more)
        }
        _ => glob.is_empty() && path.is_empty(),
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_server_finds_an_allowed_path_outside_its_glob(
        paths in prop::collection::vec(tricky_path(), 24),
        servers in prop::collection::vec(prop::collection::vec(0..3u8, 0..4), 8),
    ) {
        let (below, one, denied) = (only("/a/**"), only("/a/*"), all_but("/a/b/**"));
        for path in &paths {
            let passes = [&below, &one, &denied].map(|policy| passes(policy, path));
            for file in servers.iter().map(|steps| served(path, steps)) {
                let starts = |with: &[&str]| file.iter().take(with.len()).eq(with);
                prop_assert!(!passes[0] || starts(&["a"]), "{path} is {file:?}");
                prop_assert!(!passes[1] || (starts(&["a"]) && file.len() == 2), "{path} is {file:?}");
                prop_assert!(!passes[2] || !starts(&["a", "b"]), "{path} is {file:?}");
            }
        }
    }

    #[test]
    fn a_glob_matches_what_its_definition_says_however_letters_are_encoded(
        glob in prop::collection::vec(r"a|b|ab|\*|\*\*|a\*|\*b|a\*b|\*a\*", 1..5),
        paths in prop::collection::vec(prop::collection::vec("[ab]{1,3}", 1..5), 16),
    ) {
        let policy = only(&format!("/{}", glob.join("/")));
        for path in paths {
            let (text, expected) = (format!("/{}", path.join("/")), plainly_matches(&glob, &path));
            prop_assert_eq!(passes(&policy, &text), expected, "{}", text);
            prop_assert_eq!(passes(&policy, &text.replace('a', "%61")), expected, "{}", text);
        }
    }
}
