//! A journal reads the same wherever its sandbox goes.

use caisson_journal::{CommandReader, Entry};
use caisson_model::{Event, ListFilter};
use caisson_policy::Verdict;
use futures_util::StreamExt;

use crate::fleet::{Fleet, Held, MIB, events, everything, note, reasons};

struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        usize::try_from(self.0 >> 33).unwrap() % bound
    }
}

async fn add_verdicts(held: &Held, verdict: Verdict, count: usize) {
    let entry = |_| Entry { event: Event { verdict: Some(verdict), ..note("verdict") }, tag: None };
    held.journal.trace.add_verdicts((0..count).map(entry).collect()).await;
}

async fn work(held: &Held, dice: &mut Dice) {
    let running = held.journal.running();
    let run = running.get(dice.below(running.len().max(1)));
    match (dice.below(10), run) {
        (0, _) => add_verdicts(held, Verdict::Deny, dice.below(90)).await,
        (1, _) | (_, None) => held.journal.set_pid(&held.start().await, 7, false),
        (2 | 3, Some(run)) => held.end(run).await,
        (4, Some(_)) => held.journal.sync_output().await.unwrap(),
        (5, Some(run)) => {
            for _ in 0..dice.below(6) {
                held.write(run, 0, MIB - dice.below(1000)).await;
            }
        }
        (_, Some(run)) => held.write(run, dice.below(2), dice.below(6000)).await,
    }
}

#[tokio::test]
async fn a_journal_reads_the_same_after_any_work_uploads_restarts_and_moves() {
    let (mut has_ring, mut has_folded, mut has_removed) = (false, false, false);
    for seed in 0..6 {
        let ((fleet, mut held), mut dice, mut host) = (Fleet::new().await, Dice(seed), 0);
        for step in 0..30 {
            for _ in 0..dice.below(8) {
                work(&held, &mut dice).await;
            }
            held.upload().await;
            let written = everything(&held.journal).await;
            match dice.below(5) {
                0 => continue,
                1 => {
                    held.abandon();
                    held.archive.load(&fleet.id, held.holder.epoch, None).await.unwrap();
                    held = fleet.open(host, held.holder.epoch).await;
                }
                way => {
                    if way == 2 {
                        // The host is lost, with work that was never uploaded.
                        work(&held, &mut dice).await;
                        held.abandon();
                    } else {
                        fleet.release(&held).await;
                    }
                    host = dice.below(3);
                    held = fleet.take(host, None).await;
                }
            }
            assert_eq!(everything(&held.journal).await, written, "seed {seed}, step {step}");
            has_ring |= held.journal.running().iter().any(|run| run.lengths()[0] > 6 << 20);
        }
        let listed = CommandReader::list(&held.journal, &ListFilter::default()).await.unwrap();
        let started = reasons(&held.journal).await.into_iter().filter(|it| it == "started").count();
        has_removed |= listed.items.len() < started;
        has_folded |= events(&held.journal).await.iter().any(|event| event.count > 1);
        fleet.await_no_leak().await;
    }
    assert_eq!([has_ring, has_folded, has_removed], [true; 3]);
}

#[tokio::test]
async fn a_full_trace_that_is_folded_into_totals_reads_the_same_elsewhere() {
    let (fleet, held) = Fleet::new().await;
    for thousand in 0..101 {
        add_verdicts(&held, Verdict::Allow, 1000).await;
        if thousand == 98 {
            held.upload().await;
        }
    }
    let written = everything(&held.journal).await;
    assert!(written.iter().any(|line| line.contains("trace_folded")));
    fleet.release(&held).await;
    assert_eq!(fleet.segments().len(), 2);
    assert!(everything(&fleet.take(1, None).await.journal).await == written);
}

#[tokio::test]
async fn a_ring_that_turns_during_an_upload_arrives_whole() {
    let (fleet, mut held) = Fleet::new().await;
    held.start().await;
    for host in [1, 2, 0, 1] {
        let run = held.journal.running().remove(0);
        for _ in 0..6 {
            held.write(&run, 0, MIB - 1).await;
        }
        let before = run.lengths();
        let flood = async {
            loop {
                held.write(&run, 0, MIB - 1).await;
            }
        };
        tokio::select! { () = held.upload() => {}, () = flood => {} }
        held.abandon();
        held = fleet.take(host, None).await;
        assert!(held.journal.running()[0].lengths() >= before);
        everything(&held.journal).await;
    }
}

#[tokio::test]
async fn readers_of_an_abandoned_journal_get_what_is_stored_and_then_its_error() {
    let (fleet, held) = Fleet::new().await;
    let (done, run) = (held.start().await, held.start().await);
    held.end(&done).await;
    held.write(&run, 0, 5).await;
    let reader = CommandReader::of(&held.journal, run.clone());
    let following = tokio::spawn(reader.follow([0, 0]).await.unwrap().collect::<Vec<_>>());
    fleet.release(&held).await;

    let followed = following.await.unwrap();
    assert!(matches!(&followed[..], [Ok(it), Err(end)] if it.data.len() == 5 && end.is_moved()));
    assert!(reader.ended().await.unwrap_err().is_moved());
    let late = CommandReader::find(&held.journal, run.id.clone()).await.unwrap();
    assert!(late.ended().await.unwrap_err().is_moved());
    CommandReader::of(&held.journal, done).ended().await.unwrap();
}

#[tokio::test]
async fn an_abandoned_journal_does_not_disturb_the_next_on_its_host() {
    let (fleet, old) = Fleet::new().await;
    let run = old.start().await;
    old.write(&run, 0, 5).await;
    fleet.release(&old).await;
    let new = fleet.take(0, None).await;
    let before = everything(&new.journal).await;

    old.journal.trace.add(note("late"));
    old.journal.set_pid(&run, 9, true);
    assert!(old.journal.append(&run, 0, vec![0; 9]).await.unwrap_err().is_moved());
    assert!(old.journal.sync_output().await.is_ok());
    assert!(old.journal.lose(&run, caisson_journal::Ending::lost("late")).await.is_none());
    assert!(old.archive.upload(&old.journal, &new.holder).await.unwrap_err().is_moved());
    assert_eq!(everything(&fleet.journal(0)).await, before);

    new.write(&new.journal.running()[0], 0, 9).await;
    assert_ne!(everything(&fleet.journal(0)).await, before);
}
