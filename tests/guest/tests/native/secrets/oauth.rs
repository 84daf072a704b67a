//! Tokens of a real OAuth server, and of a program of the host.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::{SystemTime, UNIX_EPOCH};

use caisson_guest_tests::{Daemon, Ran, Sandbox, World, files_holding, root, text, until};
use caisson_rig::{Offer, Server};
use serde_json::{Value, json};

use super::{assert_answer, curl, is_long, with_curl};

const CLIENT_SECRET: &str = "the client's+secret/%";

struct Provider(Server);

impl Provider {
    fn start(world: &World, life: u64) -> Self {
        let install = &mut Command::new(root().join("tests/servers/install-oidc-provider"));
        let modules = Ran::of(install, b"").ok();
        let script = world.write("oidc_server.mjs", include_str!("oidc_server.mjs"));
        let line = format!("#!/bin/sh\nexec node {script:?} {:?} {life} \"$@\"\n", modules.trim());
        let program = world.write("oidc", line);
        fs::set_permissions(&program, fs::Permissions::from_mode(0o755)).unwrap();
        Self(Server::web_program(&world.ca, "other.test", Offer::Http1, &program))
    }

    fn url(&self, path: &str) -> String {
        format!("https://other.test:{}{path}", self.0.port())
    }

    fn rule(&self, secret: &str) -> Value {
        json!({ "host": "other.test", "ports": [self.0.port()], "inject": [{ "secret": secret }] })
    }

    fn client(&self) -> Value {
        json!({ "token_url": self.url("/token"), "client_id": "agent", "client_secret": CLIENT_SECRET })
    }

    fn grants(&self) -> Vec<Value> {
        self.0.log().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
    }
}

fn now_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis().try_into().unwrap()
}

#[test]
fn sandboxes_share_each_refresh_across_three_expiries_and_a_killed_daemon() {
    let (count, life) = if is_long() { (50, 120) } else { (4, 4) };
    let world = World::new();
    let provider = Provider::start(&world, life);
    let mut client = provider.client();
    client["refresh_token"] = fs::read_to_string(provider.0.dir().join("first")).unwrap().into();
    let daemon = world.serve();
    let set =
        &mut world.command(&["secret", "set", "user", "--host", "other.test", "--oauth2", "-"]);
    Ran::of(set, format!("\u{feff}{client:#}\r\n").as_bytes()).ok();
    let new = json!({ "memory_mib": 128, "policy": { "allow": [provider.rule("user")] } });
    let ids: Vec<_> = (0..count).map(|_| daemon.create(new.clone()).id).collect();

    let work = |daemon: &Daemon| {
        let ask = |sandbox: Sandbox| sandbox.sh(&format!("wget -qO- {}", provider.url("/me")));
        std::thread::scope(|threads| {
            for id in &ids {
                threads.spawn(|| assert_eq!(ask(daemon.sandbox(id)), r#"{"sub":"ann"}"#));
            }
        });
    };
    let await_expiry = || {
        let end = provider.grants().pop().unwrap()["at"].as_u64().unwrap() + life * 1000;
        until("the token to expire", || now_ms() > end);
    };
    let began = now_ms();
    work(&daemon);
    for _ in 0..3 {
        await_expiry();
        work(&daemon);
    }
    // On a slow machine one round may outlast a token, which is renewed at three quarters of its life.
    let (refreshes, most) = (provider.grants().len() as u64, 1 + (now_ms() - began) / (life * 750));
    println!("{count} sandboxes made {} requests with {refreshes} refreshes", 4 * count);
    assert!((4..=most).contains(&refreshes), "{refreshes} of at most {most}");

    // Without KVM, a running guest would end with its daemon.
    ids.iter().for_each(|id| drop(daemon.sandbox(id).change("suspend")));
    daemon.kill();
    let daemon = world.serve();
    await_expiry();
    work(&daemon);
    assert!(provider.grants().len() as u64 > refreshes);

    ids.iter().for_each(|id| daemon.sandbox(id).delete());
    let sandbox = with_curl(&daemon, json!([provider.rule("user")]));
    // Storing the secret again does not bring its first refresh token back.
    let again = json!({ "oauth2": client, "hosts": ["other.test"] });
    daemon.call("PUT", "/secrets/user", again.to_string()).bytes(204);
    assert_answer(&curl(&sandbox, &provider.url("/echo")), 200, &["Bearer ********"]);
    assert!(!provider.0.log().contains("refused"), "{}", provider.0.log());

    sandbox.snapshot(json!({}));
    let (grants, trace) = (provider.grants(), json!(sandbox.trace("")).to_string());
    let tokens = grants.iter().flat_map(|it| [&it["access_token"], &it["refresh_token"]].map(text));
    for token in tokens.chain([CLIENT_SECRET]) {
        assert!(!daemon.log().contains(token) && !trace.contains(token));
    }
    let last = grants.last().unwrap();
    for token in [&last["access_token"], &last["refresh_token"]].map(text) {
        assert_eq!(files_holding(&world.data(), token.as_bytes()), ["secrets.db"]);
    }
}

#[test]
fn a_client_and_a_command_give_tokens_and_a_refusal_is_a_502_that_names_the_secret() {
    let world = World::new();
    let provider = Provider::start(&world, 600);
    let print = world.write("print", "#!/bin/sh\necho run >>\"$0.runs\"\necho hvs.Zq81x4f9aKk2\n");
    fs::set_permissions(&print, fs::Permissions::from_mode(0o755)).unwrap();
    world
        .configure("[secrets.vault]\nhosts = ['allowed.test']\ncommand = { argv = ['./print'] }\n");
    let daemon = world.serve();
    let put = |secret: Value| daemon.call("PUT", "/secrets/app", secret.to_string());
    let (hosts, mut client) = (["other.test"], provider.client());
    put(json!({ "oauth2": client, "hosts": hosts })).bytes(204);
    let vault = world.rule("allowed.test", json!({ "inject": [{ "secret": "vault" }] }));
    let sandbox = with_curl(&daemon, json!([provider.rule("app"), vault]));

    let twice = format!("{0} {0}", provider.url("/echo"));
    assert_answer(&curl(&sandbox, &twice), 200, &["Bearer ********"]);
    assert_eq!(
        provider.grants().iter().map(|it| &it["grant"]).collect::<Vec<_>>(),
        ["client_credentials"]
    );
    assert_answer(
        &curl(&sandbox, &format!("https://{0}/ https://{0}/", world.host("allowed.test"))),
        200,
        &[],
    );
    let seen = world.site.requests_to("allowed.test");
    assert_eq!(seen[1].header("authorization"), Some("Bearer hvs.Zq81x4f9aKk2"));
    assert_eq!(fs::read_to_string(world.path("print.runs")).unwrap(), "run\n");
    assert_eq!(files_holding(&world.data(), b"hvs.Zq81x4f9aKk2"), [""; 0]);

    client["client_secret"] = "wr0ng-s3cret".into();
    put(json!({ "oauth2": client, "hosts": hosts })).bytes(204);
    let answer = curl(&sandbox, &provider.url("/echo"));
    assert_answer(&answer, 502, &["`app`", "invalid_client", "secret_unavailable"]);
    assert!(!answer.contains("wr0ng"));

    let command = json!({ "command": { "argv": ["true"] }, "hosts": hosts });
    put(command).problem(400, "invalid_request", &["never taken over HTTP"]);
    client["client_secret"] = 8_675_309.into();
    let mistyped = put(json!({ "oauth2": client, "hosts": hosts })).json(400);
    let detail = text(&mistyped["detail"]);
    assert!(
        detail.starts_with("`oauth2.client_secret` must be a string")
            && !detail.contains("8675309")
    );
    world.cli(&["secret", "rm", "vault"]).refused(1, &["in the configuration"]);
}
