//! Chains against a plain array of bytes, and layers that are damaged or made up.

#![allow(clippy::unwrap_used, clippy::cast_possible_truncation)]

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;

use caisson_layer::{
    Chain, Kind, Layer, LayerError, MAX_ATTACHMENT, MAX_DEVICE_SIZE, MAX_RUNS, PAGE_SIZE, Run,
    Source, Writer, max_file_size,
};
use caisson_layer_tools::{from_raw, merge, verify};
use proptest::collection::vec;
use proptest::prelude::*;

const PAGE: usize = PAGE_SIZE as usize;

/// For each page: untouched, zeros (`Some(0)`), or a pattern that starts with this byte.
type Changes = Vec<Option<u8>>;

fn page(seed: u8) -> Vec<u8> {
    let pattern: Vec<u8> = (0..16).map(|at| if seed == 0 { 0 } else { seed ^ at }).collect();
    pattern.repeat(PAGE / 16)
}

fn encode(kind: Kind, changes: &[Option<u8>], attachment: &[u8]) -> Vec<u8> {
    let (mut runs, mut pages) = (Vec::new(), Vec::new());
    for (first_page, change) in (0..).zip(changes) {
        let Some(seed) = *change else { continue };
        Run { first_page, pages: 1, zero: seed == 0 }.append_to(&mut runs);
        if seed != 0 {
            pages.extend(page(seed));
        }
    }
    let size = changes.len() as u64 * PAGE_SIZE;
    let mut writer = Writer::new(Vec::new(), kind, size, &runs, attachment).unwrap();
    writer.write_all(&pages).unwrap();
    writer.finish().unwrap()
}

fn open(bytes: &[u8]) -> Result<Layer, LayerError> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(bytes).unwrap();
    Layer::open(file)
}

fn layers(history: &[Changes]) -> Vec<Layer> {
    let attached = |(at, changes): (u8, &Changes)| open(&encode(Kind::Disk, changes, &[at]));
    (0..).zip(history).map(|entry| attached(entry).unwrap()).collect()
}

fn model(history: &[Changes]) -> Vec<u8> {
    let newest = |at| history.iter().rev().find_map(|changes| *changes.get(at)?).unwrap_or(0);
    (0..history.last().unwrap().len()).map(|at| page(newest(at))).collect::<Vec<_>>().concat()
}

fn contents(chain: &Chain) -> Vec<u8> {
    let mut bytes = vec![0xee; chain.size() as usize];
    chain.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn history() -> impl Strategy<Value = Vec<Changes>> {
    let change = prop_oneof![Just(None), Just(Some(0)), any::<u8>().prop_map(Some)];
    let stretches = vec((change, 1..5usize), 0..10).prop_map(|stretches| {
        stretches.into_iter().flat_map(|(change, pages)| vec![change; pages]).collect::<Changes>()
    });
    vec(stretches, 1..6).prop_map(|mut history| {
        history.sort_by_key(Vec::len);
        history
    })
}

fn sample() -> Vec<u8> {
    encode(Kind::Memory, &[None, Some(7), Some(0), Some(0), None], b"state")
}

/// Overwrites bytes of [`sample`] and mends the checksums that `open` checks, as a forger would.
fn forged(at: usize, with: &[u8]) -> Vec<u8> {
    let mut bytes = sample();
    bytes[at..at + with.len()].copy_from_slice(with);
    let index = crc32fast::hash(&bytes[40..77]);
    bytes[32..36].copy_from_slice(&index.to_le_bytes());
    let header = crc32fast::hash(&bytes[..36]);
    bytes[36..40].copy_from_slice(&header.to_le_bytes());
    bytes
}

proptest! {
    #[test]
    fn a_chain_reads_as_its_changes_applied_in_order(
        history in history(), offset in 0..40 * PAGE, length in 0..9 * PAGE,
    ) {
        let chain = Chain::new(layers(&history)).unwrap();
        let mut expected = model(&history);
        prop_assert!(contents(&chain) == expected);

        let mut part = vec![0xee; length];
        chain.read_at(&mut part, offset as u64).unwrap();
        expected.resize(50 * PAGE, 0);
        prop_assert!(part == expected[offset..offset + length]);
    }

    #[test]
    fn extents_ascend_and_can_be_mapped(history in history()) {
        let mut end = 0;
        for extent in Chain::new(layers(&history)).unwrap().extents() {
            prop_assert!(extent.first_page >= end && extent.pages > 0);
            end = extent.first_page + extent.pages;
            if let Source::Layer { offset, .. } = extent.source {
                prop_assert_eq!(offset % PAGE_SIZE, 0);
            }
        }
    }

    #[test]
    fn a_merged_layer_stands_in_for_its_parts(history in history(), split in 0..5usize) {
        let mut kept = layers(&history);
        let parts = kept.split_off(split % history.len());
        let mut bytes = Vec::new();
        merge(&parts, &mut bytes).unwrap();
        let merged = open(&bytes).unwrap();
        verify(&merged).unwrap();
        prop_assert_eq!(merged.attachment(), [history.len() as u8 - 1]);
        prop_assert!(merged.file_size() <= max_file_size(merged.size()));
        kept.push(merged);
        prop_assert!(contents(&Chain::new(kept).unwrap()) == model(&history));
    }

    #[test]
    fn a_forged_head_is_refused_or_can_be_read(at in 8..77usize, with in vec(any::<u8>(), 1..9)) {
        if let Ok(layer) = open(&forged(at, &with)) {
            let chain = Chain::new(vec![layer]).unwrap();
            for extent in chain.extents() {
                let last = (extent.first_page + extent.pages - 1) * PAGE_SIZE;
                prop_assert!(last < chain.size());
                chain.read_at(&mut [0; PAGE], last).unwrap();
            }
        }
    }
}

#[test]
fn a_change_to_any_part_of_a_layer_is_found() {
    let sample = sample();
    verify(&open(&sample).unwrap()).unwrap();
    for at in (12..100).chain((100..sample.len()).step_by(97)).chain([sample.len() - 1]) {
        let mut bytes = sample.clone();
        bytes[at] ^= 0x10;
        let result = open(&bytes).and_then(|layer| verify(&layer));
        assert!(matches!(result, Err(LayerError::Altered(_))), "byte {at}: {result:?}");
    }
    assert!(matches!(open(&[&sample[..], b"x"].concat()), Err(LayerError::Altered(_))));
}

#[test]
fn a_layer_cut_anywhere_is_called_truncated() {
    let sample = sample();
    for length in [0, 5, 39, 40, 60, PAGE, 2 * PAGE, sample.len() - 1] {
        assert!(matches!(open(&sample[..length]), Err(LayerError::Truncated { .. })), "{length}");
    }
}

#[test]
fn other_files_and_later_versions_are_told_apart() {
    assert!(matches!(open(b"#!/bin/sh"), Err(LayerError::NotALayer)));
    assert!(matches!(open(&forged(8, &[2])), Err(LayerError::NewerVersion(2))));
}

#[test]
fn a_forged_layer_is_refused_for_the_rule_that_it_breaks() {
    open(&forged(0, b"")).unwrap();
    for (at, with, fault) in [
        (12, &[9][..], "unknown kind"),
        (16, &(MAX_DEVICE_SIZE + PAGE_SIZE).to_le_bytes(), "over the limit"),
        (16, &[1], "whole number of pages"),
        (24, &(MAX_RUNS as u32 + 1).to_le_bytes(), "runs are over the limit"),
        (28, &(MAX_ATTACHMENT as u32 + 1).to_le_bytes(), "an attachment of"),
        (40, &[0xff; 8], "run 0 ends past the device"),
        (48, &[0], "run 0 is empty"),
        (52, &[2], "unknown flags"),
        (56, &[1], "run 1 overlaps"),
    ] {
        let error = open(&forged(at, with)).unwrap_err().to_string();
        assert!(error.contains(fault), "{error}");
    }
}

#[test]
fn a_chain_neither_shrinks_nor_mixes_kinds() {
    let layer = |kind, pages| open(&encode(kind, &vec![None; pages], b"")).unwrap();
    assert!(Chain::new(vec![layer(Kind::Disk, 1), layer(Kind::Disk, 2)]).is_ok());
    assert!(Chain::new(vec![layer(Kind::Disk, 2), layer(Kind::Disk, 1)]).is_err());
    assert!(Chain::new(vec![layer(Kind::Disk, 1), layer(Kind::Memory, 1)]).is_err());
}

#[test]
fn merging_does_not_hide_damage() {
    let mut bytes = sample();
    bytes[PAGE] ^= 1;
    assert!(matches!(merge(&[open(&bytes).unwrap()], Vec::new()), Err(LayerError::Altered(_))));
}

#[test]
fn the_pages_of_an_open_layer_are_checked_apart_from_the_rest_of_its_file() {
    let bytes = sample();
    let layer = open(&bytes).unwrap();
    let (pages, file) = (verify(&layer).unwrap(), layer.file());
    let end = bytes.len() as u64 - 4;
    file.write_all_at(b"damage", 0).unwrap();
    file.set_len(end).unwrap();
    assert!(verify(&layer).is_err() && pages.verify(file).is_ok());
    file.write_all_at(&[!bytes[PAGE]], PAGE_SIZE).unwrap();
    assert!(matches!(pages.verify(file), Err(LayerError::Altered(_))));
    file.set_len(end - 1).unwrap();
    assert!(matches!(pages.verify(file), Err(LayerError::Truncated { .. })));
}

#[test]
fn a_writer_takes_exactly_the_pages_that_it_announced() {
    let runs = [Run { first_page: 0, pages: 1, zero: false }];
    let mut writer = Writer::new(Vec::new(), Kind::Disk, PAGE_SIZE, &runs, b"").unwrap();
    assert!(writer.write_all(&[1; PAGE + 1]).is_err());
    writer.write_all(&[1; PAGE - 1]).unwrap();
    assert!(writer.finish().is_err());
}

#[test]
fn a_raw_image_keeps_its_bytes_and_stores_no_zeros() {
    let raw = [page(0), page(1).repeat(100), page(0), page(0), page(2)].concat();
    let mut bytes = Vec::new();
    from_raw(Kind::Disk, &raw, &mut bytes).unwrap();
    assert_eq!(bytes.len(), (1 + 101) * PAGE + 4);
    let mut merged = Vec::new();
    merge(&[open(&bytes).unwrap()], &mut merged).unwrap();
    assert!(contents(&Chain::new(vec![open(&merged).unwrap()]).unwrap()) == raw);
}

/// The fixture is what release 0.1 wrote. It must never be made again.
#[test]
fn a_layer_of_version_1_still_opens() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/v1.layer");
    let layer = Layer::open(File::open(path).unwrap()).unwrap();
    verify(&layer).unwrap();
    assert_eq!((layer.kind(), layer.attachment()), (Kind::Memory, &b"state"[..]));
    let beneath = open(&encode(Kind::Memory, &[Some(1); 5], b"")).unwrap();
    let chain = Chain::new(vec![beneath, layer]).unwrap();
    assert!(contents(&chain) == [1, 7, 0, 0, 1].map(page).concat());
}
