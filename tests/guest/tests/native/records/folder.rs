//! A data folder that is new, damaged, or open to others. No guest runs.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use caisson_guest_tests::{World, until};

/// Every file but the locks, with what it holds.
fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let mut all = BTreeMap::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        match path.is_dir() {
            true if path.ends_with("run") => {}
            true => all.extend(contents(&path)),
            false => drop(all.insert(path.clone(), fs::read(path).unwrap())),
        }
    }
    // SQLite makes and removes its log's index, and an empty log, as it likes.
    all.retain(|path, content| !content.is_empty() && !path.ends_with("caisson.db-shm"));
    all
}

#[test]
fn processes_that_open_a_new_folder_at_once_take_turns() {
    let world = World::empty();
    fs::create_dir_all(world.data().join("run")).unwrap();
    // This stands for one that is making the databases. Its end starts the others together.
    let first = File::open(world.data().join("run")).unwrap();
    first.lock().unwrap();
    let start = |_| {
        let mut command = world.command(&["secret", "ls"]);
        command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap()
    };
    let mut others = [(); 8].map(start);
    for other in &mut others {
        until("a process to wait for its turn", || {
            assert_eq!(other.try_wait().unwrap(), None);
            let (locks, id) = (fs::read_to_string("/proc/locks").unwrap(), other.id());
            locks.lines().any(|lock| lock.contains("->") && lock.contains(&format!(" {id} ")))
        });
    }
    assert!(!world.data().join("caisson.db").exists());
    first.unlock().unwrap();
    for other in others {
        let ended = other.wait_with_output().unwrap();
        assert!(ended.status.success(), "{}", String::from_utf8_lossy(&ended.stderr));
    }
}

#[test]
fn a_damaged_database_is_refused_by_name_and_nothing_is_removed() {
    let world = World::empty();
    world.cli(&["secret", "ls"]).ok();
    world.write("data/layers/lyr_0", "a layer");
    let database = world.data().join("caisson.db");
    let whole = fs::read(&database).unwrap();
    let refused = || {
        let before = contents(&world.data());
        world.cli(&["secret", "ls"]).refused(1, &["caisson.db is damaged", "backup"]);
        world.cli(&["serve", "--listen", "127.0.0.1:0"]).refused(1, &["caisson.db is damaged"]);
        assert!(contents(&world.data()) == before);
    };
    fs::remove_file(&database).unwrap();
    refused();
    for damaged in [&whole[..whole.len() / 2], &[b'x'; 8192]] {
        fs::write(&database, damaged).unwrap();
        refused();
    }
    fs::write(&database, "").unwrap();
    let log = world.write("data/caisson.db-wal", "the last commits");
    refused();

    fs::remove_file(log).unwrap();
    fs::write(&database, whole).unwrap();
    world.cli(&["secret", "ls"]).ok();
}

#[test]
fn a_folder_that_was_restored_without_its_modes_is_made_private() {
    let world = World::empty();
    world.cli(&["secret", "ls"]).ok();
    world.write("data/token", "0".repeat(64));
    let names =
        ["", "token", "secrets.db", "caisson.db", "authority.pem", "layers", "output", "run"];
    let open_all = || {
        for path in names.map(|name| world.data().join(name)) {
            let mode = if path.is_dir() { 0o777 } else { 0o666 };
            fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
        }
    };
    let others_rights = || {
        world.cli(&["secret", "ls"]).ok();
        names.map(|name| world.data().join(name).metadata().unwrap().permissions().mode() & 0o77)
    };
    open_all();
    assert_eq!(others_rights(), [0; 8]);

    // A folder that is more than a data folder, as a home is, keeps its own mode.
    world.write("data/notes.txt", "");
    open_all();
    assert_eq!(others_rights(), [0o77, 0, 0, 0, 0, 0, 0, 0]);
}
