//! A join that is refused changes nothing.

use std::fs;

use caisson_lifecycle_tests::{Api, TestHost};
use caisson_service::Caisson;
use caisson_service::join::{Progress, join_fleet};
use serde_json::json;

use crate::fleet::{Fleet, block_on};
use crate::folder::{contents, copy, execute, fill, put_secret, released, with_image};

fn refused(fleet: &Fleet, host: &TestHost) -> String {
    fleet.join(host).unwrap_err().to_string()
}

#[test]
fn a_daemon_another_process_and_a_vmm_are_each_named() {
    let (fleet, mut host) = (Fleet::new(), TestHost::new());
    let (config, alone) = (fleet.config(&host), host.config.clone());
    let attempt = async || join_fleet(&config, &|_| {}).await.unwrap_err().to_string();
    block_on(async {
        let embedded = Caisson::open(alone).await.unwrap();
        assert!(attempt().await.contains("another process"));
        embedded.close().await;
    });
    host.run(async |caisson| {
        Api::new(&caisson).post("/v1/sandboxes", json!({ "name": "job" })).await.json(201);
        assert!(attempt().await.contains("another daemon"));
    });
    assert!(refused(&fleet, &host).ends_with("\n  sandbox \"job\""));
    host.run(async |caisson| {
        assert_eq!(caisson.sandbox("job").await.unwrap().suspend().await.unwrap().error, None);
        caisson.close().await;
    });
    assert_eq!(fleet.join(&host).unwrap().sandboxes, 1);
}

#[test]
fn no_process_opens_a_folder_during_a_join() {
    let (fleet, host) = (Fleet::new(), TestHost::new());
    let open = || block_on(Caisson::open(host.config.clone())).unwrap_err().to_string();
    let intrude = |progress| {
        if progress == Progress::Checking {
            let refusal = std::thread::scope(|scope| scope.spawn(open).join().unwrap());
            assert!(refusal.contains("is joining a fleet"), "{refusal}");
        }
    };
    fleet.join_watched(&host, intrude).unwrap();
}

#[test]
fn each_clash_is_listed() {
    let (fleet, mut first, mut second) = (Fleet::new(), with_image(), with_image());
    fill(&mut first);
    fill(&mut second);
    second.run(async |caisson| {
        put_secret(&Api::new(&caisson), "another").await;
        caisson.close().await;
    });
    let rebuild = "UPDATE images SET record = json_set(record, '$.info.digest', 'another',
                       '$.stack.disk', json('[]')) WHERE name = 'app'";
    execute(&second, "caisson.db", rebuild);
    let (backup, before) = (copy(&first), contents(&second));
    fleet.join(&first).unwrap();
    let objects = fleet.count("objects");
    let refusal = refused(&fleet, &second);
    let mut clashes: Vec<_> =
        refusal.lines().skip(1).filter_map(|it| it.trim().split(':').next()).collect();
    clashes.sort_unstable();
    let expected = r#"image "app", key "team", sandbox "failed", sandbox "job", secret "token", snapshot "first""#;
    assert_eq!(clashes.join(", "), expected);
    assert!(contents(&second) == before && fleet.count("objects") == objects);
    assert!(refused(&fleet, &backup).contains("sandbox \"job\": it came with a copy"));
}

#[test]
fn a_folder_of_the_first_release_that_clashes_is_not_upgraded() {
    let (fleet, host) = (Fleet::new(), released());
    fleet.join(&released()).unwrap();
    let before = contents(&host);
    assert!(refused(&fleet, &host).contains("sandbox \"job\""));
    assert!(contents(&host) == before);
}

#[test]
fn a_wrong_folder_key_or_configuration_and_a_missing_layer_are_named() {
    let (fleet, mut host) = (Fleet::new(), with_image());
    assert!(refused(&fleet, &TestHost::empty()).contains("holds no single host's records"));
    let alone = block_on(join_fleet(&host.config, &|_| {})).unwrap_err();
    assert!(alone.to_string().contains("[fleet]"));

    host.config.key_file = Some(fleet.dir.path().join("key"));
    fill(&mut host);
    let key_file = host.config.key_file.take();
    assert!(refused(&fleet, &host).contains("set `key_file`"));
    host.config.key_file = key_file;

    let [layers, aside] = ["layers", "aside"].map(|name| host.disk.path().join(name));
    fs::rename(&layers, &aside).unwrap();
    assert!(refused(&fleet, &host).contains("restore the file"));
    assert_eq!(fleet.count("objects"), 0);
    fs::rename(aside, layers).unwrap();
    fleet.join(&host).unwrap();
}
