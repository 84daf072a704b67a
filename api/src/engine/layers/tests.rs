use caisson_layer::{Kind, from_raw};

use super::*;
use crate::store::MIGRATIONS;
use crate::store::records::Stack;

/// One of the processes that share `folder`.
fn runtime(folder: &tempfile::TempDir, name: &str) -> Arc<Layers> {
    let pragmas = "PRAGMA journal_mode = WAL; PRAGMA foreign_keys = ON";
    let store = Store::open(&folder.path().join("caisson.db"), pragmas, MIGRATIONS).unwrap();
    Arc::new(Layers::new(folder.path().into(), store.into(), name, Limits::default()))
}

/// Stores a layer that nothing pins.
fn unpinned(layers: &Arc<Layers>) -> Stack {
    let hold = layers.hold(&Stack::default()).unwrap();
    let stored = hold.store(Kind::Disk, 1, |out| Ok(from_raw(Kind::Disk, &[7; 4096], out)?));
    Stack { disk: vec![stored.unwrap().id], memory: Vec::new() }
}

#[tokio::test]
async fn no_file_goes_before_its_removal_is_committed() {
    let folder = tempfile::tempdir().unwrap();
    let layers = runtime(&folder, "one");
    let stack = unpinned(&layers);
    // A deferred constraint fails the commit itself, after every statement has succeeded.
    let fail_commits = "
        CREATE TABLE broken (layer TEXT REFERENCES layers (id) DEFERRABLE INITIALLY DEFERRED);
        CREATE TRIGGER a AFTER INSERT ON pins BEGIN INSERT INTO broken VALUES ('none'); END;
        CREATE TRIGGER b AFTER DELETE ON layers BEGIN INSERT INTO broken VALUES ('none'); END";
    layers.store.write(|db| Ok(db.execute_batch(fail_commits)?)).unwrap();
    layers.collect().await;
    layers.open(&stack).await.unwrap();

    layers.store.write(|db| Ok(db.execute_batch("DROP TRIGGER a; DROP TRIGGER b")?)).unwrap();
    layers.collect().await;
    assert!(!folder.path().join(&stack.disk[0]).exists());
}

#[tokio::test]
async fn a_removal_that_a_crash_broke_off_cannot_be_undone_and_is_finished_by_anyone() {
    let folder = tempfile::tempdir().unwrap();
    let (crashed, other) = (runtime(&folder, "one"), runtime(&folder, "two"));
    let [marked, unlinked, kept] = [(); 3].map(|()| unpinned(&crashed));
    let _hold = other.hold(&kept).unwrap();
    assert_eq!(crashed.store.write(pins::begin_removal).unwrap().len(), 2);
    crashed.discard(&unlinked.disk[0]).unwrap();
    for stack in [&marked, &unlinked] {
        assert_eq!(other.hold(stack).unwrap_err().code(), Code::Conflict);
    }

    other.collect().await;
    assert!(!folder.path().join(&marked.disk[0]).exists());
    let kept = other.open(&kept).await.unwrap().remove(0);
    assert_eq!(other.store.read(pins::total_bytes).unwrap(), kept.metadata().unwrap().len());
}
