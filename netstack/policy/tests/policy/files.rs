//! Policy files, as people save and mistype them.

use caisson_policy::{PolicySpec, RuleSpec};

use crate::{fault, spec};

const CLEAN: &str = r#"# Für den Agenten
allow = [
  "docs.example.com",
  { host = "api.example.com", ports = [443], methods = ["GET", "POST"], paths = ["/v1/**"],
    inject = [{ secret = "example", header = "Authorization", format = "Bearer {}", env = "KEY" }] },
  { host = "files.example.com", query = false, headers = ["Accept", "Range"], max_body = 0 },
  { host = "db.internal", ports = [5432], mode = "tcp", private = true },
  { host = "*.forum.example", methods = ["GET"], taints = true, when_tainted = "keep" },
]
deny = ["admin.example.com"]
grants = ["pip", { tool = "git", url = "https://git.example.com/a/b", push = ["refs/heads/x/*"] }]
budget = { bytes_out = 1048576, requests = 5000 }
"#;

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let json = serde_json::to_string_pretty(&spec(CLEAN)).unwrap();
    for text in [CLEAN, &json] {
        let wide =
            |text: &str, unit: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(unit).collect();
        let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let forms: [Vec<u8>; 6] = [
            wide(&marked, u16::to_le_bytes),
            wide(&marked, u16::to_be_bytes),
            wide(text, u16::to_le_bytes),
            marked.into_bytes(),
            text.replace('\n', "\r").into_bytes(),
            text.chars().map(|it| u8::try_from(it).unwrap()).collect(),
        ];
        for bytes in forms {
            assert_eq!(PolicySpec::parse(&bytes, "policy"), Ok(spec(CLEAN)));
        }
    }
    let error = PolicySpec::parse(b"allow = [{ host = 'a.test', paths = ['/caf\xe9'] }]", "p");
    assert!(error.unwrap_err().to_string().contains("save the file as UTF-8"));
}

#[test]
fn case_and_stray_spaces_change_nothing() {
    let mut text = CLEAN.to_owned();
    for (clean, typed) in [
        ("\"docs.example.com\"", "\" Docs.Example.COM. \""),
        ("\"api.example.com\"", "\"API.example.com\\t\""),
        ("\"GET\"", "\" get\""),
        ("\"/v1/**\"", "\"/v1/** \""),
        ("\"tcp\"", "\"TCP \""),
        ("\"keep\"", "\"Keep\""),
        ("\"pip\"", "\" PIP\""),
        ("\"example\"", "\"example \""),
        ("deny", "Deny"),
    ] {
        text = text.replace(clean, typed);
    }
    assert_eq!(spec(&text), spec(CLEAN));
}

#[test]
fn what_is_written_out_reads_back() {
    assert_eq!(spec(&spec(CLEAN).to_toml()), spec(CLEAN));
    assert_eq!(spec(""), PolicySpec::default());
    assert_eq!(spec("[[allow]]\nhost = 'a.test'").to_toml(), "allow = [\n  \"a.test\",\n]\n");
}

#[test]
fn a_url_where_a_host_belongs_is_understood_or_explained() {
    let rule = |text: &str| text.parse::<RuleSpec>().map_err(|error| error.to_string());
    assert_eq!(rule("HTTPS://A.test/").unwrap(), rule("a.test:443").unwrap());
    assert_eq!(rule("http://a.test:8080").unwrap(), rule("a.test:8080").unwrap());
    for (text, advice) in [
        ("https://a.test/v1/", r#"{ host = "a.test", paths = ["/v1/**"] }"#),
        ("postgres://a.test:5432", r#"mode = "tcp""#),
        ("https://me:hunter2@a.test", "`inject`"),
        ("a.test/v1", "a path in `paths`"),
        (".a.test", "write `*.a.test`"),
        ("api-*.a.test", "only for the whole start"),
        ("a.test:70000", "1 to 65535"),
        ("10.1.2.3/8", "`10.1.2.3` or `10.0.0.0/8`"),
    ] {
        let error = rule(text).unwrap_err();
        assert!(error.contains(advice) && !error.contains("hunter2"), "{error}");
    }
    assert!(fault("allow = [{ host = 'https://a.test/v1' }]").contains("paths = ["));
}

#[test]
fn a_tables_host_means_what_the_same_string_does_alone() {
    for (list, written, meant) in [
        ("allow", "host = 'A.test:8443'", "host = 'a.test', ports = [8443]"),
        ("allow", "ports = [8443], host = '*.a.test:8443'", "host = '*.a.test', ports = [8443]"),
        (
            "allow",
            "host = 'a.test:22', mode = 'tcp'",
            "host = 'a.test', ports = [22], mode = 'tcp'",
        ),
        ("allow", "host = '[2001:db8::1]:8443'", "host = '2001:db8::1', ports = [8443]"),
        ("allow", "host = 'https://a.test/'", "host = 'a.test', ports = [443]"),
        ("deny", "host = 'a.test:8443'", "host = 'a.test', ports = [8443]"),
        ("deny", "host = 'https://a.test'", "host = 'a.test'"),
    ] {
        let [written, meant] = [written, meant].map(|it| spec(&format!("{list} = [{{ {it} }}]")));
        assert_eq!(written, meant);
    }
    assert_eq!(spec(r#"{"allow": [{"host": "a.test:8443"}]}"#), spec("allow = ['a.test:8443']"));
    assert_eq!(spec("allow = [{ host = '2001:db8::1:80' }]").allow[0].ports, None);
    assert!(fault("deny = [{ host = 'a.test:1', ports = [1, 2] }]").contains("names port 1, and"));
    let error = fault("[[allow]]\nname = 'a'\nhost = 'a.test:0'");
    assert!(error.starts_with("policy.toml:3: ") && error.contains("1 to 65535"), "{error}");
}

#[test]
fn an_error_gives_its_line_and_the_field_that_was_meant() {
    let meant = "unknown field `hots`; did you mean `host`?";
    assert_eq!(
        fault("allow = [\n'a.test',\n\n{ hots = 'b.test' }]"),
        format!("policy.toml:4: {meant}")
    );
    assert_eq!(fault("{\"allow\": [\n{\"hots\": 1}]}"), format!("policy.toml:2: {meant}"));
    assert!(
        fault("allow = [\n'a.test',\n'a b']").starts_with("policy.toml:3: `a b` is not a host")
    );
    assert!(fault("network = 1").contains("expected one of `allow`, `deny`, `grants`, `budget`"));
    assert!(fault("allow = [\u{201c}a.test\u{201d}]").contains("curly quotes"));
    assert!(fault("```toml\nallow = []\n```").contains("Markdown fence"));
    assert!(fault(&" ".repeat((1 << 20) + 1)).contains("larger than 1048576 bytes"));
}

#[test]
fn fields_that_contradict_each_other_are_refused() {
    for (fields, advice) in [
        ("mode = 'tcp'", "needs `ports`"),
        ("mode = 'tls', paths = ['/a']", "`paths` cannot be enforced in `tls` mode"),
        ("mode = 'tpc'", "did you mean `tcp`?"),
        ("ports = [0]", "not a port"),
        ("methods = ['GET, POST']", "list each"),
        ("methods = ['*']", "leave `methods` out"),
        ("methods = ['GET.']", "not a method"),
        ("ports = ['443']", "with no quotes"),
        ("push = ['main']", "not a full ref"),
        ("query = 'no'", "true, false, or a list"),
        ("set_headers = { Host = 'b.test' }", "writes `host` itself"),
        ("inject = [{ secret = 'k', format = 'Bearer' }]", "needs one `{}`"),
        ("inject = [{ secret = 'k', basic_user = 'u', header = 'X' }]", "takes the place of"),
        ("inject = [{ secret = 'k', format = \"{}\\r\\nX: y\" }]", "control character"),
        ("budget = { request = 1 }", "did you mean `requests`?"),
    ] {
        let error = fault(&format!("\nallow = [{{ host = 'a.test', {fields} }}]"));
        assert!(error.starts_with("policy.toml:2: ") && error.contains(advice), "{error}");
    }
    assert!(fault("deny = [{ host = 'a.test', max_body = 1 }]").contains("no meaning in `deny`"));
    assert!(
        fault("allow = [{ host = '192.0.2.1', inject = [{ secret = 'k' }] }]")
            .contains("host name")
    );
}
