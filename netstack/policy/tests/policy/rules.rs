//! Which rule decides, and what it does to a request.

use std::time::{Duration, Instant};

use caisson_policy::{
    GatewayConfig, Mode, Passage, Policy, PolicySpec, Reason, Redirects, Secret, Spend,
};

use crate::{Request, expect, fault, judge, policy, sent, spec, target, word};

#[test]
fn no_rule_means_no_network() {
    let policy = Policy::default();
    assert!(policy.judge_name(&"a.test".parse().unwrap(), false).is_err());
    assert!(policy.judge_dial(&target("a.test", 443), false, false).is_err());
    assert!(!policy.may_certify(&"a.test".parse().unwrap(), false));
    let detail = judge(&policy, "GET https://a.test:8443/").unwrap_err().detail;
    assert_eq!(detail, "no rule allows a.test; allow it with --allow a.test:8443");
}

#[test]
fn deny_beats_all_and_then_the_first_match_decides() {
    let rules = "allow = [
          { host = 'api.a.test', ports = [443], methods = ['GET'], paths = ['/v1/**'] },
          { host = 'api.a.test', ports = [443], methods = ['POST'], paths = ['/v1/chat'] },
          '*.b.test', { host = 'x.b.test', ports = [443, 8443], name = 'late' },
        ]
        deny = ['admin.b.test', 'x.b.test:80', { host = '*.b.test', methods = ['DELETE'] }]";
    expect(
        &policy(rules),
        &[
            ("GET https://api.a.test/v1/chat", "allow[0]"),
            ("POST https://api.a.test/v1/chat", "allow[1]"),
            ("POST https://api.a.test/v1/other", "method_not_allowed"),
            ("get https://api.a.test/v1/chat", "method_not_allowed"),
            ("GET https://api.a.test/v2", "path_not_allowed"),
            ("GET http://api.a.test/v1/chat", "port_not_allowed"),
            ("GET https://x.b.test/", "allow[2]"),
            ("GET https://x.b.test:8443/", "late"),
            ("GET http://x.b.test/", "port_not_allowed"),
            ("GET https://admin.b.test/", "host_not_allowed"),
            ("DELETE https://x.b.test/", "method_not_allowed"),
            ("delete https://x.b.test/", "method_not_allowed"),
            ("CONNECT https://x.b.test/", "method_not_allowed"),
            ("POST https://x.b.test/\nX-HTTP-Method-Override: delete", "method_not_allowed"),
            ("POST https://x.b.test/\nX-HTTP-Method-Override: PATCH", "allow[2]"),
            ("GET https://api.a.test/v1/x\nX-Method-Override: PUT", "method_not_allowed"),
        ],
    );
}

#[test]
fn a_denial_says_what_was_refused_and_how_to_allow_it_in_bounded_text() {
    let policy = policy("allow = [{ host = 'a.test', methods = ['GET'] }]");
    let denial = judge(&policy, "PUT https://a.test/x?token=hunter2").unwrap_err();
    assert_eq!(denial.rule.as_deref(), Some("allow[0]"));
    assert_eq!(
        denial.detail,
        "no rule allows PUT /x on a.test:443: allow[0] allows only GET; \
         add a rule for this method and path"
    );
    let hostile = format!("PUT https://a.test/\u{9b}2J\u{202e}{}", "x".repeat(9000));
    let detail = judge(&policy, &hostile).unwrap_err().detail;
    assert!(detail.len() < 500 && detail.is_ascii(), "{detail}");
}

#[test]
fn a_host_and_port_have_one_mode() {
    let error = fault("allow = ['*.a.test', { host = 'x.a.test', mode = 'tls' }]");
    assert!(error.starts_with("allow[1]: allow[0] already puts port 443"), "{error}");
    let policy = policy(
        "allow = [{ host = 'x.a.test', mode = 'tls' }, '*.a.test',
                  { host = 'x.a.test', ports = [22], mode = 'tcp', private = true }]",
    );
    let mode = |host, port| policy.judge_connection(&target(host, port), false).unwrap().mode();
    let modes = [mode("x.a.test", 443), mode("x.a.test", 80), mode("y.a.test", 443)];
    assert_eq!(modes, [Mode::Tls, Mode::Http, Mode::Http]);
    let ssh = policy.judge_connection(&target("x.a.test", 22), false);
    assert!(matches!(ssh, Ok(Passage::Tcp(permit)) if permit.private()));
    expect(&policy, &[("GET https://x.a.test/", "protocol_not_allowed")]);
}

#[test]
fn a_deny_that_a_mode_cannot_enforce_closes_the_connection() {
    let allow = "allow = [{ host = 'a.test', mode = 'tls' }]";
    let connects =
        |toml: &str| policy(toml).judge_connection(&target("a.test", 443), false).is_ok();
    assert!(connects(allow));
    assert!(!connects(&format!("{allow}\ndeny = [{{ host = 'a.test', paths = ['/admin'] }}]")));
}

#[test]
fn taint_leaves_only_the_rules_that_keep_and_uncovers_no_laxer_mode() {
    let policy = policy(
        "allow = ['a.test', { host = 'a.test', methods = ['GET'], when_tainted = 'keep' }, 'x.b.test',
                  { host = '*.b.test', ports = [443], mode = 'tcp', when_tainted = 'keep' }, 'c.test']",
    );
    let tainted = |request| word(policy.judge(&Request::new(request).head(), true));
    assert_eq!(tainted("GET https://a.test/"), "allow[1]");
    assert_eq!(tainted("POST https://a.test/"), "tainted");
    let connect = |host| policy.judge_connection(&target(host, 443), true).map(|it| it.mode());
    assert_eq!(connect("x.b.test").unwrap_err().reason, Reason::Tainted);
    assert_eq!(connect("y.b.test"), Ok(Mode::Tcp));
    let name = "c.test".parse().unwrap();
    assert_eq!(policy.judge_name(&name, true).unwrap_err().reason, Reason::Tainted);
    assert!(policy.may_certify(&name, false) && !policy.may_certify(&name, true));
}

#[test]
fn the_daemon_dials_privately_only_where_a_rule_in_force_says_so() {
    let policy = policy(
        "allow = [{ host = 'a.test', private = true }, { host = '*.test', when_tainted = 'keep' },
                  { host = 'pinned.example', mode = 'tls' }]",
    );
    let dials =
        |host, private, tainted| policy.judge_dial(&target(host, 443), private, tainted).is_ok();
    assert!(
        dials("a.test", true, false)
            && dials("a.test", false, true)
            && dials("b.test", false, false)
    );
    assert!(!dials("a.test", true, true) && !dials("b.test", true, false));
    assert!(!policy.may_certify(&"pinned.example".parse().unwrap(), false));
}

#[test]
fn private_addresses_and_a_registrys_secret_need_the_operator() {
    for toml in [
        "allow = [{ host = 'a.test', private = true }]",
        "allow = ['192.0.2.1']",
        "allow = [{ host = 'a.test', inject = [{ secret = ' registry:pip' }] }]",
        "grants = [{ tool = 'git', url = 'https://a.test/r', private = true }]",
        "grants = [{ tool = 'pip', url = 'https://a.test/', downloads = ['http://192.0.2.1/'] }]",
        "grants = [{ tool = 'pip', url = 'https://a.test/', secret = 'registry:pip' }]",
    ] {
        assert!(spec(toml).needs_operator().is_some(), "{toml}");
    }
    assert_eq!(
        spec("allow = ['*']\ndeny = ['192.0.2.1']\ngrants = ['pip']").needs_operator(),
        None
    );
}

#[test]
fn an_injecting_rule_serves_only_tls_and_drops_the_guests_credentials() {
    let policy = policy(
        "allow = [{ host = 'a.test', inject = [{ secret = 'k', header = 'X-Key', env = 'KEY' }] },
                  { host = 'b.test', inject = [{ secret = 'k', basic_user = 'me' }, { secret = 'j', env = 'J', placeholder = 'sk-0' }] }]",
    );
    expect(
        &policy,
        &[
            ("GET http://a.test/", "port_not_allowed"),
            ("GET http://a.test:443/", "tls_required"),
            ("TRACE https://a.test/", "method_not_allowed"),
        ],
    );
    let own = "GET https://a.test/\nX-Key: 1\nAuthorization: 2\nCookie: 3\nX-Api-Key: 4\nAccept: 5";
    assert_eq!(sent(&policy, own), ["/", "accept: 5"]);
    let values = |request| {
        let permit = judge(&policy, request).unwrap();
        let value = |it: &caisson_policy::Injection| {
            format!("{}: {}", it.header(), it.value(&Secret::new("pw".into())))
        };
        permit.injections().iter().map(value).collect::<Vec<_>>()
    };
    assert_eq!(values(own), ["x-key: pw"]);
    assert_eq!(
        values("GET https://b.test/"),
        ["authorization: Basic bWU6cHc=", "authorization: Bearer pw"]
    );
    let bound: Vec<_> =
        policy.injections().map(|(hosts, name)| format!("{hosts} {name}")).collect();
    assert_eq!(bound, ["a.test k", "b.test k", "b.test j"]);
    assert_eq!(policy.placeholders()["J"], "sk-0");
    assert!(policy.placeholders()["KEY"].contains("placeholder"));
}

#[test]
fn a_secret_is_serialised_in_a_config_and_never_printed() {
    let secrets =
        [("k".to_owned(), Some(caisson_policy::Revealed(Secret::new("hunter2".into()))))].into();
    let config = GatewayConfig {
        policy: spec("allow = ['a.test:8443']"),
        tainted: true,
        secrets,
        ..Default::default()
    };
    assert!(!format!("{config:?}").contains("hunter2"));
    assert_eq!(
        serde_json::from_str::<GatewayConfig>(&serde_json::to_string(&config).unwrap()).unwrap(),
        config
    );
    assert_eq!(serde_json::from_str::<Reason>("\"from_the_future\"").unwrap(), Reason::Other);
}

#[test]
fn a_websocket_needs_its_rules_word_and_keeps_its_handshake() {
    let policy =
        policy("allow = ['a.test', 'b.test', { host = 'b.test', websocket = true, headers = [] }]");
    let upgrade =
        |host| format!("GET https://{host}/\nUpgrade: websocket\nSec-WebSocket-Key: k\nX-Data: 1");
    expect(
        &policy,
        &[(&upgrade("a.test"), "upgrade_not_allowed"), (&upgrade("b.test"), "allow[2]")],
    );
    assert_eq!(
        sent(&policy, &upgrade("b.test")),
        ["/", "sec-websocket-key: k", "upgrade: websocket"]
    );
}

#[test]
fn only_the_listed_query_and_headers_pass() {
    let policy = policy(
        r"allow = ['open.test', { host = 'none.test', query = false, headers = [] },
            { host = 'a.test', query = ['page', 'sort=asc'], headers = ['Accept'],
              header_patterns = { Range = 'bytes=\d+-' }, set_headers = { User-Agent = 'fixed' } }]",
    );
    let headers =
        "\nHost: h\nAccept: a\nX-Data: 1\nUser-Agent: mine\nRange: bytes=1-\nRange: bytes=2-";
    assert_eq!(sent(&policy, &format!("GET https://open.test/x?a&a{headers}")).len(), 7);
    assert_eq!(sent(&policy, "GET https://open.test/x?a&a"), ["/x?a&a"]);
    assert_eq!(sent(&policy, &format!("GET https://none.test/x?a{headers}")), ["/x", "host: h"]);
    assert_eq!(
        sent(&policy, &format!("GET https://a.test/x?data=1&page=2&sort=asc&sort=asc{headers}")),
        ["/x?page=2&sort=asc", "accept: a", "host: h", "range: bytes=1-", "user-agent: fixed"]
    );
    assert_eq!(
        sent(&policy, "GET https://a.test/?x\nRange: bytes=1-data"),
        ["/", "user-agent: fixed"]
    );
    let refused = "query_not_allowed";
    expect(
        &policy,
        &[("GET https://a.test/?sort=up", refused), ("GET https://a.test/?page=1;x=y", refused)],
    );

    let mut trailers = Request::new(&format!("GET https://a.test/{headers}")).parts.headers;
    judge(&policy, "GET https://a.test/").unwrap().filter_trailers(&mut trailers);
    assert!(
        trailers.len() == 2 && trailers.contains_key("accept") && trailers.contains_key("range")
    );
}

#[test]
fn a_rules_account_keeps_its_name_when_the_policy_is_edited() {
    let before = policy(
        "budget = { requests = 9 }
         allow = [{ host = 'a.test', paths = ['/a', '/b'], budget = { bytes_out = 5 } }]",
    );
    let after = policy(
        "allow = ['b.test', { host = 'A.test', paths = ['/b', '/a'], budget = { requests = 1 } }]",
    );
    assert_eq!(judge(&before, "GET https://a.test/a").unwrap().accounts(), ["", "a.test /a /b"]);
    assert_eq!(judge(&after, "GET https://a.test/a").unwrap().accounts(), ["a.test /a /b"]);
    assert!(judge(&after, "GET https://b.test/").unwrap().accounts().is_empty());
    assert_eq!(before.budgets()[""], Spend { requests: 9, bytes_out: u64::MAX });
    assert_eq!(before.budgets()["a.test /a /b"], Spend { requests: u64::MAX, bytes_out: 5 });
}

#[test]
fn only_the_exact_location_of_a_redirect_passes_and_only_briefly() {
    let policy = policy(
        "allow = [{ host = 'index.test', redirects = true }, 'other.test', { host = 'plain.test', query = false },
            { host = 'files.test', paths = ['/a'], query = false, redirects = true, inject = [{ secret = 'k' }] }]",
    );
    let (mut redirects, start) = (Redirects::default(), Instant::now());
    let note = |redirects: &mut Redirects, from, location: &str| {
        let permit = judge(&policy, &format!("GET https://{from}/a")).unwrap();
        redirects.note(&permit, &location.parse().unwrap(), start);
    };
    note(&mut redirects, "index.test", "https://FILES.test:443/blob?sig=1#part");
    note(&mut redirects, "index.test", "https://plain.test/?sig=1");
    note(&mut redirects, "index.test", "https://unknown.test/?sig=1");
    note(&mut redirects, "other.test", "https://files.test/blob?sig=2");
    note(&mut redirects, "files.test", "/a?sig=3");
    let follow = |redirects: &Redirects, request, seconds| {
        let mut request = Request::new(request);
        let now = start + Duration::from_secs(seconds);
        let permit = redirects.judge(&policy, &request.head(), false, now).ok()?;
        permit.rewrite(&mut request.parts);
        Some((request.parts.uri.query().map(str::to_owned), permit.injections().len()))
    };
    let signed = "GET https://files.test/blob?sig=1";
    assert_eq!(follow(&redirects, signed, 119), Some((Some("sig=1".into()), 0)));
    assert_eq!(
        follow(&redirects, "GET https://files.test/a?sig=3", 0),
        Some((Some("sig=3".into()), 1))
    );
    assert_eq!(follow(&redirects, "GET https://plain.test/?sig=1", 0), Some((None, 0)));
    assert_eq!(follow(&redirects, signed, 120), None);
    for request in [
        "GET https://files.test/blob?sig=1&data",
        "PUT https://files.test/blob?sig=1",
        "GET https://files.test/blob?sig=2",
        "GET https://unknown.test/?sig=1",
    ] {
        assert_eq!(follow(&redirects, request, 0), None, "{request}");
    }
    (0..256).for_each(|n| note(&mut redirects, "index.test", &format!("/{n}")));
    assert_eq!(follow(&redirects, signed, 0), None);
}

#[test]
fn a_policy_is_refused_past_its_limits_and_works_up_to_them() {
    let compile = |hosts: Vec<String>| {
        let allow = hosts.iter().map(|host| host.parse().unwrap()).collect();
        Policy::compile(&PolicySpec::of_rules(allow, Vec::new()))
    };
    let many = |count| (0..count).map(|n| format!("h{n}.test")).collect();
    expect(&compile(many(10_000)).unwrap(), &[("GET https://h9999.test/", "allow[9999]")]);
    assert!(compile(many(10_001)).unwrap_err().to_string().contains("more than 10000 rules"));
    assert!(compile(vec!["a.test".into(); 256]).is_ok());
    assert!(compile(vec!["a.test".into(); 257]).unwrap_err().to_string().contains("more than 256"));
    let paths = format!("allow = [{{ host = 'a.test', paths = {:?} }}]", vec!["/a"; 1025]);
    assert!(fault(&paths).contains("more than 1024 entries"));
    assert!(
        fault("allow = [{ host = 'a.test', path_pattern = '(a{1000}){1000}' }]")
            .contains("size limit")
    );
    assert!(fault("grants = ['pip']").contains("must be expanded"));
}

#[test]
fn a_gateway_is_sent_whole_rules_in_their_one_spelling() {
    let mut written = spec("allow = ['a.test', 'b.test']\ndeny = ['c.test']\nbudget.requests = 3");
    written.allow[1].methods = Some(vec![" get".into()]);
    let policy = Policy::compile(&written).unwrap().spec();
    let sent = serde_json::json!(GatewayConfig { policy, ..GatewayConfig::default() });
    let wanted = serde_json::json!({
        "allow": [{ "host": "a.test" }, { "host": "b.test", "methods": ["GET"] }],
        "deny": [{ "host": "c.test" }],
        "budget": { "requests": 3 },
    });
    assert_eq!(sent["policy"], wanted);
}
