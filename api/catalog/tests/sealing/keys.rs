//! The key file at a start.

use std::sync::{Barrier, mpsc};

use caisson_catalog::{Catalog, objects, replies, secrets};
use caisson_folder::{Folder, Space};
use caisson_keyring::LABEL_LENGTH;
use caisson_model::{Code, Error, Owner};
use caisson_sql::{Database, Sql};

use crate::place::{PLANTED, Place, check_filled, count, fill, keyring, receipt};

fn label(key: &str) -> String {
    keyring(key).seal("", "").unwrap()[..LABEL_LENGTH].into()
}

#[tokio::test]
async fn a_key_is_rotated_in_three_steps_and_a_wrong_file_is_refused_at_each() {
    for place in [Place::folder(), Place::fleet()] {
        let refusal = |keys| place.open(keys).unwrap_err().to_string();
        drop(place.open("a").unwrap());
        assert!(refusal("b").contains("fleet.key"), "even an empty catalog has its key");
        fill(&place.open("a").unwrap());
        assert!(place.holds("sbx_a") && !place.holds(PLANTED));
        assert!(refusal("").contains("`key_file`"));

        check_filled(&place.open("ab").unwrap()).await;
        assert!(refusal("b").contains("fleet.key") && !place.holds(&label("b")));
        check_filled(&place.open("ba").unwrap()).await;
        assert!(refusal("a").contains("fleet.key") && place.holds(&label("b")));
        check_filled(&place.open("b").unwrap()).await;
    }
}

#[tokio::test]
async fn one_value_under_an_unknown_key_stops_a_start_before_it_reseals_any() {
    for place in [Place::folder(), Place::fleet()] {
        let catalog = place.open("a").unwrap();
        fill(&catalog);
        let add = |db: &Sql| objects::add(db, &keyring("c"), "late", "key", 1, "host");
        catalog.records.blocking().write(add).unwrap();
        assert!(place.open("ba").unwrap_err().to_string().contains("objects"));
        assert!(!place.holds(&label("b")));
        place.open("bac").unwrap();
        check_filled(&place.open("b").unwrap()).await;
    }
}

#[tokio::test]
async fn a_folder_is_sealed_in_place_with_no_clear_copy_left_even_if_that_is_broken_off() {
    let place = Place::folder();
    let clear = place.open("").unwrap();
    fill(&clear);
    let freed = format!(
        "INSERT INTO replies VALUES ('o', 'old', 0, '{}'); DELETE FROM replies WHERE key = 'old'",
        PLANTED.repeat(5000)
    );
    let fault = "CREATE TRIGGER fault BEFORE UPDATE ON objects BEGIN SELECT RAISE(FAIL, 'x'); END";
    clear.records.blocking().write(|db| db.batch(&freed).and_then(|()| db.batch(fault))).unwrap();
    check_filled(&clear).await;

    place.open("a").unwrap_err();
    assert!(place.holds(PLANTED) && place.holds(&label("a")));
    clear.records.blocking().write(|db| db.batch("DROP TRIGGER fault")).unwrap();
    drop(clear);
    let sealed = place.open("a").unwrap();
    assert!(!place.holds(PLANTED));
    check_filled(&sealed).await;
}

#[tokio::test]
async fn a_folder_is_not_sealed_under_a_process_that_has_no_key_and_needs_no_daemon_to_rotate() {
    let dir = tempfile::tempdir().unwrap();
    let folder = || Folder::open(dir.path().into(), false, 0).unwrap().0;
    let other = folder();
    fill(&Catalog::open(&other, keyring("")).unwrap());
    assert_eq!(Catalog::open(&folder(), keyring("a")).unwrap_err().code(), Code::Conflict);
    drop(other);
    for keys in ["a", "ba", "b"] {
        check_filled(&Catalog::open(&folder(), keyring(keys)).unwrap()).await;
    }
    Catalog::open(&folder(), keyring("")).unwrap_err();
    Catalog::open(&folder(), keyring("a")).unwrap_err();
}

#[tokio::test]
async fn a_value_that_is_unsealed_or_from_another_row_is_refused_even_after_a_rotation() {
    for place in [Place::folder(), Place::fleet()] {
        let catalog = place.open("a").unwrap();
        fill(&catalog);
        let secrets = r#"
            INSERT INTO secrets SELECT 'operator', name, record FROM secrets;
            INSERT INTO secrets VALUES
                ('operator', 'clear', '{"name":"clear","hosts":[],"source":{"value":"v"}}');
            INSERT INTO shared_values VALUES ('clear', 'v')"#;
        let reply = r#"INSERT INTO replies VALUES
            ('operator', 'clear', 0, '{"request":"","status":200,"body":"forged"}')"#;
        catalog.secrets.blocking().write(|db| db.batch(secrets)).unwrap();
        catalog.records.blocking().write(|db| db.batch(reply)).unwrap();

        let catalog = place.open("ba").unwrap();
        check_filled(&catalog).await;
        let (keyring, owner) = (&catalog.keyring, Owner::operator());
        for name in ["login", "clear"] {
            let found =
                catalog.secrets.blocking().read(|db| secrets::get(db, keyring, &owner, name));
            assert!(found.unwrap().unwrap().is_err_and(|it| it.code() == Code::Corrupt), "{name}");
        }
        catalog.shared_value("clear", || Ok("".into())).unwrap_err();
        let reply =
            catalog.records.blocking().read(|db| replies::get(db, keyring, &receipt("clear")));
        assert_eq!(reply.unwrap_err().code(), Code::Corrupt);
    }
}

#[tokio::test]
async fn a_rotation_of_many_rows_keeps_what_another_host_writes_meanwhile() {
    let place = Place::fleet();
    let old = place.open("ab").unwrap();
    let add = |db: &Sql, n| objects::add(db, &old.keyring, &format!("{n}"), "old", 1, "h");
    old.records.blocking().write(|db| (0..1200).try_for_each(|n| add(db, n))).unwrap();
    let ((locked, is_locked), (go, may_end)) = (mpsc::channel(), mpsc::channel());
    let writing = old.records.write(move |db| {
        let sealed = keyring("a").seal("objects/7", "new")?;
        db.execute("UPDATE objects SET key = $1 WHERE name = '7'", &[&sealed])?;
        locked.send(()).unwrap();
        may_end.recv().map_err(Error::internal)
    });
    is_locked.recv().unwrap();
    let runtime = tokio::runtime::Handle::current();
    std::thread::scope(|scope| {
        let rotating = scope.spawn(|| {
            let _entered = runtime.enter();
            place.open("ba").unwrap();
        });
        while count(&old.records, "pg_locks WHERE NOT granted") == 0 && !rotating.is_finished() {}
        go.send(()).unwrap();
    });
    writing.await.unwrap();
    let new = place.open("b").unwrap();
    let key = |name| new.records.blocking().read(|db| objects::get(db, &new.keyring, name));
    assert_eq!(["7", "999"].map(|name| key(name).unwrap().unwrap().0), ["new", "old"]);
}

#[tokio::test]
async fn hosts_that_each_make_a_shared_value_all_get_the_same() {
    let place = Place::fleet();
    let (hosts, making) = ([0, 1, 2].map(|n| (n, place.open("a").unwrap())), &Barrier::new(3));
    let got = std::thread::scope(|scope| {
        let threads = hosts.each_ref().map(|(n, host)| {
            let make = move || {
                making.wait();
                Ok(n.to_string())
            };
            scope.spawn(move || host.shared_value("id", make).unwrap())
        });
        threads.map(|thread| thread.join().unwrap())
    });
    assert!(got.iter().all(|value| *value == got[0]), "{got:?}");
}

#[tokio::test]
async fn a_folder_of_version_1_is_upgraded_and_sealed_in_one_start() {
    let place = Place::folder();
    let Place::Folder(dir) = &place else { return };
    let plant =
        format!("UPDATE sandboxes SET record = json_set(record, '$.info.env.A', '{PLANTED}')");
    for (name, scripts) in [
        ("caisson.db", [include_str!("../../../tests/fixtures/v1/caisson.sql"), &plant]),
        ("secrets.db", [include_str!("../../../tests/fixtures/v1/secrets.sql"), ""]),
    ] {
        let space = Space::open(dir.path(), 0).unwrap();
        let database = Database::open(&dir.path().join(name), "", &[], space).unwrap();
        database.blocking().read(|db| scripts.iter().try_for_each(|sql| db.batch(sql))).unwrap();
    }
    assert!(place.holds(PLANTED));
    let catalog = place.open("a").unwrap();
    assert!(!place.holds(PLANTED));
    let id = catalog.records.read(|db| db.row("SELECT variables FROM sandboxes", &[])).await;
    assert_eq!(catalog.variables("job", &id.unwrap()).await.unwrap()["A"], PLANTED);
    let list = |db: &Sql| secrets::list(db, &catalog.keyring, &Owner::operator());
    assert_eq!(catalog.secrets.blocking().read(list).unwrap()[0].name, "example");
}
