//! The queries that only a fleet has: hosts, holders, locks and objects.

use caisson_catalog::records::HostRecord;
use caisson_catalog::sandboxes::Holder;
use caisson_catalog::{holders, hosts, images, locks, objects, pins, sandboxes, segments, uploads};
use caisson_model::HostState::{Draining, Lost, Ready};
use caisson_model::{Owner, Time};

use crate::fixture::{Hosts, image, on_both, sandbox};

fn record() -> HostRecord {
    let record = serde_json::json!({
        "address": "", "api_port": 0, "version": "", "assets": "", "lease_seconds": 1,
        "free_memory_mib": 0, "renewed_at": Time::now(),
    });
    serde_json::from_value(record).unwrap()
}

fn join(fleet: &Hosts, id: &str) -> bool {
    fleet.write(|db| hosts::join(db, id, Ready, &record()))
}

fn at(milliseconds: u64) -> Time {
    Time::from_unix_ms(milliseconds)
}

#[test]
fn a_host_is_lost_only_if_it_has_not_renewed_and_then_its_name_is_free() {
    on_both(|fleet| {
        assert!(join(fleet, "a/1") && join(fleet, "a/1") && !join(fleet, "a/2"));
        let seen = || fleet.read(hosts::list).remove(0);
        let renew = || fleet.write(|db| hosts::renew(db, "a/1", Draining, &record()));
        let stale = seen();
        assert!(renew());
        assert!(!fleet.write(|db| hosts::mark_lost(db, &stale)));
        let fresh = seen();
        assert!(fleet.write(|db| hosts::mark_lost(db, &fresh)));
        assert!(seen().state == Lost && !renew());
        assert!(fleet.try_write(|db| hosts::check_not_lost(db, "a/1")).unwrap_err().is_moved());
        assert!(join(fleet, "a/2"));
        let successor = seen();
        fleet.write(|db| hosts::remove(db, &successor));
        assert!(fleet.read(hosts::list).is_empty());
    });
}

#[test]
fn one_host_claims_a_sandbox_and_the_last_holders_writes_are_refused() {
    on_both(|fleet| {
        let ids = ["a/1", "b/1", "c/1"];
        assert!(ids.iter().all(|id| join(fleet, id)));
        let (record, first) =
            (sandbox(&Owner::operator(), None), Holder { runtime: "a/1".into(), epoch: 0 });
        let id = &record.info.id;
        fleet.write(|db| sandboxes::add(db, "a/1", &record));
        assert_eq!(fleet.read(holders::counts), [("a/1".into(), 1)]);
        assert_eq!(fleet.read(|db| holders::held_by(db, "a/1")), std::slice::from_ref(id));
        fleet.write(|db| {
            sandboxes::fence(db, id, &first).and(holders::release(db, id, Some(at(5))))
        });

        let taken = fleet.race(9, |db, _| holders::take_due(db, at(5), at(9)));
        assert_eq!(taken.into_iter().flat_map(Result::unwrap).count(), 1);
        let claims = fleet.race(9, |db, n| holders::claim(db, id, ids[n % 3]));
        let holder = fleet.read(|db| holders::locate(db, id)).unwrap().holder.unwrap();
        assert!(claims.into_iter().all(|claim| claim.unwrap().holder.unwrap() == holder));
        assert_eq!(holder.epoch, 1);
        let update = |holder| fleet.try_write(|db| sandboxes::update(db, &record, holder));
        assert!(update(&first).unwrap_err().is_moved() && update(&holder).is_ok());

        assert_eq!(fleet.write(|db| holders::release_lost(db, &holder.runtime)), 1);
        let lost_host = || fleet.read(|db| holders::locate(db, id)).unwrap().lost_host;
        assert_eq!(lost_host().unwrap(), hosts::name(&holder.runtime));
        fleet.write(|db| holders::clear_loss(db, id));
        assert_eq!(lost_host(), None);
    });
}

#[test]
fn one_host_at_a_time_has_a_lock() {
    on_both(|fleet| {
        let ids = ["a/1", "b/1", "c/1"];
        assert!(ids.iter().all(|id| join(fleet, id)));
        let taken = fleet.race(3, |db, n| locks::try_take(db, "build/x", ids[n]));
        assert_eq!(taken.into_iter().filter(|taken| taken.clone().unwrap()).count(), 1);
        let held = || fleet.read(|db| locks::with_prefix(db, "build/"));
        let (name, winner) = held().remove(0);
        fleet.write(|db| locks::release(db, &name, &winner));
        assert!(fleet.write(|db| locks::try_take(db, &name, "a/1")));
        fleet.write(|db| locks::release_all(db, "a/1"));
        assert_eq!(held(), []);
    });
}

#[test]
fn an_object_falls_due_when_it_is_abandoned_or_nothing_names_it() {
    on_both(|fleet| {
        let (keyring, layer) = (&fleet.0[0].keyring, fleet.add_layer());
        let id = sandbox(&Owner::operator(), None).info.id;
        let due = |now| fleet.read(|db| objects::due(db, at(now)));
        fleet.write(|db| {
            for name in ["layer", "segment", "dropped", "orphan"] {
                objects::add(db, keyring, name, "key", 7, "a/1")?;
            }
            assert!(objects::commit(db, "layer")? && objects::commit(db, "segment")?);
            uploads::set_object(db, &layer, "layer")?;
            assert_eq!(segments::append(db, &id, "segment")?, None);
            objects::abandon_one(db, "dropped", at(1))?;
            assert_eq!(objects::uploads(db, "a/1")?, ["orphan"]);
            objects::abandon(db, "a/1", at(2))?;
            assert!(!objects::commit(db, "orphan")?);
            objects::discard_uncommitted(db, "late", at(3))?;
            pins::add(db, "holder", &layer)
        });
        fleet.read(|db| {
            assert_eq!(objects::get(db, keyring, "layer")?, Some(("key".into(), 7)));
            assert_eq!(objects::bytes(db, "segment")?, Some(7));
            assert_eq!(segments::list(db, &id)?, ["segment"]);
            let found = uploads::objects(db, std::slice::from_ref(&layer))?;
            assert_eq!(found, [(layer.clone(), Some("layer".into()))]);
            Ok(())
        });
        let collect = || {
            fleet.write(|db| uploads::mark_unpinned(db, at(4)));
            fleet.write(|db| uploads::remove_unpinned(db, at(4)))
        };
        assert_eq!(collect(), 0);
        assert_eq!(due(9), ["dropped", "orphan", "late"]);
        fleet.write(|db| pins::clear(db, "holder").and(segments::remove_all(db, &id, at(5))));
        assert_eq!(collect(), 1);
        let all = due(9);
        assert_eq!(all[3..], ["layer", "segment"]);
        fleet.write(|db| objects::remove(db, &all, at(9)));
        assert!(!fleet.read(objects::any));
    });
}

#[test]
fn a_release_is_listed_once_its_image_is_built() {
    on_both(|fleet| {
        let (release, image) = (Owner::release("assets"), image("busybox", &fleet.add_layer()));
        fleet.write(|db| images::put(db, &Owner::operator(), &image));
        fleet.write(|db| images::put(db, &release, &image));
        assert_eq!(fleet.read(hosts::releases), [release]);
    });
}
