//! Layers and copies, unpacked into a temporary folder.

use std::fs;
use std::io::Write;
use std::os::unix::fs::{FileTypeExt, MetadataExt};

use caisson_agent_protocol::Failure;
use tar::{Builder, EntryType, Header};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::files::{Rights, Walk};

const MTIME: i64 = 1_000_000_000;

/// Adds `name/` as a folder, `name -> target` as a symbolic link, `name => target` as a hard link,
/// `name|` as a pipe, and anything else as a file that holds its own name.
fn append(tar: &mut Builder<Vec<u8>>, line: &str) {
    let (kind, name, target) = match line.split(' ').collect::<Vec<_>>()[..] {
        [name, "->", target] => (EntryType::Symlink, name, target),
        [name, "=>", target] => (EntryType::Link, name, target),
        _ if line.ends_with('/') => (EntryType::Directory, line, ""),
        _ if line.ends_with('|') => (EntryType::Fifo, line.trim_end_matches('|'), ""),
        _ => (EntryType::Regular, line, ""),
    };
    let content = if kind.is_file() { name } else { "" };
    let mut header = Header::new_ustar();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_link_name_literal(target).unwrap();
    header.set_entry_type(kind);
    header.set_size(content.len() as u64);
    header.set_mode(0o4750);
    header.set_uid(rustix::process::getuid().as_raw().into());
    header.set_gid(rustix::process::getgid().as_raw().into());
    header.set_mtime(MTIME.cast_unsigned());
    header.set_cksum();
    tar.append(&header, content.as_bytes()).unwrap();
}

fn tar(lines: &[&str]) -> Vec<u8> {
    let mut tar = Builder::new(Vec::new());
    lines.iter().for_each(|line| append(&mut tar, line));
    tar.into_inner().unwrap()
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn apply(root: &TempDir, layer: &[u8]) -> Result {
    apply_layer(root.path(), layer, 23)
}

fn unpack(folder: &Path, tar: &[u8]) -> Result {
    crate::files::unpack(folder, tar, None, &Rights::ROOT)
}

fn image(layers: &[&[&str]]) -> TempDir {
    let root = tempdir().unwrap();
    layers.iter().for_each(|lines| apply(&root, &tar(lines)).unwrap());
    root
}

fn names(root: &TempDir) -> Vec<String> {
    let name = |path: &Path| path.strip_prefix(root).unwrap().display().to_string();
    let mut names: Vec<_> =
        Walk::new(root.path()).unwrap().map(|it| name(&it.unwrap().path)).collect();
    names.sort();
    names
}

fn stat(root: &TempDir, name: &str) -> fs::Metadata {
    fs::symlink_metadata(root.path().join(name)).unwrap()
}

#[test]
fn a_layer_keeps_types_modes_times_and_hard_links() {
    let root = image(&[&["./", "d/", "d/f", "d/p|", "s -> d/f"], &["h => /d/f", "d/later"]]);
    assert_eq!(stat(&root, "h").ino(), stat(&root, "d/f").ino());
    assert_eq!(stat(&root, "d/f").mode(), 0o104_750);
    assert!(stat(&root, "d/p").file_type().is_fifo());
    assert_eq!(fs::read(root.path().join("s")).unwrap(), b"d/f");
    for name in ["", "d", "d/f", "s"] {
        assert_eq!(stat(&root, name).mtime(), MTIME, "{name}");
    }
}

#[test]
fn a_member_replaces_whatever_had_its_name() {
    let root = image(&[&["a/x", "b", "c -> a", "f", "h => f"], &["a", "b/", "c/", "./f"]]);
    assert!(stat(&root, "a").is_file() && stat(&root, "b").is_dir() && stat(&root, "c").is_dir());
    assert_eq!(fs::read(root.path().join("h")).unwrap(), b"f");
    assert_eq!(fs::read(root.path().join("f")).unwrap(), b"./f");
}

#[test]
fn a_whiteout_removes_only_what_earlier_layers_made() {
    let upper = [".wh.gone", "new", ".wh.new", "both/new", ".wh.both", "nowhere/.wh.x"];
    let root = image(&[&["gone/deep/x", "kept", "both/old"], &upper]);
    assert_eq!(names(&root), ["both", "both/new", "kept", "new"]);
}

#[test]
fn an_opaque_folder_keeps_its_own_layer_wherever_the_marker_comes() {
    let lower = ["d/old", "d/sub/old", "beside"];
    for upper in [["d/.wh..wh..opq", "d/sub/new"], ["d/sub/new", "d/.wh..wh..opq"]] {
        assert_eq!(names(&image(&[&lower, &upper])), ["beside", "d", "d/sub", "d/sub/new"]);
    }
}

#[test]
fn links_resolve_inside_the_root() {
    let root = image(&[&["abs -> /usr/lib", "up -> ../../usr", "abs/a", "up/b", "h => up/b"]]);
    assert_eq!(names(&root), ["abs", "h", "up", "usr", "usr/b", "usr/lib", "usr/lib/a"]);
}

#[test]
fn binary_attributes_and_exact_times_survive() {
    let (root, mut tar) = (tempdir().unwrap(), Builder::new(Vec::new()));
    append(&mut tar, "before");
    let records =
        [("SCHILY.xattr.user.a", &b"\x01\n\n\0"[..]), ("mtime", b"7.25"), ("path", b"renamed")];
    tar.append_pax_extensions(records).unwrap();
    append(&mut tar, "f");
    let tar = tar.into_inner().unwrap();

    // Not every file system that holds temporary files has attributes, so they are read here.
    let mut attributes = Vec::new();
    let _ = archive::read(&tar[..], |member, _| -> Result {
        attributes.extend(member.attributes.clone());
        Ok(())
    })
    .unwrap();
    assert_eq!(attributes, [(b"user.a".to_vec(), b"\x01\n\n\0".to_vec())]);
    apply(&root, &tar).unwrap();
    let file = stat(&root, "renamed");
    assert_eq!((file.mtime(), file.mtime_nsec()), (7, 250_000_000));
}

#[test]
fn gzip_and_zstd_are_recognised_also_in_several_parts() {
    let plain = tar(&["a", "b"]);
    let zstd = |bytes| zstd::encode_all(bytes, 1).unwrap();
    let (first, second) = plain.split_at(1024);
    for parts in [[gzip(first), gzip(second)], [zstd(first), zstd(second)]] {
        let root = tempdir().unwrap();
        apply(&root, &parts.concat()).unwrap();
        assert_eq!(names(&root), ["a", "b"]);
    }
}

#[test]
fn a_layer_may_stop_anywhere_in_its_last_padding_and_nowhere_else_in_a_member() {
    let whole = tar(&["a", "last"]);
    for cut in [1540, 1541, 2047, 2048, 2560] {
        for layer in [whole[..cut].to_vec(), gzip(&whole[..cut])] {
            let root = tempdir().unwrap();
            apply(&root, &layer).unwrap();
            assert_eq!(fs::read(root.path().join("last")).unwrap(), b"last");
        }
    }
    for cut in [100, 1025, 1535, 1536, 1539] {
        assert_eq!(apply(&tempdir().unwrap(), &whole[..cut]).unwrap_err().kind, Failure::Invalid);
    }
    // Nobody reads a whiteout's content.
    apply(&tempdir().unwrap(), &tar(&[".wh.a"])[..514]).unwrap_err();
}

#[test]
fn bad_archives_are_invalid_and_say_why() {
    let mut altered = gzip(&tar(&["a"]));
    *altered.iter_mut().nth_back(5).unwrap() ^= 1;
    let mut endless = Builder::new(Vec::new());
    endless.append_pax_extensions([("comment", &vec![b'x'; 2 << 20][..])]).unwrap();
    let cases = [
        (tar(&["a/../../b"]), "`..`"),
        (tar(&["a/", "a/.wh..."]), "names no file"),
        (tar(&["loop -> loop", "loop/a"]), "symbolic links"),
        (tar(&["name"])[..514].to_vec(), "ends in the middle"),
        (vec![b'x'; 1024], "as a tar"),
        (altered, "checksum"),
        (endless.into_inner().unwrap(), "over 1 MiB"),
    ];
    for (archive, cause) in cases {
        let fault = apply(&tempdir().unwrap(), &archive).unwrap_err();
        assert_eq!(fault.kind, Failure::Invalid, "{fault}");
        assert!(fault.message.contains(cause), "{fault}");
    }
}

#[test]
fn a_copy_merges_and_knows_no_whiteouts() {
    let root = image(&[&["usr/bin/old", "bin -> usr/bin"]]);
    unpack(root.path(), &tar(&["bin/", "bin/new", "bin/.wh.old"])[..]).unwrap();
    let expected = ["bin", "usr", "usr/bin", "usr/bin/.wh.old", "usr/bin/new", "usr/bin/old"];
    assert_eq!(names(&root), expected);
    assert_eq!(stat(&root, "usr/bin/new").mode(), 0o100_750);
    unpack(root.path(), &tar(&["usr"])[..]).unwrap_err();
}

#[test]
fn a_copy_that_is_cut_anywhere_fails_and_leaves_each_file_old_or_new() {
    let whole = tar(&["./a", "./b"]);
    for cut in [0, 100, 512, 513, 1024, 1536, 1538, 2048, 2100] {
        let root = image(&[&["a", "b"]]);
        assert_eq!(unpack(root.path(), &whole[..cut]).unwrap_err().kind, Failure::Invalid);
        assert_eq!(names(&root), ["a", "b"]);
        for (name, end) in [("a", 515), ("b", 1539)] {
            let expected = if cut < end { name.into() } else { format!("./{name}") };
            assert_eq!(fs::read_to_string(root.path().join(name)).unwrap(), expected);
        }
    }
    unpack(tempdir().unwrap().path(), &tar(&[])).unwrap();
}

#[test]
fn a_packed_folder_unpacks_to_the_same_tree() {
    let (source, copy) =
        (image(&[&["d/f", "h => d/f", "s -> /x", "p|", "e/"]]), tempdir().unwrap());
    fs::write(source.path().join("long".repeat(50)), "content").unwrap();
    let mut packed = Vec::new();
    let folder = caisson_files::open_folder(source.path()).unwrap();
    caisson_files::pack(&folder, ".".as_ref(), &mut packed, |_, _| {}).unwrap();
    unpack(copy.path(), &packed[..]).unwrap();
    assert_eq!(names(&copy), names(&source));
    assert_eq!(stat(&copy, "h").ino(), stat(&copy, "d/f").ino());
    assert_eq!(fs::read_link(copy.path().join("s")).unwrap(), Path::new("/x"));
    assert_eq!(fs::read(copy.path().join("long".repeat(50))).unwrap(), b"content");
}
