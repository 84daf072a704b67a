//! Names, wildcards and addresses.

use caisson_policy::{HostName, HostPattern, Hosts, Policy, PolicySpec, Reason, RuleSpec};
use proptest::prelude::*;

use crate::{expect, policy, seeded, target};

#[test]
fn a_name_has_one_spelling() {
    for text in ["example.com", "EXAMPLE.Com", "example.com.", "ｅｘａｍｐｌｅ。com"] {
        assert_eq!(text.parse::<HostName>().unwrap().as_str(), "example.com");
    }
    assert_eq!("Bücher.example".parse::<HostName>().unwrap().as_str(), "xn--bcher-kva.example");
    assert!(HostName::from_ascii("ｅｘａｍｐｌｅ.com").is_err());
}

#[test]
fn what_a_resolver_could_misread_is_not_a_name() {
    let long = ["a".repeat(64) + ".test", "a.".repeat(127) + "a"];
    let numbers = ["2130706433", "127.1", "0x7f.0x1", "0177.0.0.1", "1.2.3.4"];
    let broken =
        ["", ".", "a..b", "a.b..", "a b", "a\0.b", "a\n", "a/b", "a@b", "a:1", "a%2eb", "*.a"];
    for text in long.iter().map(String::as_str).chain(numbers).chain(broken) {
        assert!(text.parse::<HostName>().is_err(), "{text:?}");
        assert!(serde_json::from_value::<HostName>(text.into()).is_err(), "{text:?}");
    }
    assert!(("a.".repeat(126) + "a").parse::<HostName>().is_ok());
}

#[test]
fn a_wildcard_covers_subdomains_and_nothing_beside_them() {
    expect(
        &policy(r#"allow = ["*.example.com"]"#),
        &[
            ("GET https://a.example.com/", "allow[0]"),
            ("GET https://a.b.example.com/", "allow[0]"),
            ("GET https://example.com/", "host_not_allowed"),
            ("GET https://badexample.com/", "host_not_allowed"),
            ("GET https://a.example.com.evil.test/", "host_not_allowed"),
        ],
    );
}

#[test]
fn only_a_rule_that_names_an_address_allows_it() {
    let rules = r#"allow = ["*", "192.0.2.0/25", "[2001:db8::1]:8443", "::ffff:203.0.113.0/120"]
                   deny = ["192.0.2.7"]"#;
    expect(
        &policy(rules),
        &[
            ("GET http://any.test/", "allow[0]"),
            ("GET http://192.0.2.127/", "allow[1]"),
            ("GET http://192.0.2.128/", "direct_address"),
            ("GET http://192.0.2.7/", "host_not_allowed"),
            ("GET http://[::ffff:192.0.2.7]/", "host_not_allowed"),
            ("GET http://[2001:db8::1]:8443/", "allow[2]"),
            ("GET http://203.0.113.9/", "allow[3]"),
        ],
    );
}

#[test]
fn a_denied_range_binds_the_address_that_a_name_resolves_to() {
    let policy = policy(r#"deny = ["192.0.2.0/24", "203.0.113.1:22"]"#);
    let denies = |address: &str| policy.judge_address(address.parse().unwrap()).is_err();
    assert!(
        denies("192.0.2.9:443") && denies("[::ffff:192.0.2.9]:443") && denies("203.0.113.1:22")
    );
    assert!(!denies("192.0.3.9:443") && !denies("203.0.113.1:443"));
}

/// From so few labels that names often share a suffix, or nearly do.
fn name() -> impl Strategy<Value = String> {
    prop::collection::vec("a|b|ab|a-b", 1..4).prop_map(|labels| labels.join("."))
}

fn pattern() -> impl Strategy<Value = String> {
    (any::<bool>(), name()).prop_map(|(wild, name)| if wild { format!("*.{name}") } else { name })
}

fn plainly_matches(pattern: &str, name: &str) -> bool {
    pattern.strip_prefix('*').map_or(pattern == name, |suffix| name.ends_with(suffix))
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_index_finds_the_rule_that_a_scan_does(
        allow in prop::collection::vec(pattern(), 0..12),
        deny in prop::collection::vec(pattern(), 0..3),
        names in prop::collection::vec(name(), 8),
    ) {
        let rules = |all: &[String]| all.iter().map(|it| it.parse().unwrap()).collect();
        let spec = PolicySpec::of_rules(rules(&allow), rules(&deny));
        let policy = Policy::compile(&spec).unwrap();
        for name in names {
            let first = |all: &[String]| all.iter().position(|it| plainly_matches(it, &name));
            let expected = first(&allow).filter(|_| first(&deny).is_none());
            let shouted = format!("{}.", name.to_uppercase());
            let permit = crate::judge(&policy, &format!("GET https://{shouted}/")).ok();
            prop_assert_eq!(permit.map(|it| it.rule().to_owned()), expected.map(|n| format!("allow[{n}]")));
            prop_assert_eq!(policy.judge_name(&shouted.parse().unwrap(), false).is_ok(), expected.is_some());
        }
    }

    #[test]
    fn a_pattern_covers_another_exactly_if_it_has_all_its_names(wide in pattern(), narrow in pattern()) {
        let expected = ["x", "y.x"].iter().all(|it| plainly_matches(&wide, &narrow.replace('*', it)));
        let [wide, narrow] = [wide, narrow].map(|it| it.parse::<HostPattern>().unwrap());
        prop_assert_eq!(wide.covers(&narrow), expected);
    }

    #[test]
    fn a_range_allows_exactly_its_addresses(base: u32, bits in 1..=32u32, flipped in 0..32u32) {
        let network = base & (u32::MAX << (32 - bits));
        let policy = policy(&format!("allow = ['{}/{bits}']", std::net::Ipv4Addr::from(network)));
        let address = std::net::Ipv4Addr::from(base ^ (1 << flipped)).to_string();
        let reason = policy.judge_connection(&target(&address, 80), false).err().map(|it| it.reason);
        prop_assert_eq!(reason, (flipped >= 32 - bits).then_some(Reason::DirectAddress));
    }

    #[test]
    fn any_text_is_refused_in_plain_words_or_read_the_same_twice(
        text in "[a-cA-C0-9.*:/@\\[\\] é。\x1b-]{0,12}|https?://.{0,9}",
    ) {
        match text.parse::<RuleSpec>() {
            Ok(rule) => prop_assert_eq!(rule.host.to_string().parse::<Hosts>(), Ok(rule.host)),
            Err(error) => prop_assert!(error.to_string().bytes().all(|it| matches!(it, b' '..=b'~'))),
        }
    }
}
