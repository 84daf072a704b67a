//! The real gateway between a Linux network stack and loopback servers, with no VM.
//!
//! ```text
//! client ─ TAP ─ caisson-netstack ─ caisson-egress ─ server on loopback
//! ```

mod daemon;
mod link;
mod namespace;
mod worker;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddrV4, TcpStream, UdpSocket};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use caisson_egress::{Authority, Dialer, Relays, UpstreamConfig};
use caisson_policy::{GatewayConfig, Host, Policy, Record, Secret, Target};
use rustix::process::{Resource, Rlimit};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use self::daemon::{DaemonState, RigDaemon};
use self::namespace::Namespace;
use self::worker::Worker;
use crate::{Outcome, TIME_LIMIT, TestCa};

/// The name that the rig's `[upstream.hosts]` lists at 127.0.0.1.
pub const LISTED: &str = "listed.test";
/// The same for `::1`.
pub const LISTED_V6: &str = "listed-v6.test";

/// A client's end of a TLS connection.
pub type ClientTls = StreamOwned<ClientConnection, TcpStream>;

/// One sandbox's network. It starts with no policy and no upstream.
///
/// If a test panics, dropping the rig prints the gateway's last records.
pub struct Rig {
    worker: Worker,
    namespace: Namespace,
    daemon_state: Arc<Mutex<DaemonState>>,
    roots: Arc<RootCertStore>,
}

impl Rig {
    /// A rig whose upstreams have certificates from `ca`.
    pub fn new(ca: &TestCa) -> Self {
        let mut upstream = UpstreamConfig::default();
        upstream.ca_files.push(ca.file());
        Self::with_host(upstream, &[])
    }

    /// A rig on a host that has this `[upstream]` table and these variables, and no others.
    pub fn with_host(mut config: UpstreamConfig, variables: &[(&str, &str)]) -> Self {
        let most = rustix::process::getrlimit(Resource::Nofile).maximum;
        rustix::process::setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })
            .unwrap();
        config.hosts.insert(LISTED.parse().unwrap(), Ipv4Addr::LOCALHOST.into());
        config.hosts.insert(LISTED_V6.parse().unwrap(), Ipv6Addr::LOCALHOST.into());
        let variable = |name: &str| Some(variables.iter().find(|it| it.0 == name)?.1.to_owned());
        let dialer = Dialer::with_environment(&config, variable).unwrap();
        let authority = Authority::from_text(&Authority::generate().unwrap()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(authority.pem().as_bytes()).unwrap()).unwrap();

        let (namespace, tap) = Namespace::create(authority.pem());
        let daemon_state = Arc::default();
        let daemon = RigDaemon {
            dialer,
            authority,
            relays: Relays::default(),
            inspector: caisson_content::Inspector::default(),
            daemon_state: Arc::clone(&daemon_state),
        };
        let worker = Worker::start(daemon, tap);
        Self { worker, namespace, daemon_state, roots: roots.into() }
    }

    /// Puts the server at 127.0.0.1:`server_port` behind `host` and `port`. `*` is any host.
    pub fn serve(&self, host: &str, port: u16, server_port: u16) {
        self.serve_from(host, port, LISTED, server_port);
    }

    /// The same, with the dialer asked for `server`: [`LISTED`] or [`LISTED_V6`]; or `localhost`
    /// or a loopback address, which need `private`.
    pub fn serve_from(&self, host: &str, port: u16, server: &str, server_port: u16) {
        let address = server.parse::<std::net::IpAddr>().ok().filter(|ip| ip.is_loopback());
        let names = [LISTED, LISTED_V6, "localhost"];
        assert!(address.is_some() || names.contains(&server), "not on loopback");
        let server = address.map_or_else(|| Host::Name(server.parse().unwrap()), Host::Address);
        let server = Target { host: server, port: server_port };
        self.daemon_state.lock().unwrap().routes.insert((host.into(), port), server);
    }

    /// Changes the config, and returns when the gateway enforces it.
    pub fn amend(&self, change: impl FnOnce(&mut GatewayConfig)) {
        let mut daemon_state = self.daemon_state.lock().unwrap();
        change(&mut daemon_state.config);
        daemon_state.policy = Policy::compile(&daemon_state.config.policy).unwrap();
        let config = daemon_state.config.clone();
        drop(daemon_state);
        self.worker.call(|gateway| gateway.enforce(config)).unwrap();
    }

    /// Replaces the policy with this TOML, which has no grants. Secrets and taint stay.
    pub fn policy(&self, toml: &str) {
        let policy = toml::from_str(toml).unwrap_or_else(|error| panic!("{error}"));
        self.amend(|config| config.policy = policy);
    }

    /// Sets or replaces a secret.
    pub fn secret(&self, name: &str, value: &str) {
        let value = Some(caisson_policy::Revealed(Secret::new(value.into())));
        self.amend(|config| drop(config.secrets.insert(name.into(), value)));
    }

    /// Whether the daemon has stored a taint.
    pub fn tainted(&self) -> bool {
        self.daemon_state.lock().unwrap().config.tainted
    }

    /// Makes the daemon refuse everything, as if none ran, or serve again.
    pub fn set_daemon_absent(&self, absent: bool) {
        self.daemon_state.lock().unwrap().absent = absent;
    }

    /// Every dial that the gateway has asked for.
    pub fn dials(&self) -> Vec<Target> {
        self.daemon_state.lock().unwrap().dials.clone()
    }

    /// Every record so far, with the counts that were still being folded. That of a request which
    /// has only just ended may be yet to come: wait for it with [`Self::record`].
    pub fn records(&self) -> Vec<Record> {
        let (records, unused) = self.worker.call(|gateway| gateway.settle());
        let mut daemon_state = self.daemon_state.lock().unwrap();
        for (account, unused) in unused {
            let leased = daemon_state.leased.entry(account).or_default();
            leased.requests -= unused.requests;
            leased.bytes_out -= unused.bytes_out;
        }
        self.worker.trace.add(records);
        self.worker.trace.records.lock().unwrap().clone()
    }

    /// Waits for a record that `wanted` accepts, and gives the first.
    #[track_caller]
    pub fn record(&self, wanted: impl Fn(&Record) -> bool) -> Record {
        let trace = &self.worker.trace;
        let missing = |records: &mut Vec<Record>| !records.iter().any(&wanted);
        let waited =
            trace.grew.wait_timeout_while(trace.records.lock().unwrap(), TIME_LIMIT, missing);
        let found = waited.unwrap().0.iter().find(|record| wanted(record)).cloned();
        found.expect("the gateway made no such record")
    }

    /// Runs `task` to its end on the gateway's runtime, as to stop or move that runtime's clock.
    pub fn on_gateway_runtime(&self, task: impl Future<Output = ()> + Send + 'static) {
        let (done, ended) = std::sync::mpsc::channel();
        let task = async move {
            task.await;
            done.send(())
        };
        self.worker.call(|_| drop(tokio::spawn(task)));
        ended.recv_timeout(TIME_LIMIT).expect("the task did not end");
    }

    /// The clients' home and working folder. It has the same path inside and outside.
    pub fn home(&self) -> PathBuf {
        self.namespace.home()
    }

    /// The folder that clients see as `/etc`.
    pub fn etc(&self) -> PathBuf {
        self.namespace.etc()
    }

    /// A command that runs inside, with a guest's environment and none of this process's. It ends,
    /// at the latest, with the rig. The machine's other files are visible there, and writable.
    pub fn command(&self, program: &str) -> Command {
        self.namespace.command(program)
    }

    /// Runs a bash script inside. It stops at the first command that fails, or after [`TIME_LIMIT`].
    pub fn sh(&self, script: &str) -> Outcome {
        let mut command = self.command("timeout");
        command.arg(TIME_LIMIT.as_secs().to_string());
        Outcome::of(command.args(["bash", "-euo", "pipefail", "-c", script]))
    }

    /// Looks up a name inside, with glibc.
    pub fn lookup(&self, name: &str) -> io::Result<Ipv4Addr> {
        self.namespace.lookup(name)
    }

    /// Connects from inside, to a name or an address. Reads and writes give up after [`TIME_LIMIT`].
    pub fn connect(&self, host: &str, port: u16) -> io::Result<TcpStream> {
        let address = host.parse().or_else(|_| self.lookup(host))?;
        let stream = TcpStream::from(self.namespace.descriptor("tcp"));
        stream.set_read_timeout(Some(TIME_LIMIT))?;
        stream.set_write_timeout(Some(TIME_LIMIT))?;
        stream.set_nodelay(true)?;
        rustix::net::connect(&stream, &SocketAddrV4::new(address, port))?;
        Ok(stream)
    }

    /// Connects to port 443 of `host`, and shakes hands for `sni`, trusting only the gateway's CA.
    pub fn connect_tls(&self, host: &str, sni: &str, alpn: &[&str]) -> io::Result<ClientTls> {
        let builder = ClientConfig::builder_with_provider(crate::ca::provider());
        let builder = builder.with_safe_default_protocol_versions().unwrap();
        let mut config = builder.with_root_certificates(self.roots.clone()).with_no_client_auth();
        config.alpn_protocols = alpn.iter().map(|name| name.as_bytes().to_vec()).collect();
        let tls = ClientConnection::new(config.into(), sni.to_owned().try_into().unwrap()).unwrap();
        let mut stream = StreamOwned::new(tls, self.connect(host, 443)?);
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(stream)
    }

    /// A UDP socket inside.
    pub fn udp(&self) -> UdpSocket {
        let socket = UdpSocket::from(self.namespace.descriptor("udp"));
        socket.set_read_timeout(Some(TIME_LIMIT)).unwrap();
        socket
    }
}
