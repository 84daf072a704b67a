//! Single hosts' folders, and all that a user can read of one.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use caisson_lifecycle_tests::{Api, TestHost, pass};
use caisson_service::Caisson;
use serde_json::{Value, json};

use crate::fleet::files;

pub const HOST: &str = "allowed.test";
pub const SECRET: &str = "a-planted-secret";
pub const VARIABLE: &str = "a-planted-variable";

pub fn execute(host: &TestHost, database: &str, sql: &str) {
    let database = rusqlite::Connection::open(host.disk.path().join(database)).unwrap();
    database.execute_batch(sql).unwrap();
}

/// With the image `app`.
pub fn with_image() -> TestHost {
    let host = TestHost::new();
    let sql = "INSERT INTO images SELECT 'operator', 'app',
                   json_set(record, '$.info.name', 'app', '$.fingerprint', NULL) FROM images;
               INSERT INTO pins SELECT 'image/operator/app', layer FROM pins
                   WHERE holder = 'image//busybox'";
    execute(&host, "caisson.db", sql);
    host
}

pub async fn create_job(api: &Api) -> Value {
    let policy = json!({ "allow": [HOST], "budget": { "requests": 3 } });
    let new = json!({ "name": "job", "image": "app", "env": { "A": VARIABLE }, "policy": policy,
                      "ttl_seconds": 80_000 });
    api.with("idempotency-key", "k").post("/v1/sandboxes", new).await.json(201)
}

pub async fn put_secret(api: &Api, value: &str) {
    let secret = json!({ "value": value, "hosts": [HOST] }).to_string();
    assert!(api.call("PUT", "/v1/secrets/token", secret).await.status < 300);
}

/// Gives the folder one of everything, stops its daemon, and returns the token of its key.
pub fn fill(host: &mut TestHost) -> String {
    let machines = host.machines.clone();
    host.run(async |caisson| {
        let api = Api::new(&caisson);
        let key = api.post("/v1/keys", json!({ "name": "team" })).await.json(201);
        put_secret(&api, SECRET).await;
        let job = create_job(&api).await;
        let id = job["id"].as_str().unwrap();
        assert!(machines.request(id, HOST).await && !machines.request(id, "denied.test").await);
        let long = format!("echo {}", "long ".repeat(4000));
        for new in [
            json!({ "shell": long }),
            json!({ "shell": "echo a; sleep 50000", "background": true }),
        ] {
            assert!(api.post("/v1/sandboxes/job/commands", new).await.status < 300);
        }
        api.call("PUT", "/v1/sandboxes/job/files?path=/file", "content").await;
        api.post("/v1/sandboxes/job/snapshots", json!({ "name": "first" })).await.json(201);
        api.post("/v1/sandboxes/job/taint", json!({ "reason": "read a page" })).await.json(200);
        caisson.sandbox("job").await.unwrap().token_seed("digest").await.unwrap();
        for name in ["failed", "deleted"] {
            api.post("/v1/sandboxes", json!({ "name": name })).await.json(201);
            let route = format!("/v1/sandboxes/{name}/commands");
            api.post(&route, json!({ "shell": "echo last words" })).await.json(200);
        }
        machines.vmm_of(caisson.sandbox("failed").await.unwrap().id()).unwrap().reboot();
        api.call("DELETE", "/v1/sandboxes/deleted", ()).await.bytes(204);
        pass(5).await;
        caisson.close().await;
        key["token"].as_str().unwrap().into()
    })
}

/// What a user reads of a folder that [`fill`] filled, without waking anything.
pub async fn everything(caisson: &Caisson) -> BTreeMap<String, Value> {
    let (api, mut all) = (Api::new(caisson), BTreeMap::new());
    let mut read = async |route: String| {
        let answer = api.get(&format!("/v1/{route}")).await.json(200);
        all.insert(route, answer.clone());
        answer
    };
    for list in ["sandboxes", "snapshots", "keys", "secrets", "sandboxes/job/policy"] {
        read(list.into()).await;
    }
    for name in ["job", "failed", "deleted"] {
        read(format!("sandboxes/{name}/trace")).await;
        for command in read(format!("sandboxes/{name}/commands")).await["items"].as_array().unwrap()
        {
            read(format!("sandboxes/{name}/commands/{}", command["id"].as_str().unwrap())).await;
        }
    }
    let image = caisson.images().await.unwrap().into_iter().find(|image| image.name == "app");
    all.insert("image".into(), json!(image.unwrap()));
    all.insert("seeds".into(), json!(caisson.all_token_seeds().await.unwrap()));
    all.insert("reply".into(), create_job(&api).await);
    all
}

/// Each file but the locks.
pub fn contents(host: &TestHost) -> BTreeMap<PathBuf, Vec<u8>> {
    let root = host.disk.path();
    let read = |path: PathBuf| (path.strip_prefix(root).unwrap().into(), fs::read(&path).unwrap());
    files(root).into_iter().filter(|path| !path.starts_with(root.join("run"))).map(read).collect()
}

pub fn copy(host: &TestHost) -> TestHost {
    let mut copy = TestHost::empty();
    copy.config.key_file.clone_from(&host.config.key_file);
    for (name, bytes) in contents(host) {
        let path = copy.disk.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, bytes)).unwrap();
    }
    copy
}

/// As the first release left it. Its fixture has no layers, so each is an empty disk's.
pub fn released() -> TestHost {
    let host = TestHost::empty();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../api/tests/fixtures/v1");
    for name in ["caisson", "secrets"] {
        let sql = fs::read_to_string(fixtures.join(format!("{name}.sql"))).unwrap();
        execute(&host, &format!("{name}.db"), &sql);
    }
    let root = host.disk.path();
    let output = root.join("output/sbx_2b1d0de3792025dd5979");
    fs::create_dir_all(&output).and_then(|()| fs::create_dir(root.join("layers"))).unwrap();
    fs::copy(fixtures.join("stdout"), output.join("cmd_3e18af5d912e92b4c62b.out")).unwrap();
    let layer = &fs::read(fixtures.join("export.tar")).unwrap()[2048..][..4100];
    let database = rusqlite::Connection::open(root.join("caisson.db")).unwrap();
    let mut ids = database.prepare("SELECT id FROM layers").unwrap();
    for id in ids.query_map([], |row| row.get::<_, String>(0)).unwrap() {
        fs::write(root.join("layers").join(id.unwrap()), layer).unwrap();
    }
    host
}
