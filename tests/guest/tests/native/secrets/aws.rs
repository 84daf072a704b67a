//! AWS's signatures, against SeaweedFS, which checks them.

use std::collections::HashMap;
use std::fs;
use std::process::Command;

use caisson_guest_tests::{Daemon, Ran, World, files_holding, root, text};
use caisson_rig::Server;
use caisson_test_servers::S3;
use serde_json::{Value, json};

use super::{assert_answer, curl, with_curl};

/// SeaweedFS behind TLS, with the buckets `caisson` and `theirs`. The secret `data` has its keys.
struct Store {
    _s3: S3,
    front: Server,
    url: String,
    secret_key: String,
}

impl Store {
    fn start(world: &World, daemon: &Daemon) -> Self {
        let s3 = S3::start();
        let pass = format!(
            "client_max_body_size 0; location / {{ proxy_pass http://{}; proxy_http_version 1.1;
             proxy_set_header Host $http_host; proxy_request_buffering off; proxy_buffering off; }}",
            s3.address()
        );
        let front = Server::nginx_showing(&world.ca.identity(&["files.test"]), "ssl", &pass);
        let mut keys: HashMap<_, _> = s3.variables().into_iter().collect();
        let mut set =
            world.command(&["secret", "set", "data", "--host", "files.test", "--aws-env"]);
        Ran::of(set.envs(&keys), b"").ok();
        let url = format!("https://files.test:{}", front.port());
        let secret_key = keys.remove("AWS_SECRET_ACCESS_KEY").unwrap();
        let this = Self { _s3: s3, front, url, secret_key };

        // The control: with a rule for both buckets, a copy from one to the other works.
        let wide = with_curl(daemon, json!([this.rule(&["/caisson/**", "/theirs/**"])]));
        for (path, more) in [
            ("theirs", ""),
            ("theirs/plans", "-H 'Content-Type: text/plain' -d 'their plans'"),
            ("caisson/control", "-H 'x-amz-copy-source: theirs/plans'"),
        ] {
            assert_answer(&curl(&wide, &format!("-X PUT {}/{path} {more}", this.url)), 200, &[]);
        }
        wide.delete();
        this
    }

    fn rule(&self, paths: &[&str]) -> Value {
        let inject =
            json!({ "secret": "data", "sigv4": { "service": "s3", "region": "us-east-1" } });
        json!({ "host": "files.test", "ports": [self.front.port()], "paths": paths, "inject": [inject] })
    }

    fn arrived(&self) -> String {
        fs::read_to_string(self.front.dir().join("arrived")).unwrap()
    }
}

#[test]
fn a_request_is_signed_outside_the_guest_and_what_would_escape_its_rule_is_not() {
    let world = World::new();
    let daemon = world.serve();
    let store = Store::start(&world, &daemon);
    let sandbox = with_curl(&daemon, json!([store.rule(&["/caisson/**"])]));
    let ask = |path: &str, more: &str| curl(&sandbox, &format!("'{}/{path}' {more}", store.url));
    assert_answer(&ask("caisson/control", "-r 6-10"), 206, &["plans"]);
    assert_answer(&ask("caisson?list-type=2&prefix=con", ""), 200, &["<Key>control</Key>"]);
    for (path, more, words) in [
        ("theirs/denied", "", "path_not_allowed"),
        ("caisson/denied", "-X PUT -H 'x-amz-copy-source: /theirs/plans'", "x-amz-copy-source"),
        ("caisson/denied", "-X PUT -H 'x-amz-acl: public-read'", "ACL headers"),
        ("caisson/denied?X-Amz-Credential=a&X-Amz-Signature=b", "", "presigned URLs"),
        ("caisson/denied?session", "", "return keys"),
        (
            "caisson/denied",
            "-X PUT -H 'x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD'",
            "signed chunks",
        ),
    ] {
        assert_answer(&ask(path, more), 403, &[words]);
    }
    assert!(store.arrived().contains("control") && !store.arrived().contains("denied"));
    assert_eq!(sandbox.count_events("signing_refused"), 4);
    assert_eq!(
        sandbox.sh("echo $AWS_ACCESS_KEY_ID $AWS_REGION"),
        "CAISSONNOTAREALKEYID us-east-1\n"
    );

    // Another service's signature covers the body, be it short or long.
    let mut rule = store.rule(&["/caisson/**"]);
    rule["inject"][0]["sigv4"]["service"] = "execute-api".into();
    sandbox.call("PUT", "/policy", json!({ "allow": [rule] }).to_string()).bytes(200);
    for count in [10, 20_000] {
        sandbox.sh(&format!("seq {count} >/tmp/body"));
        assert_answer(&ask("caisson/body", "-T /tmp/body -H 'Content-Type: text/plain'"), 200, &[]);
    }
    assert_eq!(files_holding(&world.data(), store.secret_key.as_bytes()), ["secrets.db"]);
}

#[test]
#[ignore = "Python is slow under emulation; `make test-secrets` runs it"]
fn boto3_and_the_aws_cli_list_download_and_upload_in_parts_with_worthless_keys() {
    let world = World::with_base();
    let daemon = world.serve();
    let store = Store::start(&world, &daemon);
    let env = json!({ "AWS_ENDPOINT_URL": store.url, "PYTHONPATH": "/opt/aws" });
    let policy = json!({ "allow": [store.rule(&["/caisson/**"])] });
    let sandbox = daemon.create(json!({ "image": "base", "env": env, "policy": policy }));
    let tar = Ran::of(&mut Command::new(root().join("tests/guest/aws-cached")), b"").ok();
    sandbox.call("PUT", "/archive?path=/opt", fs::read(tar.trim()).unwrap()).bytes(204);
    sandbox.call("PUT", "/files?path=/tmp/client.py", include_str!("aws_client.py")).bytes(204);
    let run = |line: &str| sandbox.wait(&sandbox.start(line));
    let ok = |line: &str| {
        let ran = run(line);
        assert_eq!(ran["exit_code"], 0, "{ran:#}");
        text(&ran["stdout"]).to_owned()
    };

    let reasons = ["path_not_allowed\n".repeat(3), "signing_refused\n".repeat(2)];
    assert_eq!(ok("python3 /tmp/client.py"), reasons.concat());
    let aws = "python3 -m awscli s3";
    ok(&format!("{aws} cp /tmp/big s3://caisson/cli/big"));
    ok(&format!("{aws} cp s3://caisson/cli/big /tmp/again && cmp /tmp/big /tmp/again"));
    assert!(ok(&format!("{aws} ls s3://caisson/cli/")).ends_with(" 11534336 big\n"));
    let copy = "api copy-object --copy-source theirs/plans --bucket caisson --key taken";
    for line in [format!("{aws} ls s3://theirs"), format!("{aws}{copy}")] {
        assert!(text(&run(&line)["stderr"]).contains("403"), "{line}");
    }
    let arrived = store.arrived();
    assert!(arrived.lines().any(|it| it.contains("/cli/big") && it.contains("partNumber=2")));
    assert_eq!((arrived.matches("/theirs").count(), arrived.matches("taken").count()), (2, 0));
    assert!(!ok("env").contains(&store.secret_key));
}
