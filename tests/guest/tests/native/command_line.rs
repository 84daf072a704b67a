//! The commands that people type.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::{Child, Stdio};

use caisson_guest_tests::{Ran, Terminal, World, binary, root};
use serde_json::json;

/// A process that ends with the test.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn the_readmes_session_runs_as_written() {
    let world = World::new();
    let _daemon = world.serve();
    let readme = fs::read_to_string(root().join("README.md")).unwrap();
    let session =
        readme.split("```sh\n").find(|block| block.starts_with("caisson create")).unwrap();
    let script =
        format!("caisson() {{ {:?} \"$@\"; }}\n{}", binary(), session.split_once("```").unwrap().0);
    let said = Ran::of(world.program("bash").args(["-ec", &script]), b"").ok();
    for expected in ["\nM /plan\n", "\nfirst\n", "DENY  lookup of example.com"] {
        assert!(said.contains(expected), "{expected:?} in {said}");
    }
}

#[test]
fn run_passes_bytes_files_and_verified_https_through_with_no_daemon() {
    let world = World::new();
    world.write("project/deep/file", "mounted ");
    let host = world.host("allowed.test");
    let line = format!(
        "cat /src/deep/file; echo $NAME; md5sum; wget -qO- https://{host}/; sleep 1 && yes"
    );
    let pipeline = "\"$0\" run --mount project:/src -e NAME=set --allow $1 -- sh -c \"$2\" | head -n 4; exit ${PIPESTATUS[0]}";
    let ran = Ran::of(
        world.program("bash").args(["-c", pipeline]).arg(binary()).args([&host, &line]),
        &[0xff; 1 << 20],
    );
    let lines: Vec<_> = ran.stdout.lines().collect();
    assert_eq!(lines[..2], ["mounted set", "2fdd6851b32ae931637d4845c037b550  -"], "{ran:?}");
    assert!(lines[2].starts_with("hello from allowed.test") && ran.status == 141, "{ran:?}");
    assert!(
        ran.stderr.lines().all(|line| line.contains("emulating"))
            && ran.stderr.lines().count() <= 1,
        "{ran:?}"
    );
    assert_eq!(world.site.requests()[0].sni.as_deref(), Some("allowed.test"));
}

#[test]
fn folders_are_copied_both_ways_and_a_port_is_forwarded() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "name": "job" }));
    let script = world.write("site/bin/run me", "#!/bin/sh\n");
    fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
    world.write("site/index.html", "served");
    symlink("index.html", world.path("site/link")).unwrap();
    world.cli(&["cp", "site", "job:/tmp"]).ok();
    world.cli(&["cp", "job:/tmp/site", "back"]).ok();
    world.cli(&["cp", "job:/tmp/site/link", "back/bin"]).ok();
    let same = "cmp back/bin/link site/index.html && rm back/bin/link && diff -r --no-dereference site back && test -x 'back/bin/run me'";
    Ran::of(world.program("sh").args(["-c", same]), b"").ok();
    world.cli(&["cp", "job:/missing", "."]).refused(1, &["/missing"]);

    sandbox.sh("httpd -p 80 -h /tmp/site");
    let mut forward =
        Running(world.command(&["forward", "job", "0:80"]).stdout(Stdio::piped()).spawn().unwrap());
    let announced =
        BufReader::new(forward.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let mut stream = TcpStream::connect(announced.split(' ').next().unwrap()).unwrap();
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n").unwrap();
    assert!(std::io::read_to_string(stream).unwrap().ends_with("served"));
}

#[test]
fn a_shell_runs_a_full_screen_program_and_takes_a_resize_a_suspend_and_ctrl_c() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "name": "job" }));
    let mut shell = Terminal::run(&world, &[], &["shell", "job"]);
    let expect = |keys: &str, wanted: &str| drop(shell.expect(keys, wanted));

    expect("", "# ");
    expect("stty size\r", "30 100");
    expect("vi /typed\r", "\x1b[?1049h");
    expect("", "/typed");
    expect("iin vi", "I /typed");
    expect("\x1b", "- /typed");
    expect(":wq\r", "# ");
    assert_eq!(sandbox.sh("cat /typed"), "in vi\n");
    shell.resize(40, 120);
    expect("until [ \"$(stty size)\" != '30 100' ]; do sleep 0.1; done; stty size\r", "40 120");
    sandbox.change("suspend");
    expect("sh -c 'echo sleep$((1 + 1)); exec sleep 9999'\r", "sleep2");
    expect("\x03", "# ");
    shell.press("exit $?\r");
    assert_eq!(shell.status(), Some(130));
}
