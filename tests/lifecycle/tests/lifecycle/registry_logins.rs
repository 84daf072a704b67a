//! What keeps the operator's login to a registry from the keys whose grants use it.

use caisson_lifecycle_tests::{Api, TestHost};
use serde_json::{Value, json};

use crate::builds::key;

const LOGIN: &str = "registry:pip:0:registry.test";

/// A grant of pip, beside a rule that sends the caller's own secret to `host`.
fn beside_the_grant(host: &str) -> Value {
    let inject = json!([{ "secret": "guess", "header": "X-Guess" }]);
    let rule = json!({ "host": host, "paths": ["/echo"], "inject": inject });
    json!({ "policy": { "grants": ["pip"], "allow": [rule] } })
}

#[test]
fn a_keys_own_secret_cannot_test_guesses_at_a_registrys_login() {
    let mut host = TestHost::new();
    let urls = ["https://team:s3cr3t@registry.test/simple/", "https://files.test/"];
    host.config.registries = serde_json::from_value(json!({ "pip": urls })).unwrap();
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let operator = Api::new(&caisson);
        let key = key(&operator).await;
        let guess = json!({ "value": "Basic dGVhbTpz", "hosts": ["*.test"] }).to_string();
        for api in [&operator, &key] {
            api.call("PUT", "/v1/secrets/guess", guess.clone()).await.bytes(204);
        }
        let shared = async |api: &Api, new: Value| {
            let made = api.post("/v1/sandboxes", new).await.json(201);
            let vmm = machines.vmm_of(made["id"].as_str().unwrap()).unwrap();
            assert_eq!(vmm.secret(LOGIN).unwrap(), "s3cr3t");
            vmm.shared_secrets()
        };

        for host in ["registry.test", "*.test"] {
            let refused = key.post("/v1/sandboxes", beside_the_grant(host)).await;
            refused.problem(400, "cannot go to registry.test");
        }
        // The gateway is told, so a guess that an earlier policy sent there masks nothing either.
        assert_eq!(shared(&key, beside_the_grant("other.test")).await, [LOGIN]);
        assert_eq!(shared(&operator, beside_the_grant("registry.test")).await, [""; 0]);
    });
}
