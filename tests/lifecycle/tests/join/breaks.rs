//! A join that is broken off.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use caisson_lifecycle_tests::{Api, TestHost};
use caisson_service::join::Progress;

use crate::fleet::{Fleet, refusal};
use crate::folder::{SECRET, copy, everything, fill, with_image};

/// Ends the join where it is, as a kill does. False if it got to its end.
fn break_off(fleet: &Fleet, host: &TestHost, is_time: impl Fn(Progress) -> bool + Sync) -> bool {
    let report = |progress| {
        if is_time(progress) {
            resume_unwind(Box::new(()));
        }
    };
    catch_unwind(AssertUnwindSafe(|| fleet.join_watched(host, report))).map(Result::unwrap).is_err()
}

#[test]
fn after_a_break_at_any_step_at_most_one_side_runs_and_another_join_finishes() {
    let (fleet, mut template) = (Fleet::new(), with_image());
    fill(&mut template);
    let before = template.run(async |caisson| everything(&caisson).await);
    let mut seen = Vec::new();
    for step in 0.. {
        fleet.reset();
        let (host, steps) = (copy(&template), AtomicUsize::new(0));
        if !break_off(&fleet, &host, |_| steps.fetch_add(1, Relaxed) == step) {
            break;
        }
        let (is_in_fleet, alone) = (fleet.count("sandboxes") > 0, refusal(&host.config));
        assert!(alone.is_some() || !is_in_fleet, "at step {step}");
        seen.push((alone.is_some(), is_in_fleet));
        for refusal in alone.into_iter().chain([refusal(&fleet.config(&host)).unwrap()]) {
            assert!(refusal.contains("`caisson fleet join`"), "at step {step}: {refusal}");
        }
        fleet.check_no_leak();
        assert_eq!(fleet.join(&host).unwrap().sandboxes, 2, "at step {step}");
        assert_eq!(host.disk.files_holding(SECRET), [""; 0], "at step {step}");
        assert_eq!(fleet.run(&host, everything), before, "at step {step}");
        fleet.check_no_leak();
    }
    seen.dedup();
    assert_eq!(seen, [(false, false), (true, false), (true, true)]);
}

#[test]
fn what_was_deleted_in_the_fleet_after_a_break_is_not_brought_back() {
    let (fleet, mut host) = (Fleet::new(), with_image());
    fill(&mut host);
    assert!(break_off(&fleet, &host, |progress| progress == Progress::Clearing));
    fleet.run(&TestHost::empty(), async |caisson| {
        for route in
            ["sandboxes/job", "snapshots/first", "keys/team", "secrets/token", "images/app"]
        {
            Api::new(caisson).call("DELETE", &format!("/v1/{route}"), ()).await.bytes(204);
        }
    });
    let refusal = Fleet::new().join(&host).unwrap_err().to_string();
    assert!(refusal.contains("another fleet"), "{refusal}");
    fleet.join(&host).unwrap();
    let live = "sandboxes WHERE deleted_ms IS NULL";
    assert_eq!(
        [live, "snapshots", "keys", "secrets", "images"].map(|it| fleet.count(it)),
        [1, 0, 0, 0, 0]
    );
}

#[test]
fn a_transaction_that_fails_adds_nothing_and_gives_the_folder_back() {
    let (fleet, mut host) = (Fleet::new(), with_image());
    fill(&mut host);
    for (change, words) in [
        ("UPDATE objects SET delete_ms = 1", "expired"),
        ("INSERT INTO keys VALUES ('key_1', 'team', '', '', 0)", "key \"team\""),
    ] {
        let meddle =
            |progress| drop((progress == Progress::Records).then(|| fleet.postgres.query(change)));
        let error = fleet.join_watched(&host, meddle).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
        assert_eq!(["sandboxes", "layers", "replies"].map(|it| fleet.count(it)), [0; 3]);
        assert_eq!(refusal(&host.config), None);
    }
}

#[test]
fn with_the_database_away_at_the_transaction_the_folder_stays_barred() {
    let (fleet, mut host) = (Fleet::new(), with_image());
    fill(&mut host);
    let stop = |progress| {
        if progress == Progress::Records {
            fleet.postgres.stop();
        }
    };
    let error = fleet.join_watched(&host, stop).unwrap_err().to_string();
    assert!(error.contains("run `caisson fleet join` again"), "{error}");
    assert!(refusal(&host.config).unwrap().contains("broken off"));
    fleet.postgres.restart();
    assert_eq!(fleet.join(&host).unwrap().sandboxes, 2);
    fleet.check_no_leak();
}
