//! What an upload sends, and when it is refused.

use std::io::{BufReader, Read};

use caisson_catalog::{Catalog, segments};
use caisson_journal::{Archive, Journal};
use caisson_keyring::Keyring;
use caisson_model::{Error, Time};
use caisson_sql::Sql;

use crate::fleet::{Fleet, Held, MIB, everything, note, reasons};

#[tokio::test]
async fn an_upload_sends_only_what_has_changed() {
    let (fleet, held) = Fleet::new().await;
    let run = held.start().await;
    held.write(&run, 0, MIB).await;
    assert!(held.journal.has_new_output());
    assert_eq!(held.archive.changed().await.unwrap(), std::slice::from_ref(&fleet.id));
    held.upload().await;
    assert!(fleet.last_segment_bytes() > 1 << 20);
    assert!(!held.journal.has_new_output() && held.archive.changed().await.unwrap().is_empty());

    held.upload().await;
    assert_eq!(fleet.segments().len(), 1);
    held.write(&run, 0, 10).await;
    assert!(held.journal.has_new_output());
    held.upload().await;
    assert!(fleet.segments().len() == 2 && fleet.last_segment_bytes() < 2000);
}

#[tokio::test]
async fn segments_that_pile_up_are_replaced_by_one_and_no_object_leaks() {
    let (fleet, held) = Fleet::new().await;
    for _ in 0..70 {
        held.journal.trace.add(note("more"));
        held.upload().await;
    }
    assert_eq!(fleet.segments().len(), 6);
    let run = held.start().await;
    for _ in 0..20 {
        held.write(&run, 0, MIB).await;
        held.upload().await;
        assert!(fleet.segments().len() < 20);
    }
    let written = everything(&held.journal).await;
    assert_eq!(everything(&fleet.take(1, None).await.journal).await, written);
    let due =
        |seconds| fleet.query(|db| caisson_catalog::objects::due(db, Time::after_seconds(seconds)));
    assert!(due(0).is_empty() && due(61).len() > 64);

    fleet.query(|db| segments::remove_all(db, &fleet.id, Time::now()));
    fleet.await_no_leak().await;
}

#[tokio::test]
async fn a_host_that_has_lost_the_sandbox_lists_nothing() {
    let (fleet, old) = Fleet::new().await;
    old.upload().await;
    let new = fleet.take(1, None).await;
    let also = old.archive.upload_with(&old.journal, &old.holder, |_| Ok(()));
    assert!(also.await.unwrap_err().is_moved());
    old.journal.trace.add(note("late"));
    assert!(old.archive.upload(&old.journal, &old.holder).await.unwrap_err().is_moved());
    assert_eq!(fleet.segments().len(), 1);
    fleet.await_no_leak().await;

    new.journal.trace.add(note("moved"));
    fleet.release(&new).await;
    old.abandon();
    assert_eq!(reasons(&fleet.take(0, None).await.journal).await, ["created", "moved"]);
}

#[tokio::test]
async fn what_goes_with_an_upload_is_in_its_transaction() {
    let (fleet, Held { journal, holder, archive }) = Fleet::new().await;
    archive.upload_with(&journal, &holder, |_| Err(Error::invalid("no"))).await.unwrap_err();
    assert!(fleet.segments().is_empty());
    for expected in [1, 2] {
        let count = |db: &Sql| db.batch("UPDATE sandboxes SET due_ms = coalesce(due_ms, 0) + 1");
        archive.upload_with(&journal, &holder, count).await.unwrap();
        let counted = fleet.query(|db| db.row::<u64>("SELECT due_ms FROM sandboxes", &[]));
        assert_eq!((counted, fleet.segments().len()), (Some(expected), 1));
    }
    fleet.await_no_leak().await;
}

#[tokio::test]
async fn a_commit_that_its_host_never_learns_of_harms_nothing() {
    let (fleet, held) = Fleet::new().await;
    let run = held.start().await;
    held.write(&run, 0, 20_000).await;
    let local = |sql| fleet.hosts[0].database.write(move |db| db.batch(sql));
    let refuse = "CREATE TRIGGER t BEFORE UPDATE OF base ON copies
                  BEGIN SELECT RAISE(FAIL, 'no'); END";
    local(refuse).await.unwrap();
    held.upload().await;
    local("DROP TRIGGER t").await.unwrap();
    assert_eq!(held.archive.changed().await.unwrap().len(), 1);

    held.write(&run, 0, 20_000).await;
    held.end(&run).await;
    held.upload().await;
    let written = everything(&held.journal).await;
    assert_eq!(everything(&fleet.take(1, None).await.journal).await, written);
    fleet.await_no_leak().await;
}

#[tokio::test]
async fn a_single_hosts_journal_is_packed_whole() {
    let fleet = Fleet::empty();
    let host = &fleet.hosts[0];
    let single = Catalog::open(&host.folder, Keyring::default()).unwrap();
    fleet.add_sandbox(&single);
    let journal = Journal::new(&host.folder, single.records.clone(), fleet.id.clone(), 4);
    let before = Held { journal, ..fleet.open(0, 0).await };
    let (done, run) = (before.start().await, before.start().await);
    before.write(&done, 0, 20_000).await;
    before.end(&done).await;
    before.write(&run, 1, 30).await;

    let (records, objects) = (fleet.catalog.records.clone(), host.objects.clone());
    let archive = Archive::new(host.folder.clone(), single.records.clone(), records, objects);
    let segment = archive.pack_whole(&before.journal).await.unwrap();
    let segment: Vec<_> = BufReader::new(segment).bytes().map(Result::unwrap).collect();
    fleet.add_segment(&segment, Keyring::default()).await;
    let moved = fleet.take(1, None).await;
    assert_eq!(everything(&moved.journal).await, everything(&before.journal).await);
}

#[tokio::test]
async fn each_call_can_run_in_a_task_of_its_own() {
    let (fleet, Held { journal, holder, archive }) = Fleet::new().await;
    let id = fleet.id.clone();
    let calls = async move {
        archive.upload_with(&journal, &holder, |_| Ok(())).await?;
        archive.load(&id, holder.epoch, None).await?;
        archive.load_ended(&id, None).await?;
        archive.evict(std::time::Duration::ZERO, |_| false).await
    };
    tokio::spawn(calls).await.unwrap().unwrap();
}
