//! What is stored, and what happens when it is not what was sent.

use std::fs::{self, File};

use caisson_bucket::is_damage;
use caisson_catalog::objects;
use caisson_model::Code;

use crate::world::{MIB, World, any_file_holds, noise, path_of};

/// `hello`, under a key of 32 bytes 0x11. This never changes.
const VERSION_1: &str = "43534e4f424a303105000000000000001e0000001e195971506ec1b52bf656e0d9ea22e1795b52bbef39930dab8bfd868bd7";

#[tokio::test]
async fn a_folder_returns_what_it_was_given() {
    let folder = tempfile::tempdir().unwrap();
    World::in_folder(folder.path()).check_round_trips().await;
}

#[tokio::test]
async fn an_object_of_version_1_opens_and_a_newer_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let world = World::in_folder(folder.path());
    let (path, mut bytes) = (folder.path().join(path_of("abc")), hex::decode(VERSION_1).unwrap());
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, &bytes).unwrap();
    let keyring = world.catalog.keyring.clone();
    let add =
        move |db: &caisson_sql::Sql| objects::add(db, &keyring, "abc", &"11".repeat(32), 5, "a");
    world.catalog.records.write(add).await.unwrap();
    assert_eq!(world.load("abc").await.unwrap(), b"hello");

    bytes[7] = b'2';
    fs::write(&path, &bytes).unwrap();
    let refusal = world.load("abc").await.unwrap_err();
    assert!(refusal.to_string().contains("upgrade caisson") && !is_damage(&refusal));
}

#[tokio::test]
async fn a_damaged_key_is_damage_and_one_that_this_host_cannot_open_is_not() {
    for (change, expected) in [
        ("UPDATE objects SET key = substr(key, 1, 60)", true),
        ("UPDATE objects SET key = ''", true),
        ("UPDATE objects SET key = 'sealed:1:0123456789abcdef:' || substr(key, 27)", false),
        ("UPDATE objects SET key = 'sealed:2' || substr(key, 9)", false),
    ] {
        // The bucket's name is in each message.
        let folder = tempfile::TempDir::with_prefix("key file").unwrap();
        let world = World::in_folder(folder.path());
        let name = world.store(b"content").await;
        world.execute(change).await;
        let error = world.load(&name).await.unwrap_err();
        assert_eq!((error.code(), is_damage(&error)), (Code::Corrupt, expected), "{error}");
    }
}

#[tokio::test]
async fn each_kind_of_damage_is_corrupt() {
    let folder = tempfile::tempdir().unwrap();
    let (world, content) = (World::in_folder(folder.path()), noise(5 * MIB));
    let (name, twin) = (world.store(&content).await, world.store(&content).await);
    assert_ne!(name, twin);
    let path = folder.path().join(path_of(&name));
    let good = fs::read(&path).unwrap();
    let frame = (good.len() - 16) / 5;
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 0x40], &good[at + 1..]].concat();
    let (header, frames) = good.split_at(16);
    for (how, bytes) in [
        ("empty", Vec::new()),
        ("a header alone", header.into()),
        ("cut by a byte", good[..good.len() - 1].into()),
        ("cut by a frame", good[..good.len() - frame].into()),
        ("longer", [&good[..], b"x"].concat()),
        ("its magic", flipped(0)),
        ("its length", flipped(9)),
        ("a frame's length", flipped(19)),
        ("a late byte", flipped(good.len() - 100)),
        ("reordered", [header, &frames[frame..], &frames[..frame]].concat()),
        ("swapped", fs::read(folder.path().join(path_of(&twin))).unwrap()),
    ] {
        fs::write(&path, bytes).unwrap();
        let error = world.load(&name).await.map(drop).unwrap_err();
        assert!(
            error.code() == Code::Corrupt && is_damage(&error) && error.to_string().contains(&name),
            "{how}: {error}"
        );
    }
    fs::remove_file(&path).unwrap();
    assert_eq!(world.load(&name).await.unwrap_err().code(), Code::Corrupt);
    assert_eq!(world.load("unknown").await.unwrap_err().code(), Code::Corrupt);

    fs::write(&path, &good).unwrap();
    assert!(world.load(&name).await.unwrap() == content);
    world.execute("UPDATE objects SET bytes = bytes - 1048576").await;
    assert_eq!(world.load(&name).await.map(drop).unwrap_err().code(), Code::Corrupt);
}

#[tokio::test]
async fn a_share_that_is_not_mounted_is_away_and_its_objects_are_not_corrupt() {
    let parent = tempfile::tempdir().unwrap();
    let [share, aside] = ["share", "aside"].map(|name| parent.path().join(name));
    fs::create_dir(&share).unwrap();
    let world = World::in_folder(&share);
    world.bucket.check("fleet", false).await.unwrap();
    let name = world.store(b"content").await;
    fs::rename(&share, &aside).unwrap();
    assert_eq!(world.load(&name).await.unwrap_err().code(), Code::Unavailable);
    fs::rename(&aside, &share).unwrap();
    fs::remove_file(share.join(path_of(&name))).unwrap();
    assert_eq!(world.load(&name).await.unwrap_err().code(), Code::Corrupt);
}

#[tokio::test]
async fn a_download_onto_a_full_disk_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let world = World::in_folder(folder.path());
    let (name, full) =
        (world.store(b"content").await, File::options().write(true).open("/dev/full"));
    let error = world.objects.download(&name, full.unwrap()).await.unwrap_err();
    assert_eq!(error.code(), Code::DiskFull);
}

#[tokio::test]
async fn neither_the_store_nor_the_rows_hold_content_or_a_key_in_the_clear() {
    let (folder, plain) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    // Compression alone would leave noise as it is.
    let (world, content) = (World::in_folder(folder.path()), noise(2 * MIB));
    let (name, keyring) = (world.store(&content).await, world.catalog.keyring.clone());
    let wanted = name.clone();
    let row = world.catalog.records.read(move |db| objects::get(db, &keyring, &wanted));
    let (key, planted) = (row.await.unwrap().unwrap().0, &content[1000..1032]);
    fs::write(plain.path().join("file"), &content).unwrap();
    assert!(any_file_holds(plain.path(), planted));
    assert!(any_file_holds(world.dir.path(), name.as_bytes()));
    for place in [folder.path(), world.dir.path()] {
        assert!(!any_file_holds(place, planted) && !any_file_holds(place, key.as_bytes()));
    }
}
