//! The bytes of a layer's header and run table, and the rules that both writer and reader apply.

use crate::{Kind, LayerError, MAX_ATTACHMENT, MAX_DEVICE_SIZE, MAX_RUNS, PAGE_SIZE, Run, VERSION};

const MAGIC: [u8; 8] = *b"CAISLAYR";
const ZERO_FLAG: u32 = 1;

pub(crate) const HEADER_LEN: usize = 40;
pub(crate) const RUN_LEN: usize = 16;
pub(crate) const TRAILER_LEN: u64 = 4;

/// The longest file that can be a layer of a device of `size` bytes. Whoever stores a layer from
/// a peer that is not trusted stops reading there.
pub fn max_file_size(size: u64) -> u64 {
    let size = size.min(MAX_DEVICE_SIZE);
    data_offset(crate::piece(size / PAGE_SIZE, MAX_RUNS), MAX_ATTACHMENT) + size + TRAILER_LEN
}

/// Where the first stored page lies in the file.
pub(crate) fn data_offset(runs: usize, attachment_len: usize) -> u64 {
    ((HEADER_LEN + runs * RUN_LEN + attachment_len) as u64).next_multiple_of(PAGE_SIZE)
}

#[derive(Debug)]
pub(crate) struct Header {
    pub kind: Kind,
    pub size: u64,
    pub runs: usize,
    pub attachment_len: usize,
    /// Of the run table and the attachment.
    pub index_checksum: u32,
}

impl Header {
    pub fn encode(&self) -> Vec<u8> {
        let kind: u32 = match self.kind {
            Kind::Memory => 1,
            Kind::Disk => 2,
        };
        let mut bytes = [
            &MAGIC[..],
            &VERSION.to_le_bytes(),
            &kind.to_le_bytes(),
            &self.size.to_le_bytes(),
            &self.runs.to_le_bytes()[..4],
            &self.attachment_len.to_le_bytes()[..4],
            &self.index_checksum.to_le_bytes(),
        ]
        .concat();
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    /// Parses the start of a file: [`HEADER_LEN`] bytes, or all of it if it is shorter.
    pub fn decode(bytes: &[u8]) -> Result<Self, LayerError> {
        if bytes.iter().zip(MAGIC).any(|(&found, expected)| found != expected) {
            return Err(LayerError::NotALayer);
        }
        if bytes.len() < HEADER_LEN {
            let (expected, found) = (HEADER_LEN as u64, bytes.len() as u64);
            return Err(LayerError::Truncated { expected, found });
        }
        // Only the magic and the version are promised to keep their places in later formats.
        match u32_at(bytes, 8) {
            0 => return Err(LayerError::Altered("its version is zero")),
            VERSION => {}
            newer => return Err(LayerError::NewerVersion(newer)),
        }
        if crc32fast::hash(&bytes[..36]) != u32_at(bytes, 36) {
            return Err(LayerError::Altered("its header does not match its checksum"));
        }
        let kind = match u32_at(bytes, 12) {
            1 => Kind::Memory,
            2 => Kind::Disk,
            other => return Err(LayerError::Invalid(format!("unknown kind {other}"))),
        };
        let header = Self {
            kind,
            size: u64_at(bytes, 16),
            runs: u32_at(bytes, 24) as usize,
            attachment_len: u32_at(bytes, 28) as usize,
            index_checksum: u32_at(bytes, 32),
        };
        header.check_limits()?;
        Ok(header)
    }

    pub fn check_limits(&self) -> Result<(), LayerError> {
        let Self { size, runs, attachment_len, .. } = *self;
        let fault = if size > MAX_DEVICE_SIZE {
            format!("a device of {size} bytes is over the limit of {MAX_DEVICE_SIZE}")
        } else if !size.is_multiple_of(PAGE_SIZE) {
            format!("a device of {size} bytes is not a whole number of pages")
        } else if runs > MAX_RUNS {
            format!("{runs} runs are over the limit of {MAX_RUNS}")
        } else if attachment_len > MAX_ATTACHMENT {
            format!("an attachment of {attachment_len} bytes is over the limit of {MAX_ATTACHMENT}")
        } else {
            return Ok(());
        };
        Err(LayerError::Invalid(fault))
    }
}

/// Encodes runs that [`check_runs`] has passed.
pub(crate) fn encode_runs(runs: &[Run]) -> Vec<u8> {
    let mut table = Vec::with_capacity(runs.len() * RUN_LEN);
    for run in runs {
        table.extend_from_slice(&run.first_page.to_le_bytes());
        table.extend_from_slice(&run.pages.to_le_bytes()[..4]);
        table.extend_from_slice(&(if run.zero { ZERO_FLAG } else { 0 }).to_le_bytes());
    }
    table
}

pub(crate) fn decode_runs(table: &[u8]) -> Result<Vec<Run>, LayerError> {
    let decode = |entry: &[u8]| match u32_at(entry, 12) {
        flags @ (0 | ZERO_FLAG) => Ok(Run {
            first_page: u64_at(entry, 0),
            pages: u32_at(entry, 8).into(),
            zero: flags == ZERO_FLAG,
        }),
        flags => Err(LayerError::Invalid(format!("a run has the unknown flags {flags:#x}"))),
    };
    table.chunks_exact(RUN_LEN).map(decode).collect()
}

/// Checks that `runs` ascend within a device of `size` bytes, and counts the bytes that they store.
pub(crate) fn check_runs(runs: &[Run], size: u64) -> Result<u64, LayerError> {
    let (mut end, mut stored) = (0, 0);
    for (index, run) in runs.iter().enumerate() {
        let fault = if run.pages == 0 {
            "is empty"
        } else if run.first_page < end {
            "overlaps or precedes the one before it"
        } else if run.end() > size / PAGE_SIZE {
            "ends past the device"
        } else {
            end = run.end();
            stored += if run.zero { 0 } else { run.pages * PAGE_SIZE };
            continue;
        };
        return Err(LayerError::Invalid(format!("run {index} {fault}")));
    }
    Ok(stored)
}

fn u32_at(bytes: &[u8], at: usize) -> u32 {
    u32::from_le_bytes([bytes[at], bytes[at + 1], bytes[at + 2], bytes[at + 3]])
}

fn u64_at(bytes: &[u8], at: usize) -> u64 {
    u64::from(u32_at(bytes, at)) | u64::from(u32_at(bytes, at + 4)) << 32
}
