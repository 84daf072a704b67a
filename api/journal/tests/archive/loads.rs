//! What a load reuses, what it makes of losses, and when local copies go.

use std::fs;
use std::time::Duration;

use caisson_journal::{Archive, CommandReader, CommandRecord};
use caisson_keyring::Keyring;
use caisson_model::{Code, CommandState, NewCommand};
use serde_json::{Value, json};

use crate::fleet::{Fleet, Held, events, everything, note, reasons};

fn segment(version: u32, entries: &[(Value, &[u8])]) -> Vec<u8> {
    let mut bytes = [&b"CSNJOURN"[..], &version.to_le_bytes()].concat();
    for (head, body) in entries.iter().chain([&(json!("end"), &[][..])]) {
        let head = head.to_string();
        let lengths = [head.len(), body.len()].map(|it| u32::try_from(it).unwrap().to_le_bytes());
        bytes.extend([lengths.as_flattened(), head.as_bytes(), body].concat());
    }
    bytes
}

async fn upload_note(held: &Held, reason: &str) {
    held.journal.trace.add(note(reason));
    held.upload().await;
}

#[tokio::test]
async fn a_host_fetches_only_the_segments_that_it_lacks() {
    let (fleet, held) = Fleet::new().await;
    fleet.release(&held).await;
    let held = fleet.take(1, None).await;
    upload_note(&held, "away").await;
    fs::remove_file(fleet.object_file(&fleet.segments()[0])).unwrap();
    assert_eq!(reasons(&fleet.take(0, None).await.journal).await, ["created", "away"]);
    assert_eq!(reasons(&fleet.take(2, None).await.journal).await, ["away", "journal_damaged"]);
}

#[tokio::test]
async fn a_damaged_segment_is_marked_once_and_the_rest_is_kept() {
    let (fleet, held) = Fleet::new().await;
    for reason in ["first", "second", "third"] {
        upload_note(&held, reason).await;
    }
    fs::write(fleet.object_file(&fleet.segments()[1]), "noise").unwrap();
    for host in [1, 2] {
        let held = fleet.take(host, None).await;
        assert_eq!(reasons(&held.journal).await, ["created", "first", "third", "journal_damaged"]);
        fleet.release(&held).await;
    }
    fleet.await_no_leak().await;
}

#[tokio::test]
async fn with_the_bucket_away_a_load_fails_and_can_be_tried_again() {
    let (fleet, held) = Fleet::new().await;
    held.upload().await;
    let (epoch, aside) = (fleet.claim(1), fleet.bucket.with_extension("aside"));
    fs::rename(&fleet.bucket, &aside).and_then(|()| fs::write(&fleet.bucket, "")).unwrap();
    let load = || fleet.hosts[1].archive.load(&fleet.id, epoch, None);
    assert_eq!(load().await.unwrap_err().code(), Code::Unavailable);
    fs::remove_file(&fleet.bucket).and_then(|()| fs::rename(aside, &fleet.bucket)).unwrap();
    load().await.unwrap();
    assert_eq!(reasons(&fleet.journal(1)).await, ["created"]);
}

#[tokio::test]
async fn a_segment_of_a_newer_version_asks_for_an_upgrade() {
    let fleet = Fleet::empty();
    fleet.add_segment(&segment(1, &[]), Keyring::default()).await;
    assert!(events(&fleet.take(1, None).await.journal).await.is_empty());
    fleet.add_segment(&segment(2, &[]), Keyring::default()).await;
    let refusal = fleet.hosts[2].archive.load(&fleet.id, fleet.claim(2), None).await.unwrap_err();
    assert!(refusal.to_string().contains("upgrade caisson"), "{refusal}");
}

#[tokio::test]
async fn a_segment_whose_key_this_host_lacks_is_not_taken_for_damaged() {
    let fleet = Fleet::empty();
    let key_file = fleet.bucket.with_extension("key");
    fs::write(&key_file, "5a".repeat(32)).unwrap();
    fleet.add_segment(&segment(1, &[]), Keyring::load(&key_file).unwrap()).await;
    let refusal = fleet.hosts[1].archive.load(&fleet.id, fleet.claim(1), None).await.unwrap_err();
    assert!(refusal.to_string().contains("key file"), "{refusal}");
}

#[tokio::test]
async fn no_name_in_a_segment_is_used_as_a_path() {
    let output = |id| {
        let piece = json!({"offset": 0, "length": 1, "ring": 0});
        (json!({"output": {"command": id, "stream": 0, "piece": piece}}), &b"0"[..])
    };
    let removal = |id| (json!({"row": {"removed": {"command": id}}}), &[][..]);
    let command = |id: &str| {
        let record = CommandRecord::new(id.to_owned().into(), 1, vec![], &NewCommand::default());
        let record = serde_json::to_string(&record).unwrap();
        let row = json!({"seq": 1, "id": "cmd_1", "tag": 1, "running": 1, "record": record});
        (json!({"row": {"command": row}}), &[][..])
    };
    for (id, is_plain) in [("cmd_1", true), ("../cmd_1", false)] {
        for entry in [output(id), removal(id), command(id)] {
            let fleet = Fleet::empty();
            fleet.add_segment(&segment(1, &[entry]), Keyring::default()).await;
            assert_eq!(reasons(&fleet.take(1, None).await.journal).await.is_empty(), is_plain);
            assert!(!fleet.hosts[1].folder.root().join("output/cmd_1.out").exists());
        }
    }
}

#[tokio::test]
async fn the_mark_of_a_gap_comes_after_any_event_that_was_lost() {
    let (fleet, old) = Fleet::new().await;
    old.upload().await;
    (0..50).for_each(|_| old.journal.trace.add(note("lost")));
    let seen = events(&old.journal).await.pop().unwrap().seq;
    let new = fleet.take(1, Some(note("gap"))).await;
    upload_note(&new, "next").await;
    let journal = fleet.take(2, None).await.journal;
    assert_eq!(reasons(&journal).await, ["created", "gap", "next"]);
    assert!(events(&journal).await[1].seq > seen);
}

#[tokio::test]
async fn a_deleted_sandbox_is_read_anywhere_and_nothing_of_it_still_runs() {
    let (fleet, held) = Fleet::new().await;
    let run = held.start().await;
    held.write(&run, 0, 3).await;
    held.upload().await;
    let archive = &fleet.hosts[1].archive;
    for _ in 0..2 {
        archive.load_ended(&fleet.id, Some(note("gap"))).await.unwrap();
    }
    let journal = fleet.journal(1);
    assert_eq!(reasons(&journal).await, ["created", "started", "gap"]);
    let info = CommandReader::find(&journal, run.id.clone()).await.unwrap().info().await.unwrap();
    assert_eq!((info.state, &*info.stdout), (CommandState::Lost, "014"));
    assert!(archive.changed().await.unwrap().is_empty());
    assert_eq!(archive.upload(&journal, &held.holder).await.unwrap_err().code(), Code::Conflict);
}

#[tokio::test(start_paused = true)]
async fn a_copy_goes_once_it_is_unused_and_not_kept() {
    let (fleet, held) = Fleet::new().await;
    held.write(&*held.start().await, 0, 3).await;
    let written = everything(&held.journal).await;
    fleet.release(&held).await;
    let (output, minute) = (fleet.hosts[0].folder.output(&fleet.id), Duration::from_secs(60));
    held.archive.evict(minute, |_| false).await.unwrap();
    tokio::time::advance(2 * minute).await;
    held.archive.evict(minute, |_| true).await.unwrap();
    assert_eq!(everything(&fleet.journal(0)).await, written);

    held.archive.evict(minute, |_| false).await.unwrap();
    assert!(everything(&fleet.journal(0)).await.is_empty() && !output.exists());
    assert_eq!(everything(&fleet.take(0, None).await.journal).await, written);
}

#[tokio::test]
async fn a_folder_keeps_its_id() {
    let fleet = Fleet::empty();
    let id = |host: usize| Archive::open_database(&fleet.hosts[host].folder).unwrap().1;
    assert!(id(0) == id(0) && id(0) != id(1));
}
