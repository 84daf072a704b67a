//! Writes rows to a segment, each command's with the output that the segments lack.

use std::fs::File;
use std::sync::Arc;

use caisson_model::{Code, CommandId, Result};
use tokio::sync::watch;

use super::rows::{CommandRow, Row};
use super::segment::{Entry, Writer};
use crate::commands::StoredOutput;
use crate::journal::Journal;
use crate::run::Run;
use crate::spool::Spool;

pub struct Packer {
    journal: Arc<Journal>,
    writer: Writer,
}

/// How long a stream of a command is, by its index, once the segment is applied.
pub type Lengths = Vec<(CommandId, usize, u64)>;

impl Packer {
    pub fn new(journal: Arc<Journal>, file: File) -> Result<Self> {
        Ok(Self { journal, writer: Writer::new(file)? })
    }

    /// A command's output is added from the offsets `from`.
    pub fn add(&mut self, mut row: Row, from: [u64; 2], lengths: &mut Lengths) -> Result<()> {
        if let Row::Command(command) = &mut row {
            let run = self.journal.running().into_iter().find(|run| run.id == command.id);
            let added = match run.filter(|_| command.running != 0) {
                Some(run) => self.add_growing(command, &run, from)?,
                None => self.add_stored(command, from)?,
            };
            // A command that has ended is not sent again, unless whole.
            if command.running != 0 {
                lengths.extend([0, 1].map(|stream| (command.id.clone(), stream, added[stream])));
            }
        }
        self.writer.add(&Entry::Row(row), &[])
    }

    pub fn finish(self) -> Result<(File, u64)> {
        self.writer.finish()
    }

    /// The row gets the checksums of what was added, which only the run knows.
    fn add_growing(&mut self, row: &mut CommandRow, run: &Run, from: [u64; 2]) -> Result<[u64; 2]> {
        let mut add = |stream: usize| {
            // As for any reader, the command waits rather than overwrite what is still to be read.
            let reached =
                watch::Sender::new([0, 1].map(|it| if it == stream { 0 } else { u64::MAX }));
            run.add_reader(&reached);
            let passed = |offset| reached.send_modify(|reached| reached[stream] = offset);
            let stored = self.export(&run.id, stream, &run.spools[stream], from[stream], passed);
            // It may have ended since its row was read, and the row does not say so.
            stored.map(|stored| StoredOutput { copy: None, sealed: false, ..stored })
        };
        let output = [add(0)?, add(1)?];
        row.output = Some(serde_json::to_string(&output)?);
        Ok(output.map(|stored| stored.length))
    }

    fn add_stored(&mut self, row: &CommandRow, from: [u64; 2]) -> Result<[u64; 2]> {
        let stored = row.output.as_deref().and_then(|text| serde_json::from_str(text).ok());
        let stored: [Option<StoredOutput>; 2] = stored.unwrap_or_default();
        let mut lengths = [0; 2];
        for (stream, (path, stored)) in
            self.journal.paths(&row.id).into_iter().zip(stored).enumerate()
        {
            // A short stream is in its row, and is opened with no file to export.
            lengths[stream] = match Spool::open(path, stored) {
                Ok(spool) => self.export(&row.id, stream, &spool, from[stream], drop)?.length,
                Err(error) if error.code() == Code::Corrupt => 0,
                Err(error) => return Err(error),
            };
        }
        Ok(lengths)
    }

    fn export(
        &mut self,
        command: &CommandId,
        stream: usize,
        spool: &Spool,
        from: u64,
        passed: impl Fn(u64),
    ) -> Result<StoredOutput> {
        spool.export(from, passed, |piece, bytes| {
            self.writer.add(&Entry::Output { command: command.clone(), stream, piece }, bytes)
        })
    }
}
