//! A local folder as a tar, and a guest's tar, which is hostile, as a local folder.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::task::spawn_blocking;
use tokio_util::io::{ReaderStream, SyncIoBridge};

use super::local::{PIECE, about};
use crate::ByteStream;

/// A tar of what `folder` holds. Symbolic links stay links.
pub(super) fn pack(folder: PathBuf) -> ByteStream {
    let (reader, writer) = tokio::io::duplex(PIECE);
    let writer = SyncIoBridge::new(writer);
    let packing = spawn_blocking(move || {
        let mut tar = tar::Builder::new(io::BufWriter::with_capacity(PIECE, writer));
        tar.follow_symlinks(false);
        tar.sparse(false);
        let packed = tar.append_dir_all("", &folder).and_then(|()| tar.into_inner());
        packed.and_then(|mut out| io::Write::flush(&mut out)).map_err(about(&folder))
    });
    let outcome = stream::once(async { packing.await?.map(|()| bytes::Bytes::new()) });
    ReaderStream::with_capacity(reader, PIECE).err_into().chain(outcome).boxed()
}

/// Unpacks a guest's tar. Nothing in it can write outside `folder`, through a link or otherwise,
/// nor make a device or a set-id file.
pub(super) fn unpack(tar: impl Read, folder: &Path) -> io::Result<()> {
    use tar::EntryType::{Directory, Link, Regular, Symlink};
    std::fs::create_dir_all(folder)?;
    let mut archive = tar::Archive::new(tar);
    archive.set_mask(0o022);
    let mut folders = Vec::new();
    let place = |entry: &mut tar::Entry<_>| match entry.unpack_in(folder)? {
        true => Ok(()),
        false => {
            Err(io::Error::other(format!("the guest sent {:?}, which lies outside", entry.path()?)))
        }
    };
    for entry in archive.entries()? {
        let mut entry = entry?;
        match entry.header().entry_type() {
            // A folder gets its mode last, as that may forbid writing in it.
            Directory => folders.push(entry),
            Regular | Link | Symlink => place(&mut entry)?,
            _ => {}
        }
    }
    folders.iter_mut().rev().try_for_each(place)?;
    // A stream that broke off at the end of an entry must not pass for whole.
    io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::PermissionsExt;

    use tar::EntryType;

    use super::*;

    /// A tar of `(type, name, link target)`, written without the library's checks.
    fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
        let mut tar = tar::Builder::new(Vec::new());
        for &(kind, name, target) in entries {
            let mut header = tar::Header::new_old();
            header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
            header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
            header.set_entry_type(kind);
            header.set_mode(0o4777);
            header.set_size(0);
            header.set_cksum();
            tar.append(&header, io::empty()).unwrap();
        }
        tar.into_inner().unwrap()
    }

    #[test]
    fn an_archive_from_a_guest_writes_nothing_outside_its_folder() {
        use EntryType::{Directory, Link, Regular, Symlink};
        let hostile: [&[_]; 5] = [
            &[(Regular, "../outside/new", "")],
            &[(Symlink, "door", "../outside"), (Regular, "door/new", "")],
            &[(Symlink, "door", "../outside/kept"), (Regular, "door", "")],
            &[(Link, "door", "../outside/kept"), (Regular, "door", "")],
            &[(Symlink, "door", "../outside"), (Directory, "door", "")],
        ];
        for entries in hostile {
            let root = tempfile::tempdir().unwrap();
            let (outside, target) = (root.path().join("outside"), root.path().join("target"));
            std::fs::create_dir(&outside).unwrap();
            std::fs::set_permissions(&outside, Permissions::from_mode(0o700)).unwrap();
            std::fs::write(outside.join("kept"), "mine").unwrap();
            let _ = unpack(&tar(&[&[(Regular, "fine", "")], entries].concat())[..], &target);
            assert_eq!(
                target.join("fine").metadata().unwrap().permissions().mode() & 0o7777,
                0o755
            );
            assert_eq!(
                std::fs::read_to_string(outside.join("kept")).unwrap(),
                "mine",
                "{entries:?}"
            );
            assert_eq!(std::fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
            assert_eq!(
                outside.metadata().unwrap().permissions().mode() & 0o777,
                0o700,
                "{entries:?}"
            );
        }
    }
}
