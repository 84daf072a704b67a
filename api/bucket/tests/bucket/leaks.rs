//! Every object is named by a record, or goes. The bucket is in memory, and time is paused.

use std::sync::Arc;
use std::time::Duration;

use caisson_bucket::{Bucket, Objects};
use caisson_catalog::objects;
use caisson_model::{Code, Error, Time};
use futures_util::StreamExt;
use futures_util::future::join_all;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use object_store::throttle::{ThrottleConfig, ThrottledStore};
use tokio::time::{Instant, sleep};

use crate::world::{GRACE, MIB, World, file_of, files, noise};

type Store = Arc<ThrottledStore<InMemory>>;

fn world() -> (World, Store) {
    let store = Arc::new(ThrottledStore::new(InMemory::new(), ThrottleConfig::default()));
    (World::new(Bucket::over(store.clone()), None), store)
}

/// How many objects and rows are left once all that is due by the end of a grace period has gone.
async fn left(world: &World, store: &Store) -> (usize, usize) {
    world.objects.tidy().await;
    sleep(GRACE + Duration::from_secs(1)).await;
    world.objects.collect().await.unwrap();
    (store.list(None).count().await, world.rows().await.len())
}

#[tokio::test(start_paused = true)]
async fn an_upload_stays_while_it_is_held_or_committed_and_goes_otherwise() {
    let (world, store) = world();
    let (kept, held) = (world.store(b"kept").await, world.upload(b"held").await.unwrap());
    drop(world.upload(b"dropped").await.unwrap());
    let undone = world.upload(b"rolled back").await.unwrap();
    let failing = world
        .catalog
        .records
        .write(move |db| undone.commit(db).and(Err::<(), _>(Error::conflict("no"))));
    failing.await.unwrap_err();
    assert_eq!(world.rows().await.len(), 4);

    assert_eq!(left(&world, &store).await, (2, 2));
    let held = world.commit(held).await.unwrap();
    assert_eq!(left(&world, &store).await, (2, 2));
    assert_eq!(world.load(&kept).await.unwrap(), b"kept");
    assert_eq!(world.load(&held).await.unwrap(), b"held");
}

#[tokio::test(start_paused = true)]
async fn a_discarded_object_can_be_read_until_its_time() {
    let (world, store) = world();
    let (name, at) = (world.store(b"content").await, Time::now().plus(GRACE));
    let discarded = name.clone();
    world.catalog.records.write(move |db| objects::discard(db, &discarded, at)).await.unwrap();
    world.objects.collect().await.unwrap();
    assert_eq!(world.load(&name).await.unwrap(), b"content");
    assert_eq!(left(&world, &store).await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_upload_is_remembered_while_the_database_fails() {
    let (world, store) = world();
    let upload = world.upload(b"content").await.unwrap();
    world.execute("ALTER TABLE objects RENAME TO away").await;
    world.commit(upload).await.unwrap_err();
    world.objects.tidy().await;
    world.execute("ALTER TABLE away RENAME TO objects").await;
    assert_eq!(left(&world, &store).await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn an_object_that_lands_after_its_row_was_collected_cannot_be_committed_and_goes() {
    let (world, store) = world();
    store.config_mut(|config| config.wait_put_per_call = Duration::from_secs(100));
    let other = Objects::new(world.bucket.clone(), world.catalog.clone(), "b".into(), GRACE);
    let take_for_lost = async {
        while world.rows().await.is_empty() {}
        world.catalog.records.write(|db| objects::abandon(db, "a", Time::now())).await.unwrap();
        sleep(Duration::from_secs(1)).await;
        other.collect().await.unwrap();
    };
    let (upload, ()) = tokio::join!(world.upload(b"late"), take_for_lost);
    assert_eq!((store.list(None).count().await, world.rows().await.len()), (1, 0));
    assert_eq!(world.commit(upload.unwrap()).await.unwrap_err().code(), Code::Unavailable);
    assert_eq!(left(&world, &store).await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_silent_bucket_fails_even_queued_calls_in_ten_seconds_and_a_slow_one_fails_none() {
    let (world, store) = world();
    let upload_many = || join_all((0..100).map(|_| world.objects.upload(file_of(b"content"))));
    store.config_mut(|config| config.wait_put_per_call = Duration::from_secs(30));
    assert!(upload_many().await.iter().all(Result::is_ok));

    store.config_mut(|config| config.wait_get_per_call = Duration::from_secs(3600));
    let began = Instant::now();
    let outcomes = upload_many().await;
    assert!(outcomes.into_iter().all(|it| it.unwrap_err().code() == Code::Unavailable));
    assert!(began.elapsed() <= Duration::from_secs(10), "{:?}", began.elapsed());
    assert_eq!(left(&world, &store).await, (0, 0));
}

#[tokio::test]
async fn a_multipart_upload_that_is_dropped_leaves_no_parts() {
    let folder = tempfile::tempdir().unwrap();
    let (world, content) = (World::in_folder(folder.path()), noise(40 * MIB));
    let until = async |has_parts: bool| {
        while files(folder.path()).is_empty() == has_parts {
            tokio::task::yield_now().await;
        }
    };
    tokio::select! {
        _ = world.upload(&content) => unreachable!("it has parts before it ends"),
        () = until(true) => {}
    }
    until(false).await;
}
