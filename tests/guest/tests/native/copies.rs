//! Random trees are copied in and out while their files change and the copy is broken off.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::thread;

use caisson_guest_tests::{DEADLINE, Daemon, Ran, Sandbox, World, length, seeded};
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

/// Files by path.
type Tree = BTreeMap<String, Vec<u8>>;

const LARGE: &str = "large";
/// More than all the buffers on the way, so that a copy that is held up is still reading it.
const OVER_BUFFERS: usize = 12 << 20;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Way {
    In,
    Out,
}

/// What happens partway through a copy.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Event {
    Cut,
    Signal,
    FilesChange,
    Snapshot,
}

const ROUNDS: [(Way, Event); 7] = [
    (Way::In, Event::Cut),
    (Way::Out, Event::Cut),
    (Way::In, Event::FilesChange),
    (Way::Out, Event::FilesChange),
    (Way::In, Event::Signal),
    (Way::Out, Event::Signal),
    (Way::In, Event::Snapshot),
];

#[test]
fn each_file_of_a_disturbed_copy_is_whole_and_no_draft_is_left() {
    let world = World::new();
    let daemon = world.serve();
    let sandbox = daemon.create(json!({ "name": "box" }));
    let (mut rng, mut faults) = (seeded(), Vec::new());
    for (number, (way, event)) in ROUNDS.repeat(length(1, 15)).into_iter().enumerate() {
        let found = round(&world, &daemon, &sandbox, &mut rng, number, (way, event));
        faults.extend(found.iter().map(|fault| format!("{number} {way:?} {event:?}: {fault}")));
        fs::remove_dir_all(world.path("tree")).unwrap();
        // The agent may still be writing what a broken copy had sent, so each round has a folder.
        sandbox.sh(&format!("rm -rf /{}", number.wrapping_sub(1)));
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

/// Copies one tree over another, and says what is wrong afterwards.
fn round(
    world: &World,
    daemon: &Daemon,
    sandbox: &Sandbox<'_>,
    rng: &mut Rng,
    number: usize,
    (way, event): (Way, Event),
) -> Vec<String> {
    let large = if event == Event::FilesChange { OVER_BUFFERS } else { 3 << 20 };
    let (old, new) = trees(rng, large);
    let folder = format!("/{number}/tree");
    let (local, guest) = if way == Way::In { (&new, &old) } else { (&old, &new) };
    for (path, content) in local {
        world.write(&format!("tree/{path}"), content);
    }
    sandbox.call("PUT", &format!("/archive?path={folder}"), tar(guest)).bytes(204);

    // The small files are under 1 MiB together, so this is always in the large one.
    let relay = Relay::start(daemon, way, rng.usize(3 << 19..5 << 19));
    let remote = format!("box:{folder}/.");
    let ends = if way == Way::In { ["tree/.", &remote] } else { [&remote, "tree"] };
    let mut copy = world.command(&["cp", ends[0], ends[1]]);
    copy.env("CAISSON_URL", &relay.url).env("CAISSON_TOKEN", &daemon.token);
    let copy = copy.stdin(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    relay.reached.recv_timeout(DEADLINE).unwrap();

    let (mut changed, mut faults) = (new.clone(), Vec::new());
    match event {
        Event::Cut => {}
        Event::Signal => {
            let signal = if way == Way::In { Signal::KILL } else { Signal::TERM };
            kill_process(Pid::from_child(&copy), signal).unwrap();
        }
        Event::FilesChange => {
            let script = change(rng, &mut changed);
            match way {
                Way::In => drop(Ran::of(world.program("sh").args(["-ec", &script]), b"").ok()),
                Way::Out => drop(sandbox.sh(&format!("set -e; cd /{number}; {script}"))),
            }
        }
        Event::Snapshot => {
            let snapshot = sandbox.snapshot(json!({ "kind": "disk" }));
            let booted = daemon.create(json!({ "snapshot": snapshot["id"], "disk_only": true }));
            faults = compare(&guest_tree(&booted, &folder), &old, &[&old, &new]);
            faults.iter_mut().for_each(|fault| *fault += ", in the snapshot");
            booted.delete();
        }
    }
    relay.go_on.send(matches!(event, Event::FilesChange | Event::Snapshot)).unwrap();
    let succeeded = copy.wait_with_output().unwrap().status.success();
    if succeeded && matches!(event, Event::Cut | Event::Signal) {
        faults.push("the copy succeeded".into());
    }

    let arrived = || if way == Way::In { guest_tree(sandbox, &folder) } else { local_tree(world) };
    let judge = || match succeeded {
        true => compare(&arrived(), &new, &[&new, &changed]),
        false => compare(&arrived(), &old, &[&old, &new, &changed]),
    };
    // The agent may still be writing what had reached it, and a draft has a name for an instant.
    let has_draft = |faults: &Vec<String>| faults.iter().any(|fault| fault.contains(".caisson-"));
    faults.extend((0..10).map(|_| judge()).find(|found| !has_draft(found)).unwrap_or_else(judge));
    faults
}

/// An old and a new tree, with most paths in common.
fn trees(rng: &mut Rng, large: usize) -> (Tree, Tree) {
    let content = |rng: &mut Rng, size| {
        let mut bytes = vec![0; size];
        rng.fill(&mut bytes);
        bytes
    };
    let mut old = Tree::from([(LARGE.into(), content(rng, 1000))]);
    let mut new = Tree::from([(LARGE.into(), content(rng, large))]);
    for number in 0..rng.usize(6..14) {
        let folders: String = (0..rng.usize(..4)).map(|_| format!("d{}/", rng.u8(..3))).collect();
        let path = format!("{folders}{number} é{}", "n".repeat(rng.usize(..150)));
        let mut size = || rng.choice([0, 1, 512, 1000, 70_000]).unwrap();
        let sizes = (size(), size());
        if rng.u8(..4) > 0 {
            old.insert(path.clone(), content(rng, sizes.0));
        }
        new.insert(path, content(rng, sizes.1));
    }
    (old, new)
}

/// A script that changes each file of `tree/`, as this does `tree`. Each small file changes in one
/// step, so that it is never between two versions.
fn change(rng: &mut Rng, tree: &mut Tree) -> String {
    let mut script = String::new();
    for (path, content) in tree {
        let size = content.len();
        if path == LARGE && rng.u8(..3) == 0 {
            content.fill(0);
            let count = size >> 20;
            script +=
                &format!("dd if=/dev/zero of=tree/{LARGE} bs=1M count={count} conv=notrunc\n");
        } else {
            let shrinks = if path == LARGE { rng.u8(..4) > 0 } else { rng.bool() };
            content.resize(if shrinks { size / 16 } else { size + rng.usize(1..5000) }, 0);
            script += &format!("truncate -s {} 'tree/{path}'\n", content.len());
        }
    }
    script
}

/// What is wrong with `found`, which must have each path of `wanted`, and only these `versions`.
fn compare(found: &Tree, wanted: &Tree, versions: &[&Tree]) -> Vec<String> {
    let missing = wanted.keys().filter(|path| !found.contains_key(*path));
    let is_known = |path, content| versions.iter().any(|tree| tree.get(path) == Some(content));
    let wrong = found.iter().filter(|(path, content)| !is_known(*path, *content));
    let wrong = wrong.map(|(path, it)| format!("{path:.40} of {} bytes is no version", it.len()));
    missing.map(|path| format!("{path:.40} is missing")).chain(wrong).collect()
}

fn tar(tree: &Tree) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (path, content) in tree {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        tar.append_data(&mut header, path, &content[..]).unwrap();
    }
    tar.into_inner().unwrap()
}

fn files_in(tar: &[u8]) -> Tree {
    let mut tree = Tree::new();
    for mut entry in tar::Archive::new(tar).entries().unwrap().map(Result::unwrap) {
        if !entry.header().entry_type().is_dir() {
            let path = entry.path().unwrap().to_str().unwrap().trim_start_matches("./").to_owned();
            entry.read_to_end(tree.entry(path).or_default()).unwrap();
        }
    }
    tree
}

fn guest_tree(sandbox: &Sandbox<'_>, folder: &str) -> Tree {
    files_in(&sandbox.get(&format!("/archive?path={folder}")).bytes(200))
}

fn local_tree(world: &World) -> Tree {
    files_in(
        &Command::new("tar").arg("-cC").arg(world.path("tree")).arg(".").output().unwrap().stdout,
    )
}

/// Stands between `cp` and the daemon, and holds the copy up once so many bytes have passed.
struct Relay {
    url: String,
    reached: Receiver<()>,
    /// Whether the copy goes on, or its connection is cut.
    go_on: Sender<bool>,
}

impl Relay {
    fn start(daemon: &Daemon, way: Way, after: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let address = daemon.url.trim_start_matches("http://").to_owned();
        let ((tell, reached), (go_on, told)) = (channel(), channel());
        let told = Arc::new(Mutex::new(told));
        thread::spawn(move || {
            for client in listener.incoming().map(Result::unwrap) {
                let server = TcpStream::connect(&address).unwrap();
                for (from, to, carries) in
                    [(&client, &server, Way::In), (&server, &client, Way::Out)]
                {
                    rustix::net::sockopt::set_socket_recv_buffer_size(from, 256 << 10).unwrap();
                    let (from, to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    let (tell, told) = (tell.clone(), told.clone());
                    let limit = if carries == way { after as u64 } else { u64::MAX };
                    let hold =
                        move || tell.send(()).is_ok() && told.lock().unwrap().recv() == Ok(true);
                    thread::spawn(move || pass(&from, &to, limit, hold));
                }
            }
        });
        Self { url, reached, go_on }
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, limit: u64, hold: impl Fn() -> bool) {
    if std::io::copy(&mut from.take(limit), &mut to).is_ok_and(|count| count == limit) && hold() {
        let _ = std::io::copy(&mut from, &mut to).and_then(|_| to.flush());
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
