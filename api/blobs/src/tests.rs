use std::fs;
use std::sync::Arc;

use caisson_catalog::records::Chains;
use caisson_catalog::{Catalog, pins};
use caisson_folder::Folder;
use caisson_layer::Kind;
use caisson_layer_tools::from_raw;
use caisson_model::Code;
use tempfile::TempDir;

use crate::layers::Layers;
use crate::pin::PinGuard;
use crate::verify::layer_error;

/// One of the processes that share `root`.
fn runtime(root: &TempDir) -> Arc<Layers> {
    let (folder, _) = Folder::open(root.path().into(), false, 0).unwrap();
    let records = Catalog::open(&folder, Default::default()).unwrap().records;
    Layers::new(&folder, records, folder.runtime(), None, None)
}

async fn pinned(layers: &Arc<Layers>) -> (Chains, PinGuard) {
    let pin = PinGuard::new(layers, &Chains::default()).await.unwrap();
    let stored =
        pin.store(Kind::Disk, 1, |out| from_raw(Kind::Disk, &[7; 4096], out).map_err(layer_error));
    (Chains::of_disk(vec![stored.unwrap().id]), pin)
}

fn exists(layers: &Layers, chains: &Chains) -> bool {
    layers.file(&chains.disk[0]).is_ok()
}

#[tokio::test]
async fn no_file_goes_before_its_removal_is_committed() {
    let root = tempfile::tempdir().unwrap();
    let layers = runtime(&root);
    let chains = pinned(&layers).await.0;
    // A deferred constraint fails the commit itself, after every statement has succeeded.
    let fail_commits = "
        CREATE TABLE broken (layer TEXT REFERENCES layers (id) DEFERRABLE INITIALLY DEFERRED);
        CREATE TRIGGER a AFTER INSERT ON pins BEGIN INSERT INTO broken VALUES ('none'); END;
        CREATE TRIGGER b AFTER DELETE ON layers BEGIN INSERT INTO broken VALUES ('none'); END";
    layers.database.write(|db| db.batch(fail_commits)).await.unwrap();
    layers.collect().await;
    layers.open(&chains).await.unwrap();

    layers.database.write(|db| db.batch("DROP TRIGGER a; DROP TRIGGER b")).await.unwrap();
    layers.collect().await;
    assert!(!exists(&layers, &chains));
}

#[tokio::test]
async fn a_removal_that_a_crash_broke_off_cannot_be_undone_and_is_finished_by_anyone() {
    let root = tempfile::tempdir().unwrap();
    let (crashed, other) = (runtime(&root), runtime(&root));
    let marked = pinned(&crashed).await.0;
    let unlinked = pinned(&crashed).await.0;
    let (kept, _pin) = pinned(&other).await;
    assert_eq!(crashed.database.write(pins::begin_removal).await.unwrap().len(), 2);
    crashed.discard(&unlinked.disk[0]).unwrap();
    for chains in [&marked, &unlinked] {
        assert_eq!(PinGuard::new(&other, chains).await.unwrap_err().code(), Code::Conflict);
    }

    other.collect().await;
    assert!(!exists(&other, &marked));
    let kept = other.open(&kept).await.unwrap().remove(0).metadata().unwrap().len();
    assert_eq!(other.database.read(pins::total_bytes).await.unwrap(), kept);
}

#[tokio::test]
async fn a_file_with_no_row_is_swept_only_if_the_database_is_this_folders() {
    let root = tempfile::tempdir().unwrap();
    let layers = runtime(&root);
    let [orphan, part, notes] = ["lyr_0", "lyr_1.part", "notes"].map(|name| {
        let path = layers.folder.join(name);
        fs::write(&path, "x").map(|()| path).unwrap()
    });
    layers.sweep().await.unwrap();
    assert!(orphan.exists(), "a database that names no layer may be anyone's");

    let (chains, _pin) = pinned(&layers).await;
    let (path, aside) = (layers.folder.join(&*chains.disk[0]), root.path().join("aside"));
    fs::rename(&path, &aside).unwrap();
    layers.sweep().await.unwrap();
    assert!(orphan.exists(), "the database names a layer that is not here");

    fs::rename(&aside, &path).unwrap();
    layers.sweep().await.unwrap();
    assert_eq!([&orphan, &part, &notes, &path].map(|it| it.exists()), [false, false, true, true]);
}
