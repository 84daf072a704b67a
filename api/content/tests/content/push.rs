//! The rule `push`.

use caisson_policy::{Denial, MAX_PUSH_START, Reason};
use proptest::prelude::*;

use crate::{rule, send};

const ZERO: &str = "0000000000000000000000000000000000000000";
const ID: &str = "1111111111111111111111111111111111111111";

/// The verdict on as much of `body` as a gateway holds at the least.
fn judge(headers: &str, body: &[u8]) -> Option<Denial> {
    let start = &body[..body.len().min(MAX_PUSH_START + 1)];
    send(&rule("push = ['refs/heads/agent/*']"), &format!("POST https://a.test/{headers}"), start)
        .denial
}

fn push(commands: &[&str]) -> String {
    let lines = commands.iter().map(|line| format!("{:04x}{line}", line.len() + 4));
    lines.collect::<String>() + "0000PACK and so on"
}

#[test]
fn a_push_of_listed_refs_passes() {
    let sha256 = format!("{} {} refs/heads/agent/long", "0".repeat(64), "a".repeat(64));
    let body = push(&[
        &format!("shallow {ID}\n"),
        &format!("{ZERO} {ID} refs/heads/agent/fix\0 report-status side-band-64k agent=git/2"),
        &format!("{ID} {ID} refs/heads/agent/a/é\n"),
        &sha256,
    ]);
    for body in [body.as_bytes(), b"0000", b""] {
        assert_eq!(judge("", body), None);
    }
}

#[test]
fn any_other_push_is_refused() {
    let allowed = format!("{ZERO} {ID} refs/heads/agent/fix");
    let cases = [
        (push(&[&format!("{ID} {ID} refs/heads/main")]), "would write refs/heads/main"),
        (push(&[&allowed, &format!("{ID} {ID} refs/tags/v1")]), "would write refs/tags/v1"),
        (push(&[&format!("{ID} {ZERO} refs/heads/agent/fix")]), "would delete"),
        (push(&[&format!("{ID} {ID} refs/heads/agent/../main")]), "would write"),
        (push(&[&format!("{allowed}\nrefs/heads/main")]), "would write"),
        (push(&[&format!("{allowed} refs/heads/main")]), "not a list of commands"),
        (push(&[&format!("{allowed}\0 push-options")]), "has options"),
        (push(&["push-cert\0 report-status"]), "is signed"),
        (format!("0001{}", push(&[&allowed])), "not a list of commands"),
        (push(&[&allowed]).replacen('0', "+", 1), "not a list of commands"),
        (push(&[&allowed])[..50].to_owned(), "ends before its commands do"),
        (push(&vec![allowed.as_str(); 10_000]), "more than 1048576 bytes"),
        (format!("0000{}", push(&[&format!("{ID} {ID} refs/heads/main")])), "not a list"),
    ];
    for (body, why) in cases {
        let denial = judge("", body.as_bytes()).unwrap();
        assert!(denial.reason == Reason::PushNotAllowed && denial.detail.contains(why), "{denial}");
    }
    let packed = judge("\nContent-Encoding: gzip", push(&[&allowed]).as_bytes());
    assert!(packed.unwrap().detail.contains("is compressed"));
}

proptest! {
    #[test]
    fn a_damaged_push_passes_only_if_its_ref_is_still_listed(
        damage in prop::collection::vec((0..125usize, any::<u8>()), 1..3),
    ) {
        let mut body = push(&[&format!("{ZERO} {ID} refs/heads/agent/fix\0 ofs-delta")]).into_bytes();
        for (place, byte) in damage {
            body[place] = byte;
        }
        prop_assert!(judge("", &body).is_some() || body[85..].starts_with(b" refs/heads/agent/"));
    }
}
