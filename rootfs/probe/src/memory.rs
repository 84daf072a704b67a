//! Searches all of the guest's memory, through `/proc/kcore`.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// How much of each find is reported.
const SHOWN: usize = 64;
const CHUNK_BYTES: usize = 256 << 10;
const PROGRAM_HEADER: usize = 56;
const PT_LOAD: u32 = 1;
/// From here up, the kernel's text is mapped a second time.
const KERNEL_TEXT: u64 = 0xffff_ffff_8000_0000;

pub fn search(start: &str) -> io::Result<Vec<u8>> {
    let core = File::open("/proc/kcore")?;
    let finder = memchr::memmem::Finder::new(start);
    let (mut found, mut buffer) = (BTreeSet::new(), vec![0; CHUNK_BYTES + SHOWN]);
    for (offset, size) in ram(&core)? {
        for done in (0..size).step_by(CHUNK_BYTES) {
            let left = usize::try_from(size - done).unwrap_or(usize::MAX);
            let piece = &mut buffer[..left.min(CHUNK_BYTES + SHOWN)];
            core.read_exact_at(piece, offset + done)?;
            for at in finder.find_iter(piece) {
                let text = piece[at..].iter().take(SHOWN).take_while(|it| it.is_ascii_graphic());
                found.insert(text.copied().collect::<Vec<_>>());
            }
        }
    }
    Ok(found.into_iter().collect::<Vec<_>>().join(&b'\n'))
}

/// The offset and size of each segment that has a physical address.
fn ram(core: &File) -> io::Result<Vec<(u64, u64)>> {
    let number = |offset: u64| {
        let mut bytes = [0; 8];
        core.read_exact_at(&mut bytes, offset).map(|()| u64::from_le_bytes(bytes))
    };
    let (table, count) = (number(32)?, number(56)? & 0xffff);
    let mut segments = Vec::new();
    for header in (0..count).map(|index| table + index * PROGRAM_HEADER as u64) {
        let is_loaded = number(header)? & 0xffff_ffff == u64::from(PT_LOAD);
        if is_loaded && number(header + 16)? < KERNEL_TEXT && number(header + 24)? != u64::MAX {
            segments.push((number(header + 8)?, number(header + 32)?));
        }
    }
    Ok(segments)
}
