//! Lists a whole tree, with a digest for each folder. Whoever has an earlier one's digests then needs to
//! look only into the folders that differ.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use caisson_agent_protocol::Entry;
use caisson_files::{Found, Walk};

use super::Rights;
use super::place::{Place, Traversal};
use super::read::{Batch, entry};
use crate::fault::{About, Result};
use crate::link::Link;

pub fn tree(path: &Path, with_files: bool, rights: &Rights, link: &Link) -> Result {
    let list = |Place { folder, rights, .. }| {
        Rights::read(&rights, || {
            // The folders from the start to the last file, each with the sum of its members so far.
            let mut open = vec![(entry("".as_ref(), &folder, &folder.metadata()?), 0_u64)];
            let mut batch = Batch::new(link);
            for found in Walk::below(folder, "".as_ref())?.across_mounts() {
                let found = found?;
                close_to(found.path.iter().count(), &mut open, &mut batch)?;
                if let Some((_, sum)) = open.last_mut() {
                    *sum = sum.wrapping_add(hash(&found));
                }
                let described = || entry(&found.path, &found.handle, &found.metadata);
                if found.metadata.is_dir() {
                    open.push((described(), 0));
                } else if with_files {
                    batch.add(described())?;
                }
            }
            close_to(0, &mut open, &mut batch).and_then(|()| batch.finish())
        })
    };
    Place::find(&path.join("."), rights, Traversal::ThroughLink)
        .and_then(list)
        .about(path.display())
}

fn close_to(depth: usize, open: &mut Vec<(Entry, u64)>, batch: &mut Batch) -> Result {
    let mut closed = open.drain(depth..).rev();
    closed.try_for_each(|(entry, sum)| batch.add(Entry { digest: Some(sum), ..entry }))
}

fn hash(found: &Found) -> u64 {
    let (mut hasher, file) = (DefaultHasher::new(), &found.metadata);
    (found.name(), file.mode()).hash(&mut hasher);
    if !file.is_dir() {
        let times = (file.mtime(), file.mtime_nsec(), file.ctime(), file.ctime_nsec());
        (file.ino(), file.len(), times).hash(&mut hasher);
    }
    hasher.finish()
}
