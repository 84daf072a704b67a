//! What this crate says, beside what git does.
#![allow(clippy::unwrap_used)]

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

use caisson_patch::{Blob, Ignore, Mode, file_patch};
use proptest::prelude::*;

fn git(folder: &Path, arguments: &[&str]) -> Output {
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("XDG_CONFIG_HOME", folder);
    git.current_dir(folder).args(arguments).output().unwrap()
}

fn read(path: &Path) -> Option<Blob> {
    let found = path.symlink_metadata().ok()?;
    Some(match fs::read_link(path) {
        Ok(target) => Blob { mode: Mode::Link, content: target.as_os_str().as_bytes().into() },
        Err(_) => Blob {
            mode: Mode::of_file(found.permissions().mode()),
            content: fs::read(path).unwrap(),
        },
    })
}

fn blob() -> impl Strategy<Value = Option<Blob>> {
    let piece =
        prop::sample::select(vec![&b"a\n"[..], b"b\n", b"c\r\n", b"\n", b"-- x\n", b"\xff", b"\r"]);
    let text = prop::collection::vec(piece, 0..60).prop_map(|pieces| pieces.concat());
    let content = prop_oneof![4 => text, 1 => prop::collection::vec(any::<u8>(), 0..600)];
    let file = (prop::sample::select(&[Mode::Plain, Mode::Executable]), content);
    let link = "[a-c]{1,3}".prop_map(|target| (Mode::Link, target.into_bytes()));
    let either =
        prop_oneof![6 => file, 1 => link].prop_map(|(mode, content)| Blob { mode, content });
    prop::option::weighted(0.85, either)
}

proptest! {
    #[test]
    fn git_applies_each_patch_and_gets_the_new_file(
        name in prop::sample::select(vec![&b"plain"[..], b"two words", b"caf\xc3\xa9", b"\xff\n\"x\\", b"a b/c b/d"]),
        old in blob(),
        new in blob(),
    ) {
        prop_assume!(old != new);
        let (folder, name) = (tempfile::tempdir().unwrap(), Path::new(OsStr::from_bytes(name)));
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        match &old {
            Some(Blob { mode: Mode::Link, content }) => symlink(OsStr::from_bytes(content), &path).unwrap(),
            Some(Blob { mode, content }) => {
                fs::write(&path, content).unwrap();
                fs::set_permissions(&path, fs::Permissions::from_mode(*mode as u32)).unwrap();
            }
            None => {}
        }
        let patch = file_patch(name, old.as_ref(), new.as_ref());
        fs::write(folder.path().join("patch"), &patch).unwrap();
        let applied = git(folder.path(), &["apply", "--verbose", "patch"]);
        let said = String::from_utf8_lossy(&applied.stderr);
        prop_assert!(applied.status.success() && !said.contains("offset"), "{said}{}", patch.escape_ascii());
        prop_assert_eq!(read(&path), new);
    }
}

#[test]
fn the_same_paths_are_ignored_as_by_git() {
    let folder = tempfile::tempdir().unwrap();
    git(folder.path(), &["init"]);
    let mut ignore = Ignore::default();
    for (at, text) in [
        ("", "\u{feff}*.log\r\n!keep.log\n/top\nbuild/\ndocs/**/*.tmp\n# no\nspace\\ \n"),
        ("sub", "!*.log\n/top\n"),
        ("build", "!in\n"),
    ] {
        fs::create_dir_all(folder.path().join(at)).unwrap();
        fs::write(folder.path().join(at).join(".gitignore"), text).unwrap();
        ignore.add(at.as_ref(), text.as_bytes());
    }
    let paths = "a.log,keep.log,x/a.log,sub/a.log,top,x/top,sub/top,sub/x/top,build/in,x/build/y,\
                 x/build,docs/a.tmp,docs/a/b/c.tmp,a.tmp,# no,space ,space,A.LOG";
    let by_git = |path: &&str| git(folder.path(), &["check-ignore", path]).status.success();
    let ours: Vec<_> =
        paths.split(',').filter(|path| ignore.covers(path.as_ref(), false)).collect();
    assert_eq!(ours, paths.split(',').filter(by_git).collect::<Vec<_>>());
    assert_eq!(ours.len(), 9);
}
