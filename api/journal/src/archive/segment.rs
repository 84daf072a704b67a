//! A segment: what changed in one sandbox's journal, as an object in the bucket.
//!
//! It is the bytes `CSNJOURN`, the version (1) as a little-endian 32-bit number, and then entries.
//! Each entry is the lengths of its head and of its body, as two more such numbers, a head of JSON,
//! and the body. The heads are:
//!
//! - `{"row": {"command": {…}}}`, `{"row": {"event": {…}}}`: a row's columns. It replaces any
//!   row with its key.
//! - `{"row": {"removed": {"command": ID}}}`, `{"row": {"removed": {"event": SEQ}}}`: a row has
//!   gone, and a command's files with it.
//! - `{"output": {"command": ID, "stream": 0, "piece": {"offset", "length", "ring"}}}`: the body is
//!   at most 1 MiB of stdout, or of stderr with stream 1, from that offset. The length and the ring
//!   are the whole stream's. It comes before its command's row.
//! - `"end"`: the last entry.
//!
//! A sandbox's first segment applies to an empty journal. Entries only gain defaulted fields; any
//! other change raises the version. The bucket's own format shows damage, so this has no checksum.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};

use caisson_model::{Code, CommandId, Error, Result};
use serde::{Deserialize, Serialize};

use super::rows::{Key, Row};
use crate::commands::CommandRecord;
use crate::spool::Piece;

const MAGIC: [u8; 8] = *b"CSNJOURN";
const VERSION: u32 = 1;
/// Far more than the longest command line takes.
const MAX_HEAD: usize = 64 << 20;
const MAX_BODY: usize = caisson_wire::MAX_BODY;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Row(Row),
    Output { command: CommandId, stream: usize, piece: Piece },
    End,
}

pub struct Writer(BufWriter<File>);

pub struct Reader(BufReader<File>);

impl Writer {
    pub fn new(file: File) -> Result<Self> {
        let mut out = BufWriter::new(file);
        out.write_all(&MAGIC)?;
        out.write_all(&VERSION.to_le_bytes())?;
        Ok(Self(out))
    }

    pub fn add(&mut self, entry: &Entry, body: &[u8]) -> Result<()> {
        let head = serde_json::to_vec(entry)?;
        for length in [head.len(), body.len()] {
            self.0.write_all(&u32::try_from(length).map_err(Error::internal)?.to_le_bytes())?;
        }
        self.0.write_all(&head)?;
        Ok(self.0.write_all(body)?)
    }

    /// Gives the file, at its start, and its size.
    pub fn finish(mut self) -> Result<(File, u64)> {
        self.add(&Entry::End, &[])?;
        let mut file = self.0.into_inner().map_err(io::IntoInnerError::into_error)?;
        let bytes = file.stream_position()?;
        file.rewind()?;
        Ok((file, bytes))
    }
}

impl Reader {
    /// `None` if it is no segment. One of a newer version is not damaged, and is an error.
    pub fn open(mut file: File) -> Result<Option<Self>> {
        file.rewind()?;
        let (mut reader, mut magic, mut version) = (Self(BufReader::new(file)), [0; 8], [0; 4]);
        if !reader.fill(&mut magic)? || magic != MAGIC || !reader.fill(&mut version)? {
            return Ok(None);
        }
        match u32::from_le_bytes(version) {
            0 => Ok(None),
            VERSION => Ok(Some(reader)),
            newer => {
                let message = format!(
                    "the sandbox's journal has version {newer}, and this release reads up to \
                     {VERSION}; upgrade caisson"
                );
                Err(Error::new(Code::Corrupt, message))
            }
        }
    }

    /// The next entry and its body, or `None` if the segment is damaged from here on.
    pub fn read(&mut self) -> Result<Option<(Entry, Vec<u8>)>> {
        let mut lengths = [[0; 4]; 2];
        let is_there = self.fill(lengths.as_flattened_mut())?;
        let [head, body] = lengths.map(|length| u32::from_le_bytes(length) as usize);
        if !is_there || head > MAX_HEAD || body > MAX_BODY {
            return Ok(None);
        }
        let (mut head, mut body) = (vec![0; head], vec![0; body]);
        if !self.fill(&mut head)? || !self.fill(&mut body)? {
            return Ok(None);
        }
        let entry = serde_json::from_slice::<Entry>(&head).ok();
        Ok(entry.filter(|entry| entry.is_sound(&body)).map(|entry| (entry, body)))
    }

    /// False if the file ends first.
    fn fill(&mut self, bytes: &mut [u8]) -> io::Result<bool> {
        match self.0.read_exact(bytes) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
            read => read.map(|()| true),
        }
    }
}

impl Entry {
    /// A command's id names its files, and so does the one in its record.
    fn is_sound(&self, body: &[u8]) -> bool {
        match self {
            Self::Row(Row::Command(row)) => {
                let record = serde_json::from_str::<CommandRecord>(&row.record).ok();
                is_plain_name(&row.id) && record.is_none_or(|record| record.info.id == row.id)
            }
            Self::Row(Row::Removed(Key::Command(id))) => is_plain_name(id),
            Self::Output { command, stream, piece } => {
                is_plain_name(command) && *stream < 2 && piece.is_possible(body.len())
            }
            Self::Row(Row::Event(_) | Row::Removed(Key::Event(_))) | Self::End => true,
        }
    }
}

fn is_plain_name(id: &str) -> bool {
    (1..=64).contains(&id.len()) && id.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_')
}
