//! Keeps count of the memory that has changed, and writes it as a layer.

use std::collections::BTreeMap;
use std::io::{BufWriter, Write};

use caisson_devices::pages::{PAGE, PageSet, index, is_zero};
use caisson_layer::{Kind, LayerError, Run, Writer};

use super::{Ram, Touched};

/// The most that is copied aside so that the guest can run on while a layer is written: 128 MiB.
const MAX_STAGED_PAGES: usize = 32 << 10;
/// How much is written to the daemon at a time.
const CHUNK_BYTES: usize = 256 << 10;

/// What has changed since the start, or the last commit.
pub struct Changes {
    pages: usize,
    touched: Touched,
}

/// Copies of the changed pages that are not all zeros.
pub struct Stage {
    places: BTreeMap<usize, usize>,
    copies: Vec<[u8; PAGE]>,
}

impl Changes {
    pub fn new(ram: &Ram) -> Self {
        let pages = ram.size / PAGE;
        Self {
            pages,
            touched: Touched { written: PageSet::new(pages), released: PageSet::new(pages) },
        }
    }

    /// The last layer is stored, and nothing was noted after it.
    pub fn commit(&mut self) {
        self.touched.written.take();
        self.touched.released.take();
    }

    /// Notes more changes, and says how many pages were written. A `stage` is brought up to date,
    /// or dropped if the changes do not fit.
    pub fn collect_dirty(
        &mut self,
        ram: &Ram,
        mut touched: Touched,
        stage: &mut Option<Stage>,
    ) -> usize {
        let count = touched.written.count();
        self.touched.written.add(&touched.written);
        self.touched.released.add(&touched.released);
        if stage.is_some() {
            touched.written.add(&touched.released);
            let stale = touched.written.iter().filter(|page| self.touched.written.contains(*page));
            *stage = stage.take().and_then(|stage| stage.copy(ram, stale));
        }
        count
    }

    /// Copies all that was noted, if it fits. The guest may be running: a page that it writes
    /// meanwhile is copied again by [`Changes::collect_dirty`].
    pub fn stage(&self, ram: &Ram) -> Option<Stage> {
        let stage = Stage { places: BTreeMap::new(), copies: Vec::with_capacity(MAX_STAGED_PAGES) };
        stage.copy(ram, self.touched.written.iter())
    }

    /// Writes the noted changes as a layer: from `stage`, or else from memory that stands still.
    pub fn write(
        &self,
        ram: &Ram,
        stage: Option<&Stage>,
        state: &[u8],
        out: impl Write,
    ) -> Result<(), LayerError> {
        let Touched { written, released } = &self.touched;
        let mut changed = PageSet::new(self.pages);
        changed.add(written);
        changed.add(released);
        let is_stored = |page| match stage {
            Some(stage) => stage.places.contains_key(&page),
            None => written.contains(page) && ram.holds_data(page),
        };
        write_layer(ram, stage, &runs(changed.iter(), is_stored), state, out)
    }

    /// Writes all of a memory that stands still as a layer, with no help from any log.
    pub fn write_whole(ram: &Ram, state: &[u8], out: impl Write) -> Result<(), LayerError> {
        ram.populate();
        write_layer(ram, None, &runs(0..ram.size / PAGE, |page| ram.holds_data(page)), state, out)
    }
}

impl Stage {
    fn copy(mut self, ram: &Ram, pages: impl Iterator<Item = usize>) -> Option<Self> {
        let mut copy = [0; PAGE];
        for page in pages {
            ram.read_page(page, &mut copy);
            if is_zero(&copy) {
                self.places.remove(&page);
            } else if let Some(place) = self.places.get(&page) {
                self.copies[*place] = copy;
            } else if self.copies.len() < MAX_STAGED_PAGES {
                self.places.insert(page, self.copies.len());
                self.copies.push(copy);
            } else {
                return None;
            }
        }
        Some(self)
    }
}

fn runs(pages: impl Iterator<Item = usize>, is_stored: impl Fn(usize) -> bool) -> Vec<Run> {
    let mut runs = Vec::new();
    for page in pages {
        Run { first_page: page as u64, pages: 1, zero: !is_stored(page) }.append_to(&mut runs);
    }
    runs
}

fn write_layer(
    ram: &Ram,
    stage: Option<&Stage>,
    runs: &[Run],
    state: &[u8],
    out: impl Write,
) -> Result<(), LayerError> {
    let out = BufWriter::with_capacity(CHUNK_BYTES, out);
    let mut writer = Writer::new(out, Kind::Memory, ram.size as u64, runs, state)?;
    let mut copy = [0; PAGE];
    let stored = runs.iter().filter(|run| !run.zero);
    for page in stored.flat_map(|run| index(run.first_page)..index(run.first_page + run.pages)) {
        match stage {
            Some(stage) => writer.write_all(
                stage.places.get(&page).map_or(&[0; PAGE], |place| &stage.copies[*place]),
            )?,
            None => {
                ram.read_page(page, &mut copy);
                writer.write_all(&copy)?;
            }
        }
    }
    writer.finish().map(drop)
}
