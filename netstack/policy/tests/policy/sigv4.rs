//! Which requests the daemon signs.

use caisson_policy::{CredentialRequest, Policy, PolicySpec, Target, Unsigned};

const S3: &str = "inject = [{ secret = 'k', sigv4 = { service = 's3', region = 'r' } }]";

fn compile(rules: &str) -> Result<Policy, String> {
    let text = format!("allow = [{}]", rules.replace("S3", S3));
    let spec = PolicySpec::parse(text.as_bytes(), "p.toml").map_err(|it| it.to_string())?;
    Policy::compile(&spec).map_err(|it| it.to_string())
}

/// `request` is `METHOD HOST/PATH`, and then a line for each header. Gives the reason and the words
/// of a refusal.
fn refusal(rules: &str, request: &str, body: Option<&str>) -> Option<String> {
    let mut lines = request.lines();
    let (method, url) = lines.next().unwrap().split_once(' ').unwrap();
    let (host, uri) = url.split_at(url.find('/').unwrap());
    let headers = lines.map(|line| line.split_once(": ").unwrap());
    let unsigned = Some(Unsigned {
        method: method.into(),
        uri: uri.into(),
        names_port: false,
        headers: headers.map(|(name, value)| (name.into(), value.into())).collect(),
        digest: Some([0; 32]),
        body: body.map(Into::into),
    });
    let target = Target { host: host.parse().unwrap(), port: 443 };
    let asked = CredentialRequest { secret: "k".into(), target, unsigned };
    compile(rules).unwrap().judge_signature(&asked, false).err().map(|it| it.to_string())
}

fn copies(rules: &str, to: &str, source: &str) -> bool {
    let refusal = refusal(rules, &format!("PUT {to}\nx-amz-copy-source: {source}"), None);
    refusal.inspect(|it| assert!(it.contains("x-amz-copy-source"), "{it}")).is_none()
}

#[test]
fn a_copys_source_is_judged_as_a_path_is() {
    let rules = "{ host = 'store.test', paths = ['/mine/**', '/docs/*.md'], S3 }";
    for source in ["mine/a", "/mine/a/b%20c?versionId=3.x", "mine%2Fa%2Fb", "docs/a.md"] {
        assert!(copies(rules, "store.test/mine/x", source), "{source}");
    }
    for source in [
        "theirs/a",
        "mine/../theirs/a",
        "mine/%2e%2e/theirs/a",
        "mine%2F..%2Ftheirs%2Fa",
        "mine/a?versionId=%2F..%2F..%2Ftheirs",
        "//theirs/a",
        "mine",
        "mine2/a",
        "docs/a.txt%3FversionId=.md",
        "docs/a.txt?x=.md",
        "arn:aws:s3:r:1:accesspoint/mine/object/a",
        "https://store.test/theirs/a",
        "mine/a\nx-amz-copy-source: theirs/a",
    ] {
        assert!(!copies(rules, "store.test/mine/x", source), "{source}");
    }
}

#[test]
fn a_rule_for_one_buckets_own_host_opens_no_other_bucket() {
    for host in ["mine.s3.r.aws.test", "mine.s3-r.aws.test", "mine.spaces.test"] {
        let (rules, to) = (format!("{{ host = '{host}', S3 }}"), format!("{host}/theirs/x"));
        assert!(copies(&rules, &to, "mine/a") && !copies(&rules, &to, "theirs/a"), "{host}");
        assert!(!copies(&rules, &to, "mine/../theirs/a"), "{host}");
    }
    let rules =
        "{ host = 'mine.s3.aws.test', paths = ['/data/**'], S3 }, { host = 'a.b.s3.aws.test', S3 }";
    for (source, is_allowed) in
        [("mine/data/a", true), ("a.b/c", true), ("data/a", false), ("mine/a", false)]
    {
        assert_eq!(copies(rules, "mine.s3.aws.test/data/x", source), is_allowed, "{source}");
    }
    assert!(copies("{ host = 's3.aws.test', S3 }", "s3.aws.test/mine/x", "any/a"));
}

#[test]
fn a_copy_sheds_nothing_that_a_read_of_its_source_would_bring() {
    let other_key = S3.replace("'k'", "'j'");
    for (rest, is_allowed) in [
        ("methods = ['GET'], S3", true),
        ("methods = ['PUT'], S3", false),
        ("methods = ['GET']", false),
        (&other_key, false),
        ("taints = true, S3", false),
        ("ask = true, S3", false),
    ] {
        let rules = format!(
            "{{ host = 'store.test', paths = ['/mine/**'], S3 }}, \
             {{ host = 'store.test', paths = ['/other/**'], {rest} }}"
        );
        assert_eq!(copies(&rules, "store.test/mine/x", "other/a"), is_allowed, "{rest}");
    }
}

#[test]
fn what_would_carry_the_keys_rights_away_is_refused_by_name() {
    let rules = "{ host = 's3.test', S3 }";
    for (request, words) in [
        (
            "PUT s3.test/b/k\nx-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD",
            "signed chunks",
        ),
        ("GET s3.test/b/k?X-Amz-Credential=a&X-Amz-Signature=b", "presigned"),
        ("GET s3.test/b/k?x-amz-%73ignature=b", "presigned"),
        ("GET s3.test/b/k?AWSAccessKeyId=a&Signature=b", "presigned"),
        ("PUT s3.test/b/k?X-Amz-Copy-Source=c/d", "must be a header"),
        ("PUT s3.test/b/k\nx_amz_copy_source: c/d", "with dashes"),
        ("PUT s3.test/b/k\nx-amz-acl: public-read", "ACL headers"),
        ("POST s3.test/b/k?uploads\nx-amz-grant-read: id=1", "ACL headers"),
        ("PUT s3.test/b/k?acl", "?acl"),
        ("PUT s3.test/b?policy=", "?policy"),
        ("POST s3.test/b\ncontent-type: multipart/form-data; boundary=x", "form"),
        ("POST s3.test/?delete\ncontent-type: application/x-www-form-urlencoded", "form"),
        ("GET s3.test/?session", "CreateSession"),
        ("GET s3.test/?Action=AssumeRole", "AssumeRole"),
    ] {
        let refusal = refusal(rules, request, None).unwrap_or_default();
        assert!(
            refusal.contains(words) && refusal.contains("signing_refused"),
            "{request}: {refusal}"
        );
    }
    for request in [
        "PUT s3.test/b/k\nx-amz-content-sha256: STREAMING-UNSIGNED-PAYLOAD-TRAILER\nx-amz-meta-a_b: c",
        "GET s3.test/b/k?acl",
        "GET s3.test/b?list-type=2&continuation-token=a&prefix=AssumeRole",
        "POST s3.test/b/k?uploadId=1",
        "POST s3.test/b?delete",
    ] {
        assert_eq!(refusal(rules, request, None), None);
    }
    let bound = "{ host = 's3.test', header_patterns = { X-Amz-Acl = 'private' }, S3 }";
    assert_eq!(refusal(bound, "PUT s3.test/b/k\nx-amz-acl: private", None), None);
}

#[test]
fn a_call_that_returns_keys_is_refused_wherever_it_is_named() {
    let rules = |service| format!("{{ host = 'aws.test', {} }}", S3.replace("s3", service));
    let form = "POST aws.test/\ncontent-type: application/x-www-form-urlencoded; charset=utf-8";
    let json = "POST aws.test/\ncontent-type: application/json";
    for (service, request, body, words) in [
        ("sts", form, Some("Action=GetCallerIdentity"), None),
        ("bedrock", json, Some(r#"{"text": "&Action=AssumeRole&"}"#), None),
        ("bedrock", json, None, None),
        (
            "sts",
            form,
            Some("Action=GetCallerIdentity&%41ction=GetSession%54oken"),
            Some("GetSessionToken"),
        ),
        ("sts", json, Some("Action=AssumeRole"), Some("AssumeRole")),
        ("any", form, Some("Action=CreateAccessKey"), Some("CreateAccessKey")),
        ("iam", form, None, Some("cannot be read")),
        (
            "ecr",
            "POST aws.test/\nx-amz-target: Registry_V2.GetAuthorizationToken",
            Some("{}"),
            Some("return keys"),
        ),
        (
            "codeartifact",
            "POST aws.test//v1/authorization-token?domain=d",
            Some(""),
            Some("return keys"),
        ),
    ] {
        let refusal = refusal(&rules(service), request, body);
        assert_eq!(refusal.is_some(), words.is_some(), "{request}: {refusal:?}");
        assert!(refusal.unwrap_or_default().contains(words.unwrap_or_default()));
    }
}

#[test]
fn a_vmm_gets_no_signature_for_what_the_rules_do_not_sign() {
    let rules = "{ host = 's3.test', methods = ['GET'], paths = ['/b/**'], S3 }, 'plain.test'";
    assert_eq!(refusal(rules, "GET s3.test/b/k", None), None);
    for request in
        ["PUT s3.test/b/k", "GET s3.test/c/k", "GET plain.test/b/k", "GET s3.test/b/k#/x"]
    {
        assert!(refusal(rules, request, None).is_some(), "{request}");
    }
}

#[test]
fn sigv4_is_checked_as_it_is_read() {
    let rule = |inject| {
        compile(&format!("{{ host = 'a.test', inject = [{{ secret = 'k', {inject} }}] }}"))
    };
    let tidied = rule("sigv4 = { Service = ' Sqs', region = 'EU-west-1 ' }").unwrap();
    assert_eq!(tidied.aws_variables()["AWS_REGION"], "eu-west-1");
    for (inject, words) in [
        ("sigv4 = { service = 's3' }", "region"),
        ("sigv4 = { service = 's3', region = 'a/b' }", "is no region"),
        ("sigv4 = { service = 's3', region = 'r' }, header = 'X'", "takes the place"),
        ("sigv4 = { service = 's3', region = 'r' } }, { secret = 'j'", "nothing else"),
    ] {
        assert!(rule(inject).unwrap_err().contains(words), "{inject}");
    }
}
