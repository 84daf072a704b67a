//! A real S3 server, and PostgreSQL.

use std::sync::mpsc;
use std::time::Duration;

use caisson_bucket::{Bucket, Objects};
use caisson_catalog::objects;
use caisson_model::{Code, Error, Time};
use caisson_test_servers::{Cut, Postgres, Relay, S3};
use futures_util::{StreamExt, stream};
use object_store::ObjectStoreExt;
use object_store::aws::AmazonS3Builder;

use crate::world::{MIB, World, any_file_holds, file_of, noise, path_of};

fn bucket(s3: &S3) -> Bucket {
    Bucket::open_with(&s3.url(), s3.variables()).unwrap()
}

/// A client that goes past caisson, and the prefix of [`S3::url`]. Open a bucket first, for its TLS.
fn direct(s3: &S3) -> impl object_store::ObjectStore {
    let set = |builder: AmazonS3Builder, (name, value): (String, String)| {
        builder.with_config(name.to_lowercase().parse().unwrap(), value)
    };
    let url = s3.url();
    let client = s3.variables().into_iter().fold(AmazonS3Builder::new(), set).with_url(&url);
    object_store::prefix::PrefixStore::new(
        client.build().unwrap(),
        url.splitn(4, '/').nth(3).unwrap(),
    )
}

#[tokio::test]
async fn s3_returns_what_it_was_given_holds_none_of_it_in_the_clear_and_shows_damage() {
    let (s3, postgres) = (S3::start(), Postgres::start());
    let world = World::new(bucket(&s3), Some(&postgres.url()));
    world.bucket.check("fleet", false).await.unwrap();
    assert_eq!(world.bucket.address(), Some(("127.0.0.1".into(), s3.port())));
    let (content, control, direct) = (noise(MIB), noise(MIB), direct(&s3));
    let name = world.store(&content).await;
    direct.put(&"control".into(), control.clone().into()).await.unwrap();
    assert!(any_file_holds(s3.folder(), &control[1000..1032]));
    assert!(!any_file_holds(s3.folder(), &content[1000..1032]));

    let path = path_of(&name).into();
    let good = direct.get(&path).await.unwrap().bytes().await.unwrap();
    for length in [0, 1, good.len() - 1] {
        direct.put(&path, good.slice(..length).into()).await.unwrap();
        assert_eq!(world.load(&name).await.unwrap_err().code(), Code::Corrupt, "{length} bytes");
    }
    direct.delete(&path).await.unwrap();
    assert_eq!(world.load(&name).await.unwrap_err().code(), Code::Corrupt);
    world.check_round_trips().await;
}

#[tokio::test]
async fn a_missing_bucket_and_wrong_credentials_are_refused_by_name() {
    let s3 = S3::start();
    let missing = Bucket::open_with("s3://absent/prod", s3.variables()).unwrap();
    let mut variables = s3.variables();
    variables.push(("AWS_SECRET_ACCESS_KEY".into(), "wrong".into()));
    let wrong = Bucket::open_with(&s3.url(), variables).unwrap();
    for (bucket, url) in [(missing, "s3://absent/prod"), (wrong, &s3.url())] {
        let refusal = bucket.check("fleet", false).await.unwrap_err().to_string();
        assert!(refusal.contains(url), "{refusal}");
    }
    let untidy = s3.variables().into_iter().map(|(name, value)| (name, value + "\r\n"));
    let bucket = Bucket::open_with(&(s3.url() + "/"), untidy).unwrap();
    bucket.check("fleet", false).await.unwrap();
}

#[tokio::test]
async fn calls_fail_while_the_bucket_is_away_and_work_when_it_is_back() {
    let s3 = S3::start();
    let relay = Relay::start(s3.address());
    let bucket = Bucket::open_with(&s3.url(), s3.variables_at(relay.address())).unwrap();
    let (world, large) = (World::new(bucket, None), noise(9 * MIB));
    let name = world.store(b"content").await;
    for cut in [Cut::Refused, Cut::BlackHole] {
        relay.cut(cut);
        let (small, large, load) =
            tokio::join!(world.upload(b"small"), world.upload(&large), world.load(&name));
        for error in [small.unwrap_err(), large.unwrap_err(), load.unwrap_err()] {
            assert_eq!(error.code(), Code::Unavailable, "{cut:?}: {error}");
        }
        relay.mend();
        assert_eq!(world.load(&name).await.unwrap(), b"content");
    }
}

#[tokio::test]
async fn two_hosts_collect_many_objects_at_once_and_spare_one_whose_commit_is_under_way() {
    let (s3, postgres) = (S3::start(), Postgres::start());
    let world = World::new(bucket(&s3), Some(&postgres.url()));
    let host =
        |id: &str| Objects::new(bucket(&s3), world.catalog.clone(), id.into(), Duration::ZERO);
    let (b, c, records) = (host("b"), host("c"), &world.catalog.records);
    let uploads = stream::iter(0..600).map(|_| c.upload(file_of(b"content"))).buffered(32);
    let names: Vec<String> = uploads.map(|it| it.unwrap().name().into()).collect().await;
    records.write(|db| objects::abandon(db, "c", Time::now())).await.unwrap();

    let upload = b.upload(file_of(b"kept")).await.unwrap();
    let (kept, (dropped, was_dropped)) =
        (upload.name().to_owned(), tokio::sync::oneshot::channel());
    let (go, may_end) = mpsc::channel();
    let committing = records.write(move |db| {
        upload.commit(db)?;
        drop(upload);
        dropped.send(()).unwrap();
        may_end.recv().map_err(Error::internal)
    });
    was_dropped.await.unwrap();
    let end_once_tidy_waits = async {
        let waits = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        while records.read(|db| db.row::<u64>(waits, &[])).await.unwrap() == Some(0) {}
        go.send(()).unwrap();
    };
    tokio::join!(b.tidy(), end_once_tidy_waits);
    committing.await.unwrap();

    tokio::try_join!(b.collect(), c.collect()).unwrap();
    assert_eq!(world.rows().await, [kept.as_str()]);
    assert_eq!(world.load(&kept).await.unwrap(), b"kept");
    let direct = direct(&s3);
    direct.head(&path_of(&kept).into()).await.unwrap();
    for name in names {
        let head = direct.head(&path_of(&name).into()).await;
        assert!(matches!(head, Err(object_store::Error::NotFound { .. })));
    }
}
