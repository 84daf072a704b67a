//! The queries behind `usage`, `df` and `prune`.

use caisson_catalog::records::CachedDisk;
use caisson_catalog::{
    build_cache, builds, holdings, images, objects, sandboxes, segments, snapshots, uploads, usage,
    volumes,
};
use caisson_model::{DiskKind, ListFilter, Owner, Quota, Time};

use crate::fixture::{disk, image, keyring, on_both, sandbox, snapshot};

#[test]
fn each_layer_and_object_is_counted_by_kind_and_by_owner() {
    on_both(|hosts| {
        let (operator, key) = (Owner::operator(), hosts.add_key(Quota::default()).1);
        let [shared, own, loose] = [(); 3].map(|()| hosts.add_layer());
        let mut record = sandbox(&key, None);
        record.head = disk(&shared);
        let id = record.info.id.clone();
        hosts.write(|db| {
            sandboxes::add(db, "here", &record)?;
            snapshots::add(db, &snapshot(&record, Some("a")))?;
            images::put(db, &operator, &image("app", &shared))?;
            build_cache::put(db, &key, "step", &CachedDisk::new(disk(&own), 1, None), 1)?;
            for (name, bytes) in [("layer", 3), ("segment", 5), ("arriving", 7)] {
                objects::add(db, &keyring(&['1']), name, "key", bytes, "here")?;
            }
            objects::commit(db, "layer").and(objects::commit(db, "segment"))?;
            uploads::set_object(db, &own, "layer").and(segments::append(db, &id, "segment"))
        });
        hosts.read(|db| {
            let all = holdings::read(db)?;
            let kinds = [&shared, &own, &loose].map(|layer| all[layer].kind());
            assert_eq!(kinds, [DiskKind::Images, DiskKind::BuildCache, DiskKind::Pending]);
            assert_eq!(holdings::holders_of(db, &own)?, [build_cache::holder(&key, "step")]);
            assert_eq!(holdings::bytes_by_owner(db)?, [(key.clone(), all[&own].bytes)].into());
            let counts = holdings::counts(db)?.into_iter().map(|(_, count)| count);
            assert_eq!(Vec::from_iter(counts), [1, 0, 1, 1, 1]);
            assert_eq!(objects::of_layers(db)?, [(own.clone(), 3)]);
            assert_eq!(
                (segments::bytes(db)?, objects::unnamed(db)?),
                (vec![(id.clone(), 5)], (1, 7))
            );

            assert_eq!(usage::snapshots(db)?, [(key.clone(), 1)]);
            assert_eq!(usage::images(db)?, [(operator.clone(), 1)]);
            assert!(usage::volumes(db)?.is_empty() && builds::owners_of_running(db)?.is_empty());
            assert!(volumes::list(db, None, &ListFilter::default())?.items.is_empty());
            let counted = |owner| usage::sandboxes(db, owner, 0).unwrap().len();
            assert_eq!([None, Some(&key), Some(&operator)].map(counted), [1, 1, 0]);
            let unused = |time| build_cache::unused_since(db, None, time).unwrap().len();
            assert_eq!([Time::from_unix_ms(0), Time::now()].map(unused), [0, 1]);
            Ok(())
        });
    });
}

#[test]
fn a_snapshot_that_gets_a_name_or_a_sandbox_after_it_was_listed_is_not_removed() {
    on_both(|hosts| {
        let mut record = sandbox(&Owner::operator(), None);
        let all = [(); 3].map(|()| snapshot(&record, None));
        hosts.write(|db| all.iter().try_for_each(|it| snapshots::add(db, it)));
        assert_eq!(hosts.read(snapshots::unnamed).len(), 3);

        let ids = all.map(|it| it.info.id);
        hosts.write(|db| snapshots::update(db, &ids[0], |info| info.name = Some("a".into())));
        record.info.snapshot = Some(ids[1].clone());
        hosts.write(|db| sandboxes::add(db, "here", &record));
        let remove = |id| hosts.write(|db| snapshots::remove_if_unused(db, id)).is_some();
        assert_eq!(ids.each_ref().map(remove), [false, false, true]);

        hosts.write(|db| sandboxes::mark_deleted(db, &record.info.id));
        assert_eq!(ids.each_ref().map(remove), [false, true, false]);
        assert_eq!(hosts.read(|db| sandboxes::deleted_by(db, Time::now())).len(), 1);
    });
}
