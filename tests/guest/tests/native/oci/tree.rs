//! An image whose layers use all that a layer can do, and a listing of the tree that they make.

use std::process::Command;

use caisson_guest_tests::{Ran, World};
use tar::EntryType::{Char, Directory, Fifo, Link, Regular, Symlink};

use super::layout::Tar;

/// Lists every file's type, mode, owner, time, content, fellow links and attributes. It is part of
/// the image, so the same programs read both trees. It skips what the agent mounts and sets up.
const LIST: &str = r#"set -e; cd /
all() { busybox find . -mindepth 1 -maxdepth 1 ! -name dev ! -name proc ! -name run ! -name sys ! -name etc ! -name usr |
    busybox xargs busybox sh -c 'busybox find "$@" etc/passwd '"$*" sh | busybox sort; }
all -type d | busybox xargs busybox stat -c '%n %F %a %u:%g %Y'
all ! -type d | busybox xargs busybox stat -c '%i %N %F %a %u:%g %Y %s %h %t:%T' |
    busybox awk '{ if (!($1 in first)) first[$1] = $2; $1 = first[$1]; print }'
all -type f | busybox xargs busybox md5sum
all | busybox xargs getfattr -h -d -m '^(user\.|security\.capability)' -e hex
"#;
/// CAP_NET_RAW, permitted and effective.
const CAPABILITY: [u8; 20] = [1, 0, 0, 2, 0, 0x20, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];

pub fn layers() -> [Vec<u8>; 3] {
    let mut first = Tar::new().folders(&["bin", "etc", "lib", "lib64"]);
    first = first.program("bin/busybox", "/bin/busybox").program("bin/getfattr", "/bin/getfattr");
    let libraries = Ran::of(Command::new("ldd").arg("/bin/getfattr"), b"").ok();
    for path in libraries.split_whitespace().filter(|word| word.starts_with('/')) {
        let folder = if path.contains("/ld-") { "lib64" } else { "lib" };
        first = first.program(&format!("{folder}/{}", path.rsplit('/').next().unwrap()), path);
    }
    let first = (first.add(Symlink, "bin/sh", 0o777, 0, b"busybox").file("list", LIST))
        .file("etc/passwd", "root:x:0:0::/:/bin/sh\nann:x:1000:2000::/home:/bin/sh\n")
        .folders(&["data", "gone", "gone/deep", "opaque", "opaque/old", "was-folder"])
        .file("gone/deep/file", "x")
        .file("opaque/old/file", "x")
        .file("opaque/hidden", "x")
        .file("was-folder/file", "x")
        .file("was-file", "x")
        .file("data/removed", "x")
        .file("data/changed", "before")
        .attribute("user.colour", b"blue")
        .add(Regular, "data/one", 0o640, 1000, b"shared")
        .add(Link, "data/two", 0o640, 1000, b"data/one")
        .add(Link, "data/three", 0o640, 1000, b"data/one")
        .attribute("security.capability", &CAPABILITY)
        .add(Regular, "data/capable", 0o755, 7, b"capable")
        .add(Regular, "data/set-id", 0o6755, 7, b"set-id")
        .add(Fifo, "data/pipe", 0o600, 0, b"")
        .add(Char, "data/null", 0o666, 0, b"")
        .add(Symlink, "data/dangling", 0o777, 7, b"/nowhere")
        .add(Symlink, "through", 0o777, 0, b"/data")
        .attribute("user.stale", b"x")
        .add(Directory, "shared", 0o700, 0, b"");
    let second = (Tar::new().file(".wh.gone", "").file("data/.wh.removed", ""))
        .file("data/.wh.three", "")
        .file("data/changed", "after")
        .folders(&["opaque"])
        .file("opaque/early", "kept")
        .file("opaque/.wh..wh..opq", "")
        .file("opaque/late", "kept")
        .attribute("user.binary", b"\0\n\xff")
        .add(Directory, "shared", 0o1777, 1000, b"");
    let third = (Tar::new().file("was-folder", "a file now").folders(&["was-file"]))
        .add(Link, "data/across", 0o640, 1000, b"data/one")
        .file("through/by-link", "x")
        .file(&format!("data/é-{}", "long".repeat(40)), "x");
    [first.bytes(), second.bytes(), third.bytes()]
}

/// The listing of what umoci unpacks from the layout's `tag`. Owners and devices take root.
pub fn by_umoci(world: &World, tag: &str) -> String {
    let script = "trap 'rm -rf bundle' EXIT; umoci unpack --image \"layout:$1\" bundle >&2 &&
        /usr/sbin/chroot bundle/rootfs /bin/sh -c 'PATH=/bin sh /list'";
    let mut shell =
        world.program(if rustix::process::geteuid().is_root() { "env" } else { "sudo" });
    Ran::of(shell.args(["sh", "-c", script, "sh", tag]), b"").ok()
}
