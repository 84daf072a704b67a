//! A disk that tracks its changed pages as a VMM's does, so a layer that the daemon loses shows.

use std::collections::BTreeMap;
use std::io::Write;

use caisson_layer::{Chain, Kind, PAGE_SIZE, Run, Writer};
use serde::{Deserialize, Serialize};

/// The page that holds [`Files`], just beyond the empty file system of every image. Filler follows.
const TABLE: u64 = (128 << 20) / PAGE_SIZE;
const PAGE: usize = 4096;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Files {
    pub by_path: BTreeMap<String, Vec<u8>>,
    /// The size of the one large file.
    pub filler_pages: u64,
}

#[derive(Debug, Default)]
pub struct Disk {
    files: Files,
    /// For each changed page, the write that last changed it.
    dirty: BTreeMap<u64, u64>,
    writes: u64,
    /// The last write that the last layer holds.
    saved: u64,
}

impl Disk {
    pub fn open(chain: &Chain) -> Self {
        let mut page = [0; PAGE];
        chain.read_at(&mut page, TABLE * PAGE_SIZE).unwrap();
        let files = if page[0] == 0 { Ok(Files::default()) } else { serde_json::from_slice(&page) };
        Self { files: files.unwrap(), ..Self::default() }
    }

    pub fn files(&self) -> &Files {
        &self.files
    }

    pub fn write(&mut self, files: &Files) {
        if *files != self.files {
            self.writes += 1;
            let (old, new) = (self.files.filler_pages, files.filler_pages);
            let pages = (old.min(new)..old.max(new)).map(|page| TABLE + 1 + page).chain([TABLE]);
            self.dirty.extend(pages.map(|page| (page, self.writes)));
            self.files = files.clone();
        }
    }

    /// What has changed since the last commit, or everything.
    pub fn layer(&mut self, size_mib: u32, whole: bool) -> Vec<u8> {
        self.saved = self.writes;
        let end = TABLE + self.files.filler_pages;
        let pages: Vec<_> =
            if whole { (TABLE..=end).collect() } else { self.dirty.keys().copied().collect() };
        let mut runs = Vec::new();
        for &first_page in &pages {
            Run { first_page, pages: 1, zero: first_page > end }.append_to(&mut runs);
        }
        let size = u64::from(size_mib) << 20;
        let mut writer = Writer::new(Vec::new(), Kind::Disk, size, &runs, &[]).unwrap();
        let mut table = serde_json::to_vec(&self.files).unwrap();
        assert!(table.len() <= PAGE, "a stand-in's files must fit one page");
        table.resize(PAGE, b' ');
        for page in pages.into_iter().filter(|&page| page <= end) {
            writer.write_all(if page == TABLE { &table } else { &[1; PAGE] }).unwrap();
        }
        writer.finish().unwrap()
    }

    pub fn commit(&mut self) {
        self.dirty.retain(|_, write| *write > self.saved);
    }
}
