//! What the first release stored still opens. These fixtures never change.

#![allow(clippy::unwrap_used)]

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use caisson_model::{Code, ListFilter, SandboxState, TraceFilter};
use caisson_service::{Caisson, Config};
use futures_util::{StreamExt, TryStreamExt, stream};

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
