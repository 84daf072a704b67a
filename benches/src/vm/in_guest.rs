//! What a guest does all day: downloads, small requests, and writing files.
//!
//! Both guests run the same line. Firecracker's reaches the server over a TAP device, with no gateway.

use std::cell::RefCell;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;
use std::{env, io};

use caisson_guest_link::ROUTER_ADDRESS;
use caisson_guest_tests::{Ran, World, program_tar, root};
use caisson_rig::Site;
use serde_json::json;

use super::{Host, serve, usual};
use crate::figures::{Comparison, Round};
use crate::rounds::{FEW_ROUNDS, ROUNDS, compare, timed};

const TAP: &str = "caisson-bench";
const SECRET: &str = "bench-4f9d27c1a86e03b5";
/// These folders of the checkout are the source tree.
const SOURCES: [&str; 7] = ["api", "devices", "docs", "netstack", "rootfs", "tests", "vmm"];
const CURL: &str = "curl -sSf --no-progress-meter --http1.1 --tls13-ciphers TLS_AES_128_GCM_SHA256";

type Measured = io::Result<Vec<Comparison>>;

/// A line for both guests' shells, in which `$PORT` is the server's.
struct Work {
    name: &'static str,
    unit: &'static str,
    /// How much of the unit's kind one round does.
    amount: u32,
    line: String,
    /// What it must print.
    output: String,
    /// Runs after it, outside the time.
    clean_up: &'static str,
    rounds: u32,
}

pub fn guest_tcp(host: &Host) -> Measured {
    beside(host, &download("a download in `tcp` mode", "http://other.test", scaled(64)))
}

pub fn guest_https(host: &Host) -> Measured {
    beside(host, &download("an HTTPS download", "https://allowed.test", scaled(8)))
}

pub fn guest_requests(host: &Host) -> Measured {
    let amount = scaled(320);
    let urls = format!("https://allowed.test:$PORT/bytes/256?[1-{amount}]");
    let line = format!("{CURL} -Z --parallel-max 32 \"{urls}\" | wc -c");
    let (name, unit, output) = ("small HTTPS requests", "requests/s", (amount * 256).to_string());
    beside(host, &Work { name, unit, amount, line, output, clean_up: "true", rounds: FEW_ROUNDS })
}

pub fn guest_disk(host: &Host) -> Measured {
    let line = "mkdir /tree && tar -xf /sources.tar -C /tree && sync && ls /tree | wc -l".into();
    let files = Ran::of(Command::new("find").args(SOURCES).current_dir(root()), b"").ok();
    let amount = files.lines().count().try_into().map_err(io::Error::other)?;
    let (name, unit, output) = ("unpack a source tree, sync", "files/s", SOURCES.len().to_string());
    let clean_up = "rm -r /tree && sync";
    beside(host, &Work { name, unit, amount, line, output, clean_up, rounds: ROUNDS })
}

fn download(name: &'static str, origin: &str, amount: u32) -> Work {
    let output = (u64::from(amount) << 20).to_string();
    let line = format!("{CURL} -o /dev/null -w '%{{size_download}}' {origin}:$PORT/bytes/{output}");
    Work { name, unit: "MiB/s", amount, line, output, clean_up: "true", rounds: FEW_ROUNDS }
}

/// On real KVM a round needs more work, or starting curl would be most of it.
fn scaled(amount: u32) -> u32 {
    if env::var_os("KVM_HOST_OUT").is_some() { amount } else { amount * 32 }
}

fn beside(host: &Host, work: &Work) -> Measured {
    let (peer, (world, daemon), _tap) = (host.peer()?, serve(""), Tap::create());
    // This namespace has only its loopback and that device.
    let site = Site::listen(&world.ca, TcpListener::bind((Ipv4Addr::UNSPECIFIED, 0))?);
    let (port, files) = (site.port(), [program_tar("/usr/bin/curl"), sources(&world)?]);

    let secret = json!({ "value": SECRET, "hosts": ["allowed.test"] });
    daemon.call("PUT", "/secrets/key", secret.to_string()).bytes(204);
    let mut body = usual();
    body["policy"] = json!({ "allow": [
        { "host": "allowed.test", "ports": [port], "inject": [{ "secret": "key" }] },
        { "host": "other.test", "ports": [port], "mode": "tcp" },
    ] });
    let sandbox = daemon.create(body);
    files.iter().for_each(|tar| drop(sandbox.call("PUT", "/archive?path=/", tar).bytes(204)));

    peer.copy("clean-disk", "working-disk");
    let (_vm, mut agent) = peer.boot("working-disk", Some(TAP))?;
    files.iter().try_for_each(|tar| agent.apply_layer(tar))?;
    agent.set_up(&world.ca.pem())?;
    let prepare = format!(
        "echo {ROUTER_ADDRESS} allowed.test other.test >>/etc/hosts; \
         echo 'header = \"Authorization: Bearer {SECRET}\"' >~/.curlrc"
    );
    agent.run(&["sh", "-c", &prepare])?;

    let agent = RefCell::new(agent);
    let ours = || work.rate(port, |line| Ok(sandbox.sh(line)));
    let theirs = || work.rate(port, |line| agent.borrow_mut().run(&["sh", "-c", line]));
    Ok(vec![compare(
        work.name,
        work.unit,
        work.rounds,
        ("caisson", &ours),
        ("Firecracker", &theirs),
    )?])
}

/// A tar that holds `sources.tar`.
fn sources(world: &World) -> io::Result<Vec<u8>> {
    let tar = |arguments: &[&str], folder| {
        Ran::of(Command::new("tar").arg("-cf").args(arguments).current_dir(folder), b"").ok()
    };
    let inner = world.path("sources.tar").display().to_string();
    tar(&[&[&*inner][..], &SOURCES].concat(), root());
    tar(&["outer.tar", "sources.tar"], world.path(""));
    std::fs::read(world.path("outer.tar"))
}

impl Work {
    fn rate(&self, port: u16, sh: impl Fn(&str) -> io::Result<String>) -> io::Result<Round> {
        let (round, output) = timed(|| sh(&format!("PORT={port}; {}", self.line)))?;
        if output.trim() != self.output {
            return Err(io::Error::other(format!("it said {output:?}, not {:?}", self.output)));
        }
        sh(self.clean_up).map(|_| (f64::from(self.amount) * 1e3 / round.value).into())
    }
}

/// A TAP device with the address that a guest knows its router by.
struct Tap;

impl Tap {
    fn create() -> Self {
        ip(&format!("tuntap add {TAP} mode tap")).ok();
        ip(&format!("address add {ROUTER_ADDRESS}/24 dev {TAP}")).ok();
        ip(&format!("link set {TAP} up")).ok();
        Self
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        ip(&format!("link delete {TAP}"));
    }
}

fn ip(arguments: &str) -> Ran {
    Ran::of(Command::new("ip").args(arguments.split(' ')), b"")
}
