//! What each release stored still opens. These fixtures never change.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use caisson_model::{Code, ListFilter, SandboxState, TraceFilter};
use caisson_service::fleet::Subject;
use caisson_service::{Caisson, Config};
use caisson_test_servers::Postgres;
use futures_util::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tempfile::TempDir;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1").join(name)
}

async fn open(folder: &Path) -> caisson::Result<Caisson> {
    Caisson::open_daemon(Config { data_dir: Some(folder.into()), ..Config::default() }, 1).await
}

fn execute(database: &Path, sql: &str) {
    rusqlite::Connection::open(database).unwrap().execute_batch(sql).unwrap();
}

fn folder_of_version_1() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for name in ["caisson", "secrets"] {
        let sql = fs::read_to_string(fixture(&format!("{name}.sql"))).unwrap();
        execute(&folder.path().join(name).with_extension("db"), &sql);
    }
    folder
}

#[tokio::test]
async fn the_upgrade_moves_variables_and_seeds_to_the_secrets_and_waits_for_older_processes() {
    let folder = folder_of_version_1();
    execute(
        &folder.path().join("caisson.db"),
        r#"INSERT INTO sandboxes SELECT 2, 'sbx_old', owner, runtime, NULL, 1000,
               json_set(record, '$.info.id', 'sbx_old', '$.info.env.A', 'of-the-deleted') FROM sandboxes;
           UPDATE sandboxes SET record = json_set(record, '$.info.env.A', 'of-the-sandbox',
               '$.terms.seeds.digest', 'the-seed') WHERE name = 'job';
           UPDATE snapshots SET record = json_set(record, '$.env.A', 'of-the-snapshot');
           INSERT INTO replies VALUES ('operator', 'k', 0, json_object('request', '', 'status', 201,
               'body', '{"id":"sbx_old","env":{"A":"of-the-deleted"}}'));"#,
    );
    fs::create_dir(folder.path().join("run")).unwrap();
    let older = fs::File::create(folder.path().join("run/run_older.lock")).unwrap();
    older.lock().unwrap();
    let refusal = open(folder.path()).await.unwrap_err();
    assert!(refusal.to_string().contains("an older caisson"), "{refusal}");
    drop(older);

    let caisson = open(folder.path()).await.unwrap();
    assert_eq!(
        caisson.sandbox("job").await.unwrap().info().await.unwrap().env["A"],
        "of-the-sandbox"
    );
    let holding = |needle: &str| -> Vec<_> {
        let files = fs::read_dir(folder.path()).unwrap().map(Result::unwrap);
        let holds = |bytes: Vec<u8>| memchr::memmem::find(&bytes, needle.as_bytes()).is_some();
        files
            .filter(|file| fs::read(file.path()).is_ok_and(holds))
            .map(|file| file.file_name())
            .collect()
    };
    for moved in ["of-the-sandbox", "of-the-snapshot", "the-seed"] {
        assert_eq!(holding(moved), ["secrets.db"], "{moved}");
    }
    assert_eq!(holding("of-the-deleted"), [""; 0]);
    // It stored no expiry, so the daemon's retention counts, from its deletion in 1970.
    let purged = async {
        while caisson.sandbox("sbx_old").await.is_ok() {
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(600), purged).await.unwrap();
    caisson.close().await;
}

#[tokio::test]
async fn a_data_folder_of_version_1_opens_whole_and_a_newer_one_is_refused() {
    let folder = folder_of_version_1();
    let caisson = open(folder.path()).await.unwrap();

    let sandbox = caisson.sandbox("job").await.unwrap();
    let info = sandbox.info().await.unwrap();
    assert_eq!((info.state, info.tainted), (SandboxState::Suspended, true));
    assert_eq!((info.spent.requests, info.labels["run"].as_str()), (1, "1"));
    assert_eq!(sandbox.policy().unwrap().allow.len(), 1);

    let command = sandbox.commands(&ListFilter::default()).await.unwrap().items.remove(0);
    let output = folder.path().join("output").join(&*info.id);
    fs::create_dir(&output).unwrap();
    fs::copy(fixture("stdout"), output.join(&*command.id).with_extension("out")).unwrap();
    let command = sandbox.command(&command.id).await.unwrap().info().await.unwrap();
    assert_eq!((command.stdout.as_str(), command.exit_code), ("hello\n", Some(1)));
    assert_eq!(command.denials[0].facts.host.as_deref(), Some("denied.test"));
    let trace = sandbox.trace(&TraceFilter::default()).await.unwrap().items;
    assert!(trace.iter().any(|event| event.tool_call_id.as_deref() == Some("call_1")));

    assert_eq!(caisson.snapshot("first").await.unwrap().info().sandbox, info.id);
    assert!(caisson.images().await.unwrap().iter().any(|image| image.name == "busybox"));
    assert_eq!(caisson.secrets().await.unwrap()[0].name, "example");
    assert_eq!(caisson.keys().await.unwrap()[0].name.as_deref(), Some("team"));
    caisson.close().await;

    execute(&folder.path().join("caisson.db"), "PRAGMA user_version = 9999");
    let refusal = open(folder.path()).await.unwrap_err();
    assert!(refusal.code() == Code::Corrupt && refusal.to_string().contains("upgrade caisson"));
}

#[tokio::test]
async fn an_export_of_version_1_is_imported_with_its_taint_and_its_layer() {
    let folder = tempfile::tempdir().unwrap();
    let caisson = open(folder.path()).await.unwrap();
    let archive = fs::read(fixture("export.tar")).unwrap();
    let snapshot =
        caisson.import(None, stream::iter([Ok(archive.clone().into())]).boxed()).await.unwrap();
    assert!(snapshot.info().tainted && snapshot.info().name.as_deref() == Some("disk"));

    let layer = |archive: &[u8]| {
        let mut archive = tar::Archive::new(archive);
        let mut bytes = Vec::new();
        std::io::copy(&mut archive.entries().unwrap().nth(1).unwrap().unwrap(), &mut bytes)
            .unwrap();
        bytes
    };
    let again: Vec<_> = snapshot.export().await.unwrap().try_collect().await.unwrap();
    assert_eq!(layer(&again.concat()), layer(&archive));
    caisson.close().await;
}

/// The folder of version 1, joined to a fleet whose host `a` was then killed with one event not yet
/// uploaded. Each layer is an empty disk's, and the two CAs are left out.
fn fleet_of_version_1() -> (Postgres, TempDir, Config) {
    let (postgres, folder) = (Postgres::start(), tempfile::tempdir().unwrap());
    let (root, fixtures) = (folder.path(), fixture("../fleet1"));
    postgres.query(&fs::read_to_string(fixtures.join("postgres.sql")).unwrap());
    let copied = Command::new("cp").arg("-r").arg(fixtures.join("bucket")).arg(root).status();
    assert!(copied.unwrap().success());
    fs::write(root.join("key"), "11".repeat(32)).unwrap();
    let fleet = json!({
        "database": postgres.url(),
        "bucket": format!("file://{}/bucket", root.display()),
        "key_file": root.join("key"),
        "advertise": "127.0.0.1:1",
        "name": "a",
    });
    let config = json!({ "data_dir": root.join("data"), "fleet": fleet });
    (postgres, folder, serde_json::from_value(config).unwrap())
}

/// Has this host take `job`, and gives the reason of its last event and its command's output.
async fn journal_of_job(caisson: &Caisson) -> (String, String) {
    let _visit = caisson.route(&Subject::Sandbox("job".into()), true).await.unwrap();
    let sandbox = caisson.sandbox("job").await.unwrap();
    let mut trace = sandbox.trace(&TraceFilter::default()).await.unwrap().items;
    assert_eq!(trace[4].facts.host.as_deref(), Some("denied.test"));
    let command = sandbox.command("cmd_3e18af5d912e92b4c62b").await.unwrap().info().await;
    (trace.pop().unwrap().facts.reason.unwrap(), command.unwrap().stdout)
}

#[tokio::test]
async fn a_fleet_of_version_1_opens_with_its_sealed_values_objects_and_segments() {
    let (postgres, _folder, config) = fleet_of_version_1();
    postgres.query("UPDATE sandboxes SET runtime = ''; DELETE FROM hosts");
    let caisson = Caisson::open_daemon(config, 1).await.unwrap();
    assert_eq!(journal_of_job(&caisson).await, ("suspended".into(), "hello\n".into()));
    let info = caisson.sandbox("job").await.unwrap().info().await.unwrap();
    assert_eq!((info.state, info.tainted, info.spent.requests), (SandboxState::Suspended, true, 1));
    assert_eq!(caisson.secrets().await.unwrap()[0].hosts, ["allowed.test"]);
    assert_eq!(caisson.keys().await.unwrap()[0].name.as_deref(), Some("team"));
    let export = caisson.snapshot("disk").await.unwrap().export().await.unwrap();
    export.try_collect::<Vec<_>>().await.unwrap();
    caisson.close().await;
}

#[tokio::test]
async fn a_journal_db_of_version_1_keeps_what_the_bucket_lacks_and_a_newer_one_is_refused() {
    let (_postgres, folder, config) = fleet_of_version_1();
    let database = folder.path().join("data/journal.db");
    let output = folder.path().join("data/output/sbx_2b1d0de3792025dd5979");
    fs::create_dir_all(&output).unwrap();
    fs::copy(fixture("stdout"), output.join("cmd_3e18af5d912e92b4c62b.out")).unwrap();
    execute(&database, &fs::read_to_string(fixture("../fleet1/journal.sql")).unwrap());
    let caisson = Caisson::open_daemon(config.clone(), 1).await.unwrap();
    assert_eq!(journal_of_job(&caisson).await, ("replaced".into(), "hello\n".into()));
    caisson.close().await;

    execute(&database, "PRAGMA user_version = 9999");
    let refusal = Caisson::open_daemon(config, 1).await.unwrap_err();
    assert!(refusal.to_string().contains("upgrade caisson"), "{refusal}");
}
