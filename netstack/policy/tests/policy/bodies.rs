//! `max_body`, and the refs of a git push.

use bytes::Bytes;
use caisson_policy::{BodyGuard, Denial, Reason};
use proptest::prelude::*;

use crate::{expect, judge, policy, seeded};

const PUSH: &str = "allow = [{ host = 'a.test', push = ['refs/heads/agent/*'] }]";
const ZERO: &str = "0000000000000000000000000000000000000000";
const ID: &str = "1111111111111111111111111111111111111111";

fn guard(toml: &str) -> BodyGuard {
    judge(&policy(toml), "POST https://a.test/").unwrap().body_guard()
}

/// What gets out of `body`, fed in pieces of `size`, and the verdict.
fn run(mut guard: BodyGuard, body: &[u8], size: usize) -> (Vec<u8>, Result<(), Denial>) {
    let pieces = body.chunks(size).flat_map(|piece| guard.feed(Bytes::copy_from_slice(piece)));
    (pieces.flatten().collect(), guard.finish())
}

fn push(commands: &[&str]) -> String {
    let lines = commands.iter().map(|line| format!("{:04x}{line}", line.len() + 4));
    lines.collect::<String>() + "0000PACK and so on"
}

#[test]
fn no_more_than_max_body_gets_out_however_it_is_framed() {
    let toml = "allow = [{ host = 'a.test', max_body = 4 }]";
    let cases = [
        ("POST https://a.test/\nContent-Length: 4", "allow[0]"),
        ("POST https://a.test/\nContent-Length: 5", "body_too_large"),
    ];
    expect(&policy(toml), &cases);
    assert_eq!(run(guard(toml), b"1234", 3), (b"1234".to_vec(), Ok(())));
    let (out, verdict) = run(guard(toml), b"1234567", 3);
    assert_eq!((&out[..], verdict.unwrap_err().reason), (&b"123"[..], Reason::BodyTooLarge));
    assert!(!guard(toml).wants_more() && guard(&toml.replace('4', "0")).wants_more());
}

#[test]
fn an_allowed_push_passes_whole_at_every_split() {
    let sha256 = format!("{} {} refs/heads/agent/long", "0".repeat(64), "a".repeat(64));
    let body = push(&[
        &format!("shallow {ID}\n"),
        &format!("{ZERO} {ID} refs/heads/agent/fix\0 report-status side-band-64k agent=git/2"),
        &format!("{ID} {ID} refs/heads/agent/a/é\n"),
        &sha256,
    ]);
    for body in [body.as_bytes(), b"0000", b""] {
        for size in 1..=body.len().max(1) {
            assert_eq!(run(guard(PUSH), body, size), (body.to_vec(), Ok(())));
        }
    }
}

#[test]
fn no_byte_of_a_refused_push_gets_out() {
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
    ];
    for (body, why) in cases {
        for size in [7, body.len()] {
            let (out, verdict) = run(guard(PUSH), body.as_bytes(), size);
            let denial = verdict.unwrap_err();
            assert!(out.is_empty() && denial.detail.contains(why), "{denial}");
            assert_eq!(denial.reason, Reason::PushNotAllowed);
        }
    }
    expect(&policy(PUSH), &[("POST https://a.test/\nContent-Encoding: gzip", "push_not_allowed")]);
}

#[test]
fn nothing_may_follow_the_empty_list_that_git_probes_with() {
    let body = format!("0000{}", push(&[&format!("{ID} {ID} refs/heads/main")]));
    for size in 1..body.len() {
        let (out, verdict) = run(guard(PUSH), body.as_bytes(), size);
        assert!(b"0000".starts_with(&out) && verdict.is_err());
    }
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_damaged_push_passes_whole_or_not_at_all(
        damage in prop::collection::vec((0..125usize, any::<u8>()), 1..3),
        size in 1..200usize,
    ) {
        let mut body = push(&[&format!("{ZERO} {ID} refs/heads/agent/fix\0 ofs-delta")]).into_bytes();
        for (place, byte) in damage {
            body[place] = byte;
        }
        match run(guard(PUSH), &body, size) {
            (out, Ok(())) => prop_assert!(out == body && body[85..].starts_with(b" refs/heads/agent/")),
            (out, Err(_)) => prop_assert!(b"0000".starts_with(&out)),
        }
    }
}
