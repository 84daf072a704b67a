//! What one lifecycle costs, for sizing. These are means over a whole row, since a median of rounds
//! would leave out what comes in bursts, such as a vacuum.

use std::io;
use std::path::PathBuf;

use super::stores::Stores;
use crate::figures::{Comparison, Figures};
use crate::machine::cpu_in_folders;

pub struct Meter<'a> {
    stores: &'a Stores,
    fleet: &'a [PathBuf],
    single: &'a [PathBuf],
    before: Vec<Count>,
    row_bytes_before: f64,
}

/// A total that only rises.
struct Count {
    name: &'static str,
    unit: &'static str,
    value: f64,
}

impl<'a> Meter<'a> {
    /// `fleet` and `single` are the folders in which the daemons run.
    pub fn start(
        stores: &'a Stores,
        fleet: &'a [PathBuf],
        single: &'a [PathBuf],
    ) -> io::Result<Self> {
        let row_bytes_before = stores.row_bytes()?;
        let mut meter = Self { stores, fleet, single, before: Vec::new(), row_bytes_before };
        // Before the CPU time, of which these queries are no part.
        let stored = meter.stored()?;
        meter.before = meter.cpu()?.into_iter().chain(stored).collect();
        Ok(meter)
    }

    /// Each side has had this many lifecycles.
    pub fn finish(self, lifecycles: u32) -> io::Result<Vec<Comparison>> {
        let mut counts: Vec<_> = self.cpu()?.into_iter().chain(self.stored()?).collect();
        counts.iter_mut().zip(&self.before).for_each(|(now, before)| now.value -= before.value);
        // This is work for the database, so it comes after the other counts.
        self.stores.compact();
        let value = self.stores.row_bytes()? - self.row_bytes_before;
        counts.push(Count { name: "rows that stay, with their indexes", unit: "bytes", value });
        let mean = |Count { name, unit, value }| {
            let figures = Figures::of(name, vec![(value / f64::from(lifecycles)).into()]);
            Comparison::new("for each lifecycle", unit, figures, None)
        };
        Ok(counts.into_iter().map(mean).collect())
    }

    fn cpu(&self) -> io::Result<[Count; 4]> {
        let [postgres, s3] = self.stores.folders();
        let count = |name, folders: &[PathBuf]| {
            let value = cpu_in_folders(folders)?.as_secs_f64() * 1e3;
            io::Result::Ok(Count { name, unit: "ms of CPU", value })
        };
        Ok([
            count("the single host's daemon", self.single)?,
            count("the fleet's daemons", self.fleet)?,
            count("PostgreSQL", &[postgres])?,
            count("the S3 server", &[s3])?,
        ])
    }

    fn stored(&self) -> io::Result<[Count; 5]> {
        let (stores, count) = (self.stores, |name, unit, value| Count { name, unit, value });
        let sizes = stores.object_sizes()?;
        Ok([
            count("all, with single reads", "transactions", stores.transactions()?),
            count("those that write", "transactions", stores.writing_transactions()?),
            count("WAL", "bytes", stores.wal_bytes()?),
            count("new objects", "PUTs", sizes.len() as f64),
            count("new objects", "bytes", sizes.iter().sum()),
        ])
    }
}
