//! What the targets share: the form of an input, and files that are never on a disk.

pub mod content;

use std::fs::File;
use std::io::Write;

use rustix::fs::{MemfdFlags, memfd_create};

/// Parts an input into steps. Unlike a length in front, a separator survives the fuzzer's
/// insertions and splices, and lets a seed be written by hand.
const SEPARATOR: &[u8] = b"@@";

/// The steps of `input`. There is at least one.
pub fn steps(input: &[u8]) -> impl Iterator<Item = Step<'_>> {
    let mut rest = Some(input);
    std::iter::from_fn(move || {
        let bytes = rest?;
        let end = bytes.windows(SEPARATOR.len()).position(|window| window == SEPARATOR);
        rest = end.map(|end| &bytes[end + SEPARATOR.len()..]);
        Some(Step(&bytes[..end.unwrap_or(bytes.len())]))
    })
}

/// What is left of one step. Numbers are little-endian, and zeros follow its end.
pub struct Step<'a>(pub &'a [u8]);

impl Step<'_> {
    pub fn take<const N: usize>(&mut self) -> [u8; N] {
        std::array::from_fn(|_| self.0.split_off_first().copied().unwrap_or(0))
    }

    pub fn u8(&mut self) -> u8 {
        u8::from_le_bytes(self.take())
    }

    pub fn u16(&mut self) -> u16 {
        u16::from_le_bytes(self.take())
    }

    pub fn u32(&mut self) -> u32 {
        u32::from_le_bytes(self.take())
    }

    /// One of `choices`. In a seed, the digits choose in order.
    pub fn choose<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[usize::from(self.u8().wrapping_sub(b'0')) % choices.len()]
    }
}

/// A file that holds `bytes`.
pub fn file(bytes: &[u8]) -> File {
    let mut file = File::from(memfd_create("fuzz", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(bytes).unwrap();
    file
}
