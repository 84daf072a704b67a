//! The emulated host's throwaway disk: a nameless, sparse file that holds an empty ext4.
//!
//! It is formatted here, so that users need no `mkfs`. With no journal, no checksums, no backups
//! and all metadata in the first group, nearly every byte of it is zero and is never written.
//! The fields are those of `fs/ext4/ext4.h` in Linux.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

const BLOCK: u32 = 4096;
const GROUP_BLOCKS: u32 = 8 * BLOCK;
const GROUP_BYTES: u64 = GROUP_BLOCKS as u64 * BLOCK as u64;
/// 4 GiB to 512 GiB. Each group adds to the time that mounting takes.
const GROUPS: std::ops::RangeInclusive<u32> = 32..=4096;
const INODE: u32 = 128;
const GROUP_INODES: u32 = BLOCK / INODE;
const RESERVED_INODES: u32 = 10;
const DESCRIPTOR: u32 = 32;

/// Makes the file, about as large as the file system that holds `folder`.
pub(super) fn create(folder: &Path) -> io::Result<File> {
    let room = rustix::fs::statvfs(folder)?;
    let groups = u32::try_from(room.f_blocks.saturating_mul(room.f_frsize) / GROUP_BYTES);
    let disk = tempfile::tempfile_in(folder)?;
    let groups = groups.unwrap_or(u32::MAX).clamp(*GROUPS.start(), *GROUPS.end());
    disk.set_len(u64::from(groups) * GROUP_BYTES)?;
    Ok(disk)
}

/// Frees all that the file holds, and makes an empty file system in it.
pub(super) fn erase(disk: &File) -> io::Result<()> {
    let groups = u32::try_from(disk.metadata()?.len() / GROUP_BYTES).map_err(io::Error::other)?;
    disk.set_len(0)?;
    format(disk, groups.clamp(*GROUPS.start(), *GROUPS.end()))
}

fn format(disk: &File, groups: u32) -> io::Result<()> {
    let block_bitmaps = 1 + (groups * DESCRIPTOR).div_ceil(BLOCK);
    let inode_bitmaps = block_bitmaps + groups;
    let inode_tables = inode_bitmaps + groups;
    let root_folder = inode_tables + groups;
    let used = root_folder + 1;
    let (blocks, inodes) = (groups * GROUP_BLOCKS, groups * GROUP_INODES);

    // Each is an offset, a width and a value.
    let superblock = [
        (0x00, 4, inodes),
        (0x04, 4, blocks),
        (0x0c, 4, blocks - used),
        (0x10, 4, inodes - RESERVED_INODES),
        (0x18, 4, 2), // blocks of 1024 << 2 bytes
        (0x1c, 4, 2), // and clusters of one block
        (0x20, 4, GROUP_BLOCKS),
        (0x24, 4, GROUP_BLOCKS),
        (0x28, 4, GROUP_INODES),
        (0x36, 2, 0xffff), // never ask for a check
        (0x38, 2, 0xef53), // magic
        (0x3a, 2, 1),      // clean
        (0x3c, 2, 1),      // continue after an error
        (0x4c, 4, 1),      // revision
        (0x54, 4, RESERVED_INODES + 1),
        (0x58, 2, INODE),
        (0x5c, 4, 0x200), // sparse_super2
        (0x60, 4, 0x242), // flex_bg, extents, filetype
        (0x64, 4, 0x00b), // huge_file, large_file, sparse_super
    ];
    let mut descriptors = Vec::new();
    for group in 0..groups {
        let first = u32::from(group == 0);
        let fields = [
            (0, 4, block_bitmaps + group),
            (4, 4, inode_bitmaps + group),
            (8, 4, inode_tables + group),
            (12, 2, GROUP_BLOCKS - first * used),
            (14, 2, GROUP_INODES - first * RESERVED_INODES),
            (16, 2, first), // folders
        ];
        descriptors.extend(record(DESCRIPTOR, &fields));
    }
    // Mode, size, links, sectors, and its one block.
    let root = [(0, 2, 0o40700), (4, 4, BLOCK), (26, 2, 2), (28, 4, 8), (40, 4, root_folder)];
    // "." and "..": inode, length of the entry, length of the name, type, name.
    let dot = [(0, 4, 2), (4, 2, 12), (6, 1, 1), (7, 1, 2), (8, 1, 0x2e)];
    let dot_dot = [(0, 4, 2), (4, 2, BLOCK - 12), (6, 1, 2), (7, 1, 2), (8, 2, 0x2e2e)];

    disk.set_len(u64::from(groups) * GROUP_BYTES)?;
    for (block, offset, bytes) in [
        (0, 1024, record(1024, &superblock)),
        (1, 0, descriptors),
        (block_bitmaps, 0, bitmap(used)),
        (inode_bitmaps, 0, bitmap(RESERVED_INODES)),
        (inode_tables, INODE, record(INODE, &root)),
        (root_folder, 0, [record(12, &dot), record(12, &dot_dot)].concat()),
    ] {
        disk.write_all_at(&bytes, u64::from(block * BLOCK + offset))?;
    }
    Ok(())
}

fn record(length: u32, fields: &[(usize, usize, u32)]) -> Vec<u8> {
    let mut bytes = vec![0; length as usize];
    for &(offset, width, value) in fields {
        bytes[offset..offset + width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
    bytes
}

/// A bitmap whose first `ones` bits are set.
fn bitmap(ones: u32) -> Vec<u8> {
    let mut bytes = vec![0xff; ones as usize / 8];
    bytes.push((1 << (ones % 8)) - 1);
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It misses two things that the kernel does not use: `lost+found`, and the bitmaps' padding.
    #[test]
    fn e2fsck_finds_no_fault_that_matters_at_either_size() {
        for groups in [*GROUPS.start(), *GROUPS.end()] {
            let disk = tempfile::NamedTempFile::new().unwrap();
            format(disk.as_file(), groups).unwrap();
            let mut check = std::process::Command::new("/sbin/e2fsck");
            let report = check.env("LC_ALL", "C").arg("-fn").arg(disk.path()).output().unwrap();
            let report = String::from_utf8(report.stdout).unwrap();
            let questions = report.lines().filter(|line| line.contains('?'));
            let harmless = |line: &&str| line.contains("lost+found") || line.contains("Padding");
            assert_eq!(questions.filter(|line| !harmless(line)).count(), 0, "{report}");
            assert!(report.contains(&format!("/{} blocks", groups * GROUP_BLOCKS)), "{report}");
        }
    }
}
