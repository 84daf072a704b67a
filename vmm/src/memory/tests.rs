//! Saving and restoring memory. Writes go through the devices' bitmap, so no test needs KVM.

use std::fs::File;

use caisson_layer::{Chain, Layer, Run};
use proptest::prelude::*;
use serde_json::json;
use vm_memory::Bytes;

use super::*;

const PAGES: usize = 1024;

fn ram() -> (Ram, Changes) {
    let ram = Ram::new(PAGES * PAGE).unwrap();
    let changes = Changes::new(&ram);
    (ram, changes)
}

fn address(page: usize) -> GuestAddress {
    GuestAddress((page * PAGE) as u64)
}

fn fill(ram: &Ram, pages: Range<usize>, byte: u8) {
    for page in pages {
        let mut bytes = [byte; PAGE];
        if byte != 0 {
            bytes[..8].copy_from_slice(&page.to_le_bytes());
        }
        ram.guest().write_slice(&bytes, address(page)).unwrap();
    }
}

fn contents(ram: &Ram) -> Vec<u8> {
    let mut bytes = vec![0; ram.size()];
    ram.guest().read_slice(&mut bytes, GuestAddress(0)).unwrap();
    bytes
}

fn save(ram: &Ram, changes: &mut Changes, mut stage: Option<Stage>) -> File {
    let file = tempfile::tempfile().unwrap();
    changes.collect_dirty(ram, ram.touched_by_devices(), &mut stage);
    changes.write(ram, stage.as_ref(), b"state", &file).unwrap();
    file
}

fn chain(files: &[File]) -> Chain {
    let layers = files.iter().map(|file| Layer::open(file.try_clone().unwrap()).unwrap());
    Chain::new(layers.collect()).unwrap()
}

fn restore(files: &[File]) -> Ram {
    let chain = chain(files);
    let mut ram = Ram::new(caisson_devices::pages::index(chain.size())).unwrap();
    ram.restore(chain, WorkingSet::default(), false).unwrap();
    ram
}

fn runs(file: File) -> Vec<(u64, u64, bool)> {
    let layer = Layer::open(file).unwrap();
    layer.runs().iter().map(|&Run { first_page, pages, zero }| (first_page, pages, zero)).collect()
}

#[test]
fn changes_are_repeated_until_a_commit_and_zeros_take_no_room() {
    let (ram, mut changes) = ram();
    fill(&ram, 3..5, 1);
    save(&ram, &mut changes, None);
    fill(&ram, 5..6, 0);
    assert_eq!(runs(save(&ram, &mut changes, None)), [(3, 2, false), (5, 1, true)]);
    fill(&ram, 9..10, 1);
    changes.commit();
    assert_eq!(runs(save(&ram, &mut changes, None)), [(9, 1, false)]);
}

#[test]
fn a_staged_layer_holds_the_instant_of_the_pause_and_nothing_later() {
    let (ram, mut changes) = ram();
    fill(&ram, 0..300, 1);
    changes.collect_dirty(&ram, ram.touched_by_devices(), &mut None);
    let mut stage = changes.stage(&ram);
    fill(&ram, 10..20, 2);
    fill(&ram, 20..30, 0);
    ram.release(address(128), 128 * PAGE);
    changes.collect_dirty(&ram, ram.touched_by_devices(), &mut stage);
    let (instant, file) = (contents(&ram), tempfile::tempfile().unwrap());
    fill(&ram, 0..300, 3);
    changes.write(&ram, Some(&stage.unwrap()), &[], &file).unwrap();
    assert!(contents(&restore(&[file])) == instant);
}

#[test]
fn more_changes_than_the_limit_are_not_staged() {
    let ram = Ram::new(129 << 20).unwrap();
    let mut changes = Changes::new(&ram);
    for (pages, fits) in [(0..128 << 8, true), (128 << 8..(128 << 8) + 1, false)] {
        pages.for_each(|page| ram.guest().write_obj(1u8, address(page)).unwrap());
        changes.collect_dirty(&ram, ram.touched_by_devices(), &mut None);
        assert_eq!(changes.stage(&ram).is_some(), fits);
    }
}

#[test]
fn released_pages_of_a_snapshot_read_as_zeros_and_their_neighbours_stay() {
    let (first, mut changes) = ram();
    fill(&first, 0..PAGES, 1);
    let ram = restore(&[save(&first, &mut changes, None)]);
    ram.release(address(100), 200 * PAGE);
    let mut expected = contents(&first);
    expected[128 * PAGE..256 * PAGE].fill(0);
    assert!(contents(&ram) == expected);
    assert_eq!(runs(save(&ram, &mut Changes::new(&ram), None)), [(128, 128, true)]);
}

#[test]
fn memory_past_the_hole_follows_the_rest_in_a_layer() {
    let ram = Ram::new(5 << 30).unwrap();
    let addresses = [(3 << 30) - 1, 4 << 30, (6 << 30) - 1].map(GuestAddress);
    addresses.iter().for_each(|at| ram.guest().write_obj(7u8, *at).unwrap());
    ram.release(GuestAddress(5 << 30), 2 << 20);
    let file = save(&ram, &mut Changes::new(&ram), None);
    let expected = [((3 << 18) - 1, 2, false), (4 << 18, 512, true), ((5 << 18) - 1, 1, false)];
    assert_eq!(runs(file.try_clone().unwrap()), expected);
    let restored = restore(&[file]);
    assert_eq!(addresses.map(|at| restored.guest().read_obj::<u8>(at).unwrap()), [7; 3]);
}

#[test]
fn more_runs_than_a_process_may_have_mappings_are_restored() {
    let ram = Ram::new(320 << 20).unwrap();
    let written = (0..ram.size() / PAGE).step_by(2);
    written.clone().for_each(|page| ram.guest().write_obj(page + 1, address(page)).unwrap());
    let restored = restore(&[save(&ram, &mut Changes::new(&ram), None)]);
    let read = |page| restored.guest().read_obj::<usize>(address(page)).unwrap();
    assert!(written.into_iter().all(|page| (read(page), read(page + 1)) == (page + 1, 0)));
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    /// Each generation runs on the restored chain of those before it.
    #[test]
    fn a_restored_chain_equals_the_memory_and_a_whole_layer(
        generations in prop::collection::vec(
            prop::collection::vec((0..PAGES, prop_oneof![1..6usize, 1..400usize], 0..6u8), 0..12),
            1..5,
        ),
    ) {
        let (mut files, mut ram) = (Vec::new(), ram().0);
        for edits in generations {
            let mut changes = Changes::new(&ram);
            for (start, length, byte) in edits {
                let pages = start..(start + length).min(PAGES);
                match byte {
                    5 => ram.release(address(start), pages.len() * PAGE),
                    _ => fill(&ram, pages, byte),
                }
            }
            files.push(save(&ram, &mut changes, None));
            let (whole, expected) = (tempfile::tempfile().unwrap(), contents(&ram));
            Changes::write_whole(&ram, &[], &whole).unwrap();
            ram = restore(&files);
            prop_assert!(contents(&ram) == expected && contents(&restore(&[whole])) == expected);
        }
    }
}

/// Restores as a machine does, and gives the first log as KVM would: with each page that `guest` used.
fn first_log(
    files: &[File],
    set: WorkingSet,
    learn: bool,
    guest: impl Fn(&Ram) -> Range<usize>,
) -> (Ram, Vec<usize>) {
    let mut ram = Ram::new(PAGES * PAGE).unwrap();
    ram.restore(chain(files), set, learn).unwrap();
    let used = guest(&ram);
    let Touched { mut written, released } = ram.touched_by_devices();
    written.set(used, true);
    ram.forget_unchanged(&mut written, &released);
    let log = written.iter().collect();
    (ram, log)
}

#[test]
fn a_learnt_working_set_is_handed_on_and_adds_no_page_to_a_snapshot() {
    let (first, mut changes) = ram();
    fill(&first, 0..100, 1);
    let mut files = vec![save(&first, &mut changes, None)];
    changes.commit();
    fill(&first, 12..13, 2);
    files.push(save(&first, &mut changes, None));
    let guest = |ram: &Ram| {
        fill(ram, 15..17, 3);
        10..20
    };

    let (learner, log) = first_log(&files, WorkingSet::default(), true, guest);
    let learnt = json!({ "read": [[10, 2], [13, 2], [17, 3]], "written": [[12, 1], [15, 2]] });
    assert_eq!((json!(learner.working_set()), log), (learnt.clone(), vec![15, 16]));
    let (heir, log) = first_log(&files, learner.working_set(), false, guest);
    assert_eq!((json!(heir.working_set()), log), (learnt, vec![15, 16]));
    assert!(contents(&heir) == contents(&learner));
}

#[test]
fn a_forged_working_set_is_ignored() {
    let (first, mut changes) = ram();
    fill(&first, 0..100, 1);
    let files = [save(&first, &mut changes, None)];
    for runs in [json!([[1, PAGES]]), json!([[1, usize::MAX]]), json!(vec![[0, PAGES]; 3])] {
        let set = serde_json::from_value(json!({ "read": runs, "written": runs })).unwrap();
        let (ram, log) = first_log(&files, set, false, |_| 1..3);
        assert!(contents(&ram) == contents(&first) && log == [1, 2]);
    }
}
