//! Our side: the real gateway, in the rig.

use std::io;
use std::net::TcpStream;
use std::time::Duration;

use caisson_policy::{Attempt, Verdict};
use caisson_rig::{ClientTls, Rig, TestCa};

use crate::machine;
use crate::network::origin::{self, HOST, SECRET};
use crate::network::side::Side;

const PORT: u16 = 443;

pub struct Gateway(Rig);

impl Gateway {
    /// Passes TCP to a server on loopback.
    pub fn tunnel(ca: &TestCa, server_port: u16) -> Self {
        Self::new(ca, server_port, "mode = 'tcp'", 1)
    }

    /// Adds the credential to requests for the origin, and so masks its responses. Its rule is the
    /// last of `rules`.
    pub fn injecting(ca: &TestCa, rules: usize) -> Self {
        let inject =
            "inject = [{ secret = 'key', header = 'Authorization', format = 'Bearer {}' }]";
        Self::new(ca, origin::PORT, inject, rules)
    }

    fn new(ca: &TestCa, server_port: u16, rule: &str, rules: usize) -> Self {
        let rig = Rig::new(ca);
        rig.serve(HOST, PORT, server_port);
        rig.secret("key", SECRET);
        let other = |n| match n % 5 {
            0 | 1 => format!("'*.wild-{n}.test',"),
            2 | 3 => format!("'other-{n}.test',"),
            _ => format!("{{ host = '{HOST}', paths = ['/v{n}/**'] }},"),
        };
        let others: String = (1..rules).map(other).collect();
        rig.policy(&format!("allow = [{others} {{ host = '{HOST}', ports = [{PORT}], {rule} }}]"));
        Self(rig)
    }

    /// Fails unless the trace holds just this many allowed requests.
    pub fn check_trace(&self, sent: u32) -> io::Result<()> {
        let records = self.0.records().into_iter();
        let allowed =
            records.filter(|it| (it.kind, it.verdict) == (Attempt::Request, Verdict::Allow));
        match allowed.map(|record| record.count).sum::<u64>() {
            traced if traced == u64::from(sent) => Ok(()),
            traced => Err(io::Error::other(format!("{sent} requests were sent, {traced} traced"))),
        }
    }
}

impl Side for Gateway {
    fn name(&self) -> &str {
        "caisson"
    }

    fn connect(&self) -> io::Result<TcpStream> {
        self.0.connect(HOST, PORT)
    }

    fn connect_tls(&self) -> io::Result<ClientTls> {
        self.0.connect_tls(HOST, HOST, &["http/1.1"])
    }

    fn echo(&self) -> String {
        format!("Bearer {}", "*".repeat(SECRET.len()))
    }

    fn cpu(&self) -> io::Result<Duration> {
        machine::cpu_of_thread("gateway")
    }
}
