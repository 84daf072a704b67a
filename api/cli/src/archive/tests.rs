//! Hostile tars, unpacked into a temporary folder.

use std::fs;
use std::io::Read;
use std::os::unix::fs::{MetadataExt, symlink};
use std::process::Command;

use caisson_workspace::guard::GitGuard;
use tar::EntryType::{self, Directory, GNULongName, Link, Regular, Symlink};
use tempfile::tempdir;

use super::left_out::shown;
use super::*;

const BRANCH: &str = "ref: refs/heads/main\n";

fn header(kind: EntryType, name: &str, target: &str, size: u64) -> tar::Header {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.as_old_mut().linkname[..target.len()].copy_from_slice(target.as_bytes());
    header.set_entry_type(kind);
    header.set_mode(0o4777);
    header.set_size(size);
    header.set_cksum();
    header
}

/// A tar of `(type, name, content or link target)`, written without the library's checks.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (content, target) = if kind == Regular { (text, "") } else { ("", text) };
        tar.append(&header(kind, name, target, content.len() as u64), content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap()
}

fn copy(tar: impl Read, folder: &Path) -> io::Result<LeftOut> {
    let mut left_out = LeftOut::default();
    unpack(tar, folder, 0o755, false, &mut left_out).map(|()| left_out)
}

fn mode(path: PathBuf) -> u32 {
    path.metadata().unwrap().mode() & 0o7777
}

fn sh(folder: &Path, line: &str) {
    let mut shell = Command::new("sh");
    shell.args(["-ec", line]).current_dir(folder).env("GIT_CONFIG_GLOBAL", "/dev/null");
    let ran = shell.output().unwrap();
    assert!(ran.status.success(), "{line}: {ran:?}");
}

#[test]
fn an_archive_from_a_guest_writes_nothing_outside_its_folder() {
    let hostile: [&[_]; 6] = [
        &[(Regular, "../outside/new", "")],
        &[(Symlink, "door", "../outside"), (Regular, "door/new", "")],
        &[(Symlink, "door", "../outside/kept"), (Regular, "door", "")],
        &[(Link, "door", "../outside/kept"), (Regular, "door", "")],
        &[(Symlink, "door", "../outside"), (Link, "kept", "door/kept")],
        &[(Symlink, "door", "../outside"), (Directory, "door", "")],
    ];
    for entries in hostile {
        let root = tempdir().unwrap();
        let (outside, target) = (root.path().join("outside"), root.path().join("target"));
        sh(root.path(), "mkdir -m 700 outside; printf mine >outside/kept");
        let _ = copy(&tar(&[&[(Regular, "fine", "")], entries].concat())[..], &target);
        assert_eq!(mode(target.join("fine")) & 0o7722, 0o700);
        assert_eq!(fs::read_to_string(outside.join("kept")).unwrap(), "mine", "{entries:?}");
        assert_eq!(outside.join("kept").metadata().unwrap().nlink(), 1, "{entries:?}");
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "{entries:?}");
        assert_eq!(mode(outside), 0o700, "{entries:?}");
    }
}

#[test]
fn a_huge_name_or_too_many_folders_get_a_short_error() {
    let named = |size| {
        let (first, last) = (header(GNULongName, "", "", size), tar(&[(Regular, "x", "")]));
        let name = io::Cursor::new(*first.as_bytes()).chain(io::repeat(b'a').take(size));
        Box::new(name.chain(io::Cursor::new(last))) as Box<dyn Read>
    };
    let folders = io::Cursor::new(header(Directory, "d", "", 0).as_bytes().repeat(250_001));
    let cases = [
        (named(256 << 20), "over 1 MiB"),
        (named(8192), "over 4095 bytes"),
        (Box::new(folders), "250000 folders"),
    ];
    for (tar, limit) in cases {
        let error = copy(tar, tempdir().unwrap().path()).err().unwrap().to_string();
        assert!(error.contains(limit) && error.len() < 200, "{error:.300}");
    }
}

#[test]
fn a_tar_that_is_cut_anywhere_fails_and_leaves_each_file_old_or_new() {
    let whole = tar(&[(Regular, "a", "new"), (Regular, "b", "new")]);
    for cut in [0, 100, 512, 513, 1024, 1536, 1538, 2048, 2100] {
        let root = tempdir().unwrap();
        sh(root.path(), "printf old >a; printf old >b");
        assert!(copy(&whole[..cut], root.path()).is_err(), "{cut}");
        assert_eq!(fs::read_dir(&root).unwrap().count(), 2);
        for (name, end) in [("a", 515), ("b", 1539)] {
            let expected = if cut < end { "old" } else { "new" };
            assert_eq!(fs::read_to_string(root.path().join(name)).unwrap(), expected);
        }
    }
}

#[test]
fn a_mode_is_never_widened() {
    let root = tempdir().unwrap();
    sh(root.path(), "mkdir -m 700 d; touch d/f; chmod 600 d/f");
    copy(&tar(&[(Directory, "d", ""), (Regular, "d/f", "new")])[..], root.path()).unwrap();
    assert_eq!(fs::read(root.path().join("d/f")).unwrap(), b"new");
    assert_eq!([mode(root.path().join("d")), mode(root.path().join("d/f"))], [0o700, 0o600]);
}

#[test]
fn nothing_that_git_would_run_is_written_unless_it_is_trusted() {
    let refused = [
        (Regular, ".git/hooks/pre-commit", "x"),
        (Regular, ".git/config", "x"),
        (Regular, ".git/commondir", "x"),
        (Regular, ".git/HEAD", "x"),
        (Regular, ".git/rebase-merge/git-rebase-todo", "x"),
        (Regular, ".git/modules/m/config", "x"),
        (Regular, ".git/objects/info/alternates", "x"),
        (Symlink, ".git/refs/link", "x"),
        (Link, ".git/hooks/post-commit", "work"),
        (Regular, "nested/.git/config", "x"),
        (Regular, "case/.GiT/Hooks/pre-commit", "x"),
        (Regular, "short/GIT~1/config", "x"),
        (Regular, "hidden/.g\u{200c}it. /config", "x"),
        (Regular, "gitfile/.git", "gitdir: ../bare"),
        (Symlink, "link/.git", "../bare"),
        (Regular, "bare/HEAD", BRANCH),
        (Symlink, "linked/HEAD", "refs/heads/main"),
        (Regular, "named.git/hooks/update", "x"),
        (Regular, "mirror/hooks/update", "x"),
        (Regular, "sub/.husky/pre-commit", "x"),
        (Regular, "scripts/pre-push", "x"),
        (Regular, "scripts/filter", "x"),
        (Regular, "shared.conf", "x"),
    ];
    let written = [
        (Regular, "work", "x"),
        (Regular, ".gitignore", "x"),
        (Regular, "config", "x"),
        (Regular, "hooks/pre-commit", "x"),
        (Regular, "scripts/build", "x"),
        (Regular, "docs/HEAD", "x"),
        (Regular, ".git/refs/heads/config", "x"),
        (Regular, ".git/objects/ab/cd", "x"),
        (Regular, "nested/.git/HEAD", BRANCH),
    ];
    let root = tempdir().unwrap();
    let setup =
        "git init -q; git init -q --bare mirror; git init -q sub; mkdir -p scripts .git/hooks
        git -C sub config core.hooksPath .husky/_; git config include.path ../shared.conf
        touch scripts/filter; git config filter.f.clean 'sh scripts/filter %f'";
    sh(root.path(), setup);
    symlink("../../scripts/pre-push", root.path().join(".git/hooks/pre-push")).unwrap();
    let state = |name| {
        let path = root.path().join(name);
        (fs::read(&path).ok(), path.is_symlink())
    };

    assert_eq!(copy(&tar(&written)[..], root.path()).unwrap().lines, [""; 0]);
    for (_, name, content) in written {
        assert_eq!(state(name).0.unwrap(), content.as_bytes());
    }
    for entry @ (_, name, _) in refused {
        let before = state(name);
        let left_out = copy(&tar(&[written[0], entry])[..], root.path()).unwrap();
        assert!(left_out.has_git && left_out.lines[0].contains(&shown(name.as_ref())), "{name}");
        assert_eq!(state(name), before, "{name}");
    }
    let hooks = root.path().join(".git/hooks");
    assert!(copy(&tar(&[(Regular, "pre-commit", "x")])[..], &hooks).unwrap().has_git);
    assert!(GitGuard::covers_file(&hooks.join("pre-commit")).unwrap());
    assert!(!GitGuard::covers_file(&root.path().join("work")).unwrap());

    let all = tar(&[&written[..1], &refused].concat());
    unpack(&all[..], root.path(), 0o755, true, &mut LeftOut::default()).unwrap();
    for (_, name, _) in refused {
        assert!(root.path().join(name).symlink_metadata().is_ok(), "{name}");
    }
    assert_eq!(state(".git/config").0.unwrap(), b"x");
}
