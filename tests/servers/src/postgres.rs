//! Debian's PostgreSQL.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Signal, geteuid};
use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Process, output};
use crate::random;

const USER: &str = "caisson";
const DATABASE: &str = "postgres";
/// PostgreSQL refuses to run as root.
const NOBODY: u32 = 65534;

/// A server that asks for a password, and offers TLS.
#[derive(Debug)]
pub struct Postgres {
    process: Mutex<Option<Process>>,
    folder: TempDir,
    ip: IpAddr,
    port: Port,
    password: String,
}

impl Postgres {
    /// Starts one on loopback.
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into())
    }

    /// Starts one on an address of this machine.
    pub fn start_on(ip: IpAddr) -> Self {
        let folder = TempDir::with_prefix("caisson-postgres-").unwrap();
        give_to_server(folder.path(), 0o755);
        let (port, password) = (Port::free(ip), random::word());
        let this = Self { process: Mutex::new(None), folder, ip, port, password };
        this.write("password", &this.password);
        output(this.server_command("initdb").args([
            "--pgdata=data",
            "--no-sync",
            "--encoding=UTF8",
            "--locale=C",
            "--auth=scram-sha-256",
            "--pwfile=password",
            &format!("--username={USER}"),
        ]));
        this.write("data/pg_hba.conf", "host all all all scram-sha-256\n");
        // Not an argument, so that a test can turn it off with `ALTER SYSTEM`.
        this.write("data/postgresql.auto.conf", "ssl = on\n");
        this.make_certificates();
        this.restart();
        this
    }

    /// The URL of an empty database, with its password and without TLS.
    pub fn url(&self) -> String {
        self.url_at(self.address())
    }

    /// The same database at another address, such as a [`crate::Relay`]'s.
    pub fn url_at(&self, address: SocketAddr) -> String {
        self.url_of(address, DATABASE, "disable")
    }

    /// The same database over TLS, with `sslmode=verify-full`.
    pub fn tls_url(&self) -> String {
        let url = self.url_of(self.address(), DATABASE, "verify-full");
        format!("{url}&sslrootcert={}", self.root_certificate().display())
    }

    /// Makes another empty database, and gives its URL.
    pub fn new_database(&self) -> String {
        let name = format!("test_{}", random::word());
        self.query(&format!("CREATE DATABASE {name}"));
        self.url_of(self.address(), &name, "disable")
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (self.ip, self.port()).into()
    }

    /// Its port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// The password in its URLs.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// The file of the CA that signed its certificate, which names only its IP address.
    pub fn root_certificate(&self) -> PathBuf {
        self.folder().join("root.crt")
    }

    /// Holds all that it stores, and `server.log`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs SQL in the database of [`Self::url`], and gives a line for each row.
    pub fn query(&self, sql: &str) -> String {
        output(command("psql").args(["-XAtq", "-c", sql, &self.url()]))
    }

    /// All the data of all its databases, as text.
    pub fn dump(&self) -> String {
        let mut dump = command("pg_dumpall");
        output(dump.env("PGPASSWORD", &self.password).args(["--data-only", "-d", &self.url()]))
    }

    /// Ends its connections, and shuts it down.
    pub fn stop(&self) {
        if let Some(process) = self.process.lock().take() {
            process.stop(Signal::INT);
        }
    }

    /// Stops it if it runs, starts it, and waits until it takes connections.
    pub fn restart(&self) {
        self.stop();
        let mut server = self.server_command("postgres");
        server.args(["-D", "data", "-h", &self.ip.to_string(), "-p", &self.port().to_string()]);
        server.args(["--unix_socket_directories=", "--max_connections=200"]);
        let mut process = Process::start(&mut server, self.folder(), Signal::QUIT);
        let status = self.folder().join("data/postmaster.pid");
        let is_ready = |status: String| status.lines().any(|line| line.trim() == "ready");
        process.wait_until(|| fs::read_to_string(&status).is_ok_and(is_ready));
        *self.process.lock() = Some(process);
    }

    /// Stops all its processes with SIGSTOP.
    pub fn freeze(&self) {
        self.process.lock().as_ref().unwrap().signal_all(Signal::STOP);
    }

    /// Undoes [`Self::freeze`].
    pub fn thaw(&self) {
        self.process.lock().as_ref().unwrap().signal_all(Signal::CONT);
    }

    fn url_of(&self, address: SocketAddr, database: &str, sslmode: &str) -> String {
        format!("postgres://{USER}:{}@{address}/{database}?sslmode={sslmode}", self.password)
    }

    fn make_certificates(&self) {
        let mut root = CertificateParams::default();
        root.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        root.distinguished_name.push(DnType::CommonName, "the test database's CA");
        let root = CertifiedIssuer::self_signed(root, KeyPair::generate().unwrap()).unwrap();
        let key = KeyPair::generate().unwrap();
        let server = CertificateParams::new([self.ip.to_string()]).unwrap();
        self.write("data/server.crt", &server.signed_by(&key, &root).unwrap().pem());
        self.write("data/server.key", &key.serialize_pem());
        fs::write(self.root_certificate(), root.pem()).unwrap();
    }

    fn write(&self, name: &str, text: &str) {
        let path = self.folder().join(name);
        fs::write(&path, text).unwrap();
        give_to_server(&path, 0o600);
    }

    fn server_command(&self, program: &str) -> Command {
        let mut command = command(program);
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder());
        command
    }
}

/// A program of the newest version that is installed, which sees no `PG` variable of the user's.
fn command(program: &str) -> Command {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let folders = versions.map(|version| version.path().join("bin"));
    let newest = folders.filter(|folder| folder.join("initdb").exists()).max();
    let folder = newest.expect("PostgreSQL is missing; run `make setup-tests`");
    let mut command = Command::new(folder.join(program));
    command.env_clear();
    command
}

fn give_to_server(path: &Path, mode: u32) {
    fs::set_permissions(path, fs::Permissions::from_mode(mode)).unwrap();
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}
