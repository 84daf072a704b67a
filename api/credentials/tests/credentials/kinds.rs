//! What each kind of secret asks of its service, and who gets the result.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use caisson_catalog::keys;
use caisson_model::{Code, KeyId, Owner, SecretSharing, Time};
use caisson_policy::Unsigned;
use caisson_rig::{Outcome, basic};
use serde_json::{Value, from_value, json};

use crate::fleet::{Fleet, ask, header, put, token};

fn granting(_: usize) -> (u16, String) {
    (200, json!({ "access_token": "at" }).to_string())
}

fn issue(fleet: &Fleet, id: &str, name: &str) -> Owner {
    let key = json!({ "id": id, "name": name, "quota": {}, "created_at": Time::now() });
    let key = from_value(key).unwrap();
    fleet.catalog().records.blocking().write(|db| keys::add(db, id, &key)).unwrap();
    KeyId::from(id.to_owned()).into()
}

#[tokio::test]
async fn a_client_logs_in_as_its_server_wants() {
    let fleet = Fleet::start();
    let (service, host) = (fleet.service(granting), fleet.host().await);
    let mut client = service.client();
    client["refresh_token"] = Value::Null;
    (client["scopes"], client["parameters"]) = (json!(["a", " b"]), json!({ "audience": "x&y=z" }));
    for in_body in [false, true] {
        client["secret_in_body"] = in_body.into();
        put(&host, json!({ "oauth2": client })).await.unwrap();
        token(&host).await.unwrap();
    }
    let start = "grant_type=client_credentials&scope=a+b&audience=x%26y%3Dz";
    let requests = service.requests.lock();
    let sent: Vec<_> = requests.iter().map(|it| (header(&it.0, "authorization"), &*it.1)).collect();
    let in_body = format!("{start}&client_id=a%3Ab&client_secret=s3cret");
    assert_eq!(sent, [(&*basic("a%3Ab", "s3cret"), start), ("", &*in_body)]);
}

#[tokio::test]
async fn a_token_service_is_judged_as_any_upstream_is() {
    let fleet = Fleet::start();
    let (service, host) = (fleet.service(granting), fleet.host().await);
    let (key, mut client) = (issue(&fleet, "key_1", "ann"), service.client());
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    client["token_url"] = format!("https://{}", listener.local_addr().unwrap()).into();
    put(&host, json!({ "oauth2": client })).await.unwrap();
    assert!(token(&host).await.unwrap_err().contains("is not public"));
    assert!(listener.accept().is_err());

    // The name is listed without ports, so a key reaches only 80 and 443.
    let mut secret = json!({ "oauth2": service.client(), "hosts": ["api.test"] });
    host.put(&key, "s", from_value(secret.clone()).unwrap()).await.unwrap();
    let refused = ask(&host, (&key, "api.test"), json!({ "secret": "s" }), None).await.unwrap_err();
    assert!(refused.contains("not among the ports") && service.requests.lock().is_empty());
    secret["private"] = true.into();
    let refused = host.put(&key, "s", from_value(secret).unwrap()).await.unwrap_err();
    assert_eq!(refused.code(), Code::Forbidden);

    client["token_url"] = service.url().replace("tokens.test", "127.0.0.1").into();
    put(&host, json!({ "oauth2": client, "private": true })).await.unwrap();
    assert_eq!(token(&host).await.unwrap(), "at");
}

#[tokio::test]
async fn a_vmm_gets_a_token_only_where_both_its_policy_and_the_secret_send_it() {
    let fleet = Fleet::start();
    let (service, host) = (fleet.service(granting), fleet.host().await);
    let (operator, ann) = (Owner::operator(), issue(&fleet, "key_1", "ann"));
    put(&host, json!({ "oauth2": service.client(), "keys": ["ann"] })).await.unwrap();
    let plain = json!({ "secret": "s" });
    for (who, inject, words) in [
        ((&operator, "third.test"), plain.clone(), "no rule"),
        ((&operator, "api.test"), json!({ "secret": "t" }), "no rule"),
        ((&operator, "other.test"), plain.clone(), "is bound to api.test"),
        ((&ann, "api.test"), json!({ "secret": "s", "header": "X" }), "is shared"),
        ((&issue(&fleet, "key_2", "bob"), "api.test"), plain.clone(), "not set"),
    ] {
        assert!(ask(&host, who, inject, None).await.unwrap_err().contains(words), "{words}");
    }
    assert!(service.requests.lock().is_empty());
    ask(&host, (&ann, "api.test"), plain.clone(), None).await.unwrap();
    assert!(host.get(&ann, "s", "api.test".parse().unwrap()).await.is_err());

    fleet.host().await.share(&operator, "s", SecretSharing::default()).await.unwrap();
    assert!(host.changed_elsewhere().await.unwrap());
    assert!(ask(&host, (&ann, "api.test"), plain, None).await.unwrap_err().contains("not set"));
    assert_eq!((token(&host).await.unwrap(), service.requests.lock().len()), ("at".into(), 1));
}

#[tokio::test]
async fn a_github_app_signs_a_claim_that_openssl_verifies() {
    let (fleet, folder) = (Fleet::start(), tempfile::tempdir().unwrap());
    let openssl = |line: &str| {
        Outcome::of(Command::new("openssl").args(line.split(' ')).current_dir(&folder)).ok()
    };
    let created = json!({ "token": "ghs_1", "expires_at": Time::after_seconds(3600) });
    let (service, host) = (fleet.service(move |_| (201, created.to_string())), fleet.host().await);
    openssl("genrsa -out key 2048");
    let narrowed = json!({ "repositories": ["app"], "permissions": { "contents": "read" } });
    let mut app = narrowed.clone();
    (app["app_id"], app["installation_id"]) = (json!("7"), json!(42));
    app["api_url"] = (service.url() + "/api/v3/").into();
    let (old, new) = (openssl("rsa -in key -traditional"), openssl("rsa -in key"));
    for pem in [format!("\u{feff}{}", old.replace('\n', "\r\n")), new.replace('\n', "\\n")] {
        app["private_key"] = pem.into();
        put(&host, json!({ "github_app": app })).await.unwrap();
        assert_eq!([token(&host).await.unwrap(), token(&host).await.unwrap()], ["ghs_1"; 2]);
        let [(head, body)] =
            <[_; 1]>::try_from(std::mem::take(&mut *service.requests.lock())).unwrap();
        assert!(head.starts_with("POST /api/v3/app/installations/42/access_tokens "), "{head}");
        assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), narrowed);

        let jwt = header(&head, "authorization").strip_prefix("Bearer ").unwrap();
        let (signed, signature) = jwt.rsplit_once('.').unwrap();
        fs::write(folder.path().join("signed"), signed).unwrap();
        fs::write(folder.path().join("signature"), URL_SAFE_NO_PAD.decode(signature).unwrap())
            .unwrap();
        openssl("dgst -sha256 -prverify key -signature signature signed");
        let claims = URL_SAFE_NO_PAD.decode(signed.split_once('.').unwrap().1).unwrap();
        let claims: Value = serde_json::from_slice(&claims).unwrap();
        let [issued, end] = ["iat", "exp"].map(|it| claims[it].as_u64().unwrap());
        assert!(claims["iss"] == 7 && issued < Time::now().unix_ms() / 1000 && end - issued == 600);
    }
}

#[tokio::test]
async fn a_role_is_assumed_once_and_a_gateway_gets_only_signatures() {
    let fleet = Fleet::start();
    let assumed = format!(
        "<AssumeRoleResponse xmlns='https://sts.amazonaws.com/doc/2011-06-15/'><AssumeRoleResult>
         <Credentials><AccessKeyId>ASIA1</AccessKeyId><SecretAccessKey>r0le-key</SecretAccessKey>
         <SessionToken>\n  se55ion\n</SessionToken><Expiration>{}</Expiration></Credentials>
         </AssumeRoleResult></AssumeRoleResponse>",
        Time::after_seconds(3600)
    );
    let (service, host) = (fleet.service(move |_| (200, assumed.clone())), fleet.host().await);
    let mut keys = json!({ "access_key_id": "AKIA1", "secret_access_key": "l0ng-key" });
    (keys["role_arn"], keys["sts_url"]) = ("arn:aws:iam::1:role/a".into(), service.url().into());
    put(&host, json!({ "aws": keys })).await.unwrap();
    let inject = json!({ "secret": "s", "sigv4": { "service": "s3", "region": "r" } });
    let who = (&Owner::operator(), "api.test");
    for uri in ["/a", "/b"] {
        let request = Unsigned { method: "GET".into(), uri: uri.into(), ..Unsigned::default() };
        let given = ask(&host, who, inject.clone(), Some(request)).await.unwrap();
        let sent = json!(given).to_string();
        assert!(sent.contains("Credential=ASIA1/") && !sent.contains("-key"), "{sent}");
        assert!(sent.contains(r#"["x-amz-security-token","se55ion"]"#), "{sent}");
        let masked: Vec<_> = given.secrets.iter().map(|it| it.0.expose().len()).collect();
        assert_eq!(masked, [64, "se55ion".len()]);
    }
    assert_eq!(service.sent("RoleArn"), ["arn:aws:iam::1:role/a"]);
    let signed_by = header(&service.requests.lock()[0].0, "authorization").to_owned();
    assert!(signed_by.contains("Credential=AKIA1/") && signed_by.contains("/us-east-1/sts/"));
    assert!(ask(&host, who, inject, None).await.unwrap_err().contains("no rule"));
    assert!(token(&host).await.unwrap_err().contains("only sign"));
}

#[tokio::test]
async fn a_command_runs_once_for_all_hosts_and_its_failure_shows_none_of_its_output() {
    let (fleet, runs) = (Fleet::start(), tempfile::NamedTempFile::new().unwrap());
    let host = async |line: &str| {
        let command = json!({ "argv": ["sh", "-c", line, runs.path()] });
        let secret = json!({ "command": command, "hosts": ["api.test"], "keys": ["ann"] });
        fleet.host_on(&fleet.catalog(), json!({ "s": secret })).await.unwrap()
    };
    let line = r#"echo run >>"$0"; printf 'hvs.1\r\n'"#;
    let (a, b) = (host(line).await, host(line).await);
    assert_eq!(tokio::join!(token(&a), token(&b)), (Ok("hvs.1".into()), Ok("hvs.1".into())));
    for (id, name) in [("key_1", "ann"), ("key_2", "bob")] {
        let given =
            ask(&a, (&issue(&fleet, id, name), "api.test"), json!({ "secret": "s" }), None).await;
        assert_eq!(given.is_ok(), name == "ann");
    }
    assert_eq!(fs::read_to_string(&runs).unwrap(), "run\n");
    assert!(!fleet.postgres.dump().contains("hvs.1"));
    for (line, words) in [
        ("echo hvs.2; echo hvs.2 >&2; exit 3", "exit status: 3"),
        ("echo hvs.2; echo hvs.2", "one line"),
        ("yes hvs.2", "one line"),
    ] {
        let message = token(&host(line).await).await.unwrap_err();
        assert!(message.contains(words) && !message.contains("hvs"), "{message}");
    }
}

#[tokio::test]
async fn a_malformed_secret_is_refused_by_its_field_and_never_quoted() {
    let fleet = Fleet::start();
    let host = fleet.host().await;
    let with = |kind: &str, field: &str, value: Value| {
        let mut secret = json!({ "hosts": ["api.test"] });
        secret[kind] = match kind {
            "oauth2" => {
                json!({ "token_url": "https://a.test", "client_id": "a", "client_secret": "ZZ" })
            }
            "github_app" => json!({ "app_id": 1, "installation_id": 2, "private_key": "ZZ" }),
            _ => json!({ "access_key_id": "a", "secret_access_key": "ZZ" }),
        };
        secret[kind][field] = value;
        secret
    };
    for (secret, words) in [
        (with("oauth2", "token_url", json!("http://a.test")), "https://"),
        (with("oauth2", "token_url", json!("https://a:ZZ@a.test")), "a login"),
        (with("oauth2", "client_secret", json!("ZZ\nZZ")), "`client_secret` is one line"),
        (with("oauth2", "client_secret", Value::Null), "`refresh_token` or both"),
        (with("oauth2", "parameters", json!({ "grant_type": "ZZ" })), "cannot set `grant_type`"),
        (with("github_app", "app_id", json!(1)), "`private_key`"),
        (with("github_app", "installation_id", json!("../ZZ")), "is a number"),
        (with("github_app", "repositories", json!([])), "cannot be empty"),
        (with("aws", "role_arn", json!("ZZ")), "`role_arn`"),
        (with("aws", "external_id", json!("ZZ")), "need `role_arn`"),
        (json!({ "value": "ZZ", "env": "A", "hosts": ["a.test"] }), "give one of"),
        (json!({ "value": "ZZ", "hosts": ["*.a.test"], "keys": ["*"] }), "names each of its hosts"),
        (json!({ "value": "ZZ", "hosts": ["a.test"], "keys": ["nobody"] }), "no key"),
        (json!({ "value": "ZZ", "hosts": ["a.test"], "keys": ["*"], "format": "x" }), "`{}`"),
    ] {
        let error =
            host.put(&Owner::operator(), "s", from_value(secret).unwrap()).await.unwrap_err();
        let message = error.to_string();
        assert_eq!(error.code(), Code::InvalidRequest, "{message}");
        assert!(message.contains(words) && !message.contains("ZZ"), "{message}");
    }
    assert!(host.list(&Owner::operator()).await.unwrap().is_empty());
}
