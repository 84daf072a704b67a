//! `learn`.

use caisson_policy::{
    Attempt, Facts, Grants, Learned, Mode, Policy, Record, Verdict, expand, learn, learn_under,
};
use proptest::prelude::*;

use crate::{expect, judge, policy, seeded, spec, target};

fn request(method: &str, host: &str, path: &str) -> Record {
    let text = |text: &str| Some(text.to_owned());
    let (host, method, path) = (text(host), text(method), text(path));
    let facts =
        Facts { host, port: Some(443), protocol: text("https"), method, path, ..Facts::default() };
    Record { time_ms: 0, tag: 0, kind: Attempt::Request, verdict: Verdict::Allow, count: 1, facts }
}

/// As a user would get it: through the file.
fn enforced(learned: &Learned) -> Policy {
    policy(&learned.to_toml())
}

#[test]
fn the_learned_policy_allows_the_task_again_and_nothing_beside_it() {
    let mut tunnel = request("", "db.test", "");
    tunnel.kind = Attempt::Connect;
    tunnel.facts = Facts { method: None, path: None, protocol: Some("tcp".into()), ..tunnel.facts };
    tunnel.facts.address = Some("10.0.0.1:443".into());
    let mut denied = request("POST", "evil.test", "/steal");
    (denied.verdict, denied.count) = (Verdict::Deny, 3);
    denied.facts.reason = Some("host_not_allowed".into());
    let task = [("GET", "/a"), ("GET", "/b"), ("POST", "/c"), ("PUT", "/c")];
    let task = task.map(|(method, path)| request(method, "a.test", path));
    let learned = learn(task.iter().chain([&tunnel, &denied, &denied]));

    let policy = enforced(&learned);
    expect(
        &policy,
        &[
            ("GET https://a.test/b", "allow[0]"),
            ("PUT https://a.test/c", "allow[1]"),
            ("GET https://a.test/d", "path_not_allowed"),
            ("POST https://a.test/a", "method_not_allowed"),
            ("GET http://a.test/a", "port_not_allowed"),
            ("POST https://evil.test/steal", "host_not_allowed"),
        ],
    );
    assert_eq!(policy.judge_connection(&target("db.test", 443), false).unwrap().mode(), Mode::Tcp);
    assert!(policy.judge_dial(&target("db.test", 443), true, false).is_ok());
    assert!(learned.to_toml().ends_with("#   6 x POST evil.test:443/steal (host_not_allowed)\n"));
}

#[test]
fn what_a_trace_does_not_show_is_kept_from_the_policy_in_force() {
    let in_force = spec(
        "allow = [{ host = '*.a.test', taints = true, query = false, inject = [{ secret = 'k', header = 'X-Key' }] }]
         grants = ['pip', 'npm', 'cargo', 'apt', 'git=https://git.test/r', 'git=https://git.test/unused']
         budget = { requests = 5 }",
    );
    let under = |(index, path)| {
        let mut record = request("GET", "index.test", path);
        record.facts.rule = Some(format!("grants[{index}]"));
        record
    };
    let granted = [
        (0, "/simple/left-pad/"),
        (0, "/packages/ab/Left_Pad-1.0-py3-none-any.whl.metadata"),
        (1, "/@acme%2fui"),
        (1, "/@acme/ui/-/ui-1.0.0.tgz"),
        (2, "/config.json"),
        (2, "/2/h2"),
        (2, "/crates/h2/0.4.0/download"),
        (3, "/debian/dists/stable/InRelease"),
        (3, "/debian/pool/main/g/gcc/g%2b%2b_12_amd64.deb"),
        (4, "/r/info/refs"),
    ];
    let records = granted.map(under).into_iter().chain([request("GET", "x.a.test", "/v1")]);
    let expected = spec(
        "allow = [{ host = 'x.a.test', ports = [443], methods = ['GET'], paths = ['/v1'], taints = true,
                    query = false, inject = [{ secret = 'k', header = 'X-Key' }] }]
         grants = ['pip=left-pad', 'npm=@acme/ui', 'cargo=h2', 'apt=g++', 'git=https://git.test/r']
         budget = { requests = 5 }",
    );
    assert_eq!(learn_under(records, &in_force, &Grants::builtin()).policy, expected);
}

#[test]
fn too_many_paths_fold_into_their_folder_and_say_so() {
    let paths = (0..1025).map(|n| format!("/items/{n}")).chain(["/top".to_owned()]);
    let learned = learn(paths.map(|path| request("GET", "a.test", &path)));
    assert_eq!(learned.policy.allow[0].paths.as_deref().unwrap(), ["/items/**", "/top"]);
    assert!(learned.notes[0].contains("too many paths"));
}

#[test]
fn a_path_that_the_trace_cut_or_only_counted_is_not_taken_at_its_word() {
    let mut counted = request("GET", "b.test", "");
    counted.facts.path = None;
    let learned = learn([request("GET", "a.test", &format!("/a/{}", "x".repeat(1021))), counted]);
    let rule = "allow = [{ host = 'a.test', ports = [443], methods = ['GET'], paths = ['/a/**'] }]";
    assert_eq!(learned.policy, spec(rule));
    assert!(learned.notes[0].contains("only a count"));
}

#[test]
fn a_learned_grant_never_gains_a_package() {
    let records = ["/left-pad", "/signed/blob"].map(|path| {
        let mut record = request("GET", "index.test", path);
        record.facts.rule = Some("grants[0]".into());
        record
    });
    let learned =
        learn_under(records, &spec("grants = ['npm=left-pad,unused']"), &Grants::builtin());
    assert_eq!(learned.policy, spec("grants = ['npm=left-pad']"));
}

#[test]
fn a_guests_stars_are_literal_and_its_hosts_are_never_wildcards() {
    let learned = learn([request("GET", "a.test", "/**"), request("GET", "*", "/")]);
    let cases = [
        ("GET https://a.test/**", "allow[0]"),
        ("GET https://a.test/x", "path_not_allowed"),
        ("GET https://b.test/", "host_not_allowed"),
    ];
    expect(&enforced(&learned), &cases);
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_path_that_was_sent_is_allowed_again(path in r"(/(a|\*|%2f|%|;|\\|\.|é|'|\{){0,3}){1,3}") {
        let policy = enforced(&learn([request("GET", "a.test", &path)]));
        let request = format!("GET https://a.test{path}");
        prop_assert!(judge(&policy, &request).is_ok());
    }

    #[test]
    fn a_denied_guests_text_stays_in_its_comment(text in "(\n|\r|\x1b|\u{202e}|\"|allow = \\[\"\\*\"\\]){0,6}") {
        let record = Record { verdict: Verdict::Deny, ..request(&text, &text, &text) };
        let file = learn([record]).to_toml();
        prop_assert!(file.bytes().all(|byte| matches!(byte, b'\n' | b' '..=b'~')));
        prop_assert!(spec(&file).allow.is_empty());
    }
}

#[test]
fn a_learned_policy_is_admitted_and_keeps_each_taint_and_budget() {
    let in_force = spec(
        "allow = [{ host = 'a.test', paths = ['/items/forum'], taints = true }, 'a.test',
                  { host = 'b.test', budget = { requests = 2 } }]
         deny = [{ host = 'a.test', paths = [] }]",
    );
    let paths = (0..1025).map(|n| format!("/items/{n}")).chain(["/items/forum".to_owned()]);
    let others = [request("GET", "b.test", "/x"), request("PUT", "b.test", "/y")];
    let records = paths.map(|path| request("GET", "a.test", &path)).chain(others);
    let learned = learn_under(records, &in_force, &Grants::builtin());
    let policy = enforced(&learned);
    assert!(judge(&policy, "GET https://a.test/items/forum").unwrap().taints());
    assert_eq!(policy.budgets().len(), 1);
    assert!(learned.policy.deny.is_empty());
    assert!(expand(&learned.policy, &Grants::builtin(), &Default::default()).is_ok());
}
