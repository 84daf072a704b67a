//! A client's network namespace whose only way out is slirp4netns.

use std::fs::{self, File};
use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::AsFd;
use std::process::Command;

use caisson_rig::{Outcome, TIME_LIMIT};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::program::Program;

/// Where slirp4netns shows the loopback of the namespace that it runs in.
const LOOPBACK: Ipv4Addr = Ipv4Addr::new(10, 0, 2, 2);

pub struct Slirp {
    pub program: Program,
    namespace: File,
    _holder: Program,
}

impl Slirp {
    pub fn start() -> io::Result<Self> {
        let path = |pid| format!("/proc/{pid}/ns/net");
        let outside = fs::read_link("/proc/self/ns/net")?;
        let has_moved = |pid| fs::read_link(path(pid)).is_ok_and(|it| it != outside);
        let mut hold = Command::new("unshare");
        hold.args(["--net", "sleep", "infinity"]);
        let holder = Program::start(&mut hold, tempfile::tempdir()?, has_moved)?;
        let path = path(holder.id());

        let mut slirp = Command::new("slirp4netns");
        slirp.args([
            "--configure",
            "--mtu=65520",
            "--disable-dns",
            "--netns-type=path",
            &path,
            "tap0",
        ]);
        // The default route is the last thing that it sets up.
        let routes = format!("/proc/{}/net/route", holder.id());
        let is_up = |_| fs::read_to_string(&routes).is_ok_and(|it| it.contains("tap0\t00000000"));
        let program = Program::start(&mut slirp, tempfile::tempdir()?, is_up)?;
        // As long as the rig's, so that neither side loses frames.
        let queue = ["ip", "link", "set", "tap0", "txqueuelen", "16384"];
        Outcome::of(Command::new("nsenter").arg(format!("--net={path}")).args(queue)).ok();
        Ok(Self { program, namespace: File::open(path)?, _holder: holder })
    }

    /// Connects from inside to a port of the loopback outside.
    pub fn connect(&self, port: u16) -> io::Result<TcpStream> {
        let connect = || {
            move_into_link_name_space(self.namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            TcpStream::connect((LOOPBACK, port))
        };
        // Only that thread moves, and the socket stays where it was made.
        let connected = std::thread::scope(|scope| scope.spawn(connect).join());
        let stream = connected.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?;
        stream.set_read_timeout(Some(TIME_LIMIT))?;
        stream.set_write_timeout(Some(TIME_LIMIT))?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }
}
