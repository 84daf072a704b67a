//! SeaweedFS, as an S3 server.

use std::fs;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpStream};
use std::path::Path;
use std::process::Command;

use parking_lot::Mutex;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Process, output};
use crate::random;

const BUCKET: &str = "caisson";
const PREFIX: &str = "fleet";
const REGION: &str = "us-east-1";
/// The ports on which its parts talk to each other, always on loopback.
const INNER_PORTS: [&str; 7] = [
    "master.port",
    "master.port.grpc",
    "volume.port",
    "volume.port.grpc",
    "filer.port",
    "filer.port.grpc",
    "s3.port.grpc",
];

/// A server with one bucket, which checks each request's signature.
#[derive(Debug)]
pub struct S3 {
    process: Mutex<Option<Process>>,
    folder: TempDir,
    ip: IpAddr,
    port: Port,
    inner_ports: [Port; INNER_PORTS.len()],
    access_key: String,
    secret_key: String,
}

impl S3 {
    /// Starts one on loopback.
    pub fn start() -> Self {
        Self::start_on(Ipv4Addr::LOCALHOST.into())
    }

    /// Starts one on an address of this machine.
    pub fn start_on(ip: IpAddr) -> Self {
        let folder = TempDir::with_prefix("caisson-s3-").unwrap();
        let (access_key, secret_key) = (random::word(), random::word());
        let identities = format!(
            r#"{{"identities": [{{"name": "caisson", "actions": ["Admin", "Read", "Write", "List"],
                "credentials": [{{"accessKey": "{access_key}", "secretKey": "{secret_key}"}}]}}]}}"#
        );
        fs::write(folder.path().join("s3.json"), identities).unwrap();
        let this = Self {
            process: Mutex::new(None),
            folder,
            ip,
            port: Port::free(ip),
            inner_ports: INNER_PORTS.map(|_| Port::free(Ipv4Addr::LOCALHOST.into())),
            access_key,
            secret_key,
        };
        this.restart();
        this
    }

    /// `s3://BUCKET/PREFIX`, under which there is nothing yet.
    pub fn url(&self) -> String {
        format!("s3://{BUCKET}/{PREFIX}")
    }

    /// The `AWS_` variables that lead a client here.
    pub fn variables(&self) -> Vec<(String, String)> {
        self.variables_at(self.address())
    }

    /// The same by way of another address, such as a [`crate::Relay`]'s.
    pub fn variables_at(&self, address: SocketAddr) -> Vec<(String, String)> {
        let variables = [
            ("AWS_ENDPOINT", &*format!("http://{address}")),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", REGION),
            ("AWS_ACCESS_KEY_ID", &self.access_key),
            ("AWS_SECRET_ACCESS_KEY", &self.secret_key),
        ];
        variables.map(|(name, value)| (name.into(), value.into())).into()
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        (self.ip, self.port()).into()
    }

    /// Its port, which a restart keeps.
    pub fn port(&self) -> u16 {
        self.port.number
    }

    /// Holds all that it stores, and `server.log`. It may compress an object that looks like text.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Kills it.
    pub fn stop(&self) {
        self.process.lock().take();
    }

    /// Stops it if it runs, starts it, and waits until it stores an object.
    pub fn restart(&self) {
        self.stop();
        let mut process = Process::start(&mut self.server(), self.folder(), Signal::KILL);
        process.wait_until(|| TcpStream::connect(self.address()).is_ok());
        process.wait_until(|| self.request("HEAD", "") || self.request("PUT", ""));
        process.wait_until(|| self.request("PUT", "/ready") && self.request("DELETE", "/ready"));
        *self.process.lock() = Some(process);
    }

    fn server(&self) -> Command {
        let programs = output(&mut Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/install")));
        let mut server = Command::new(Path::new(&programs).join("weed"));
        server.env_clear().env("HOME", self.folder());
        // It would make seven volumes at a time.
        server.env("WEED_MASTER_VOLUME_GROWTH_COPY_1", "1");
        server.args(["-logtostderr", "server", "-dir=.", "-ip=127.0.0.1"]);
        server.args(["-master.telemetry=false", "-volume.max=64", "-volume.minFreeSpace=0"]);
        // Without this it waits 20 seconds for other masters.
        server.arg("-master.peers=none");
        server.args(["-s3", "-s3.config=s3.json", "-s3.port.iceberg=0"]);
        server.args(["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock"]);
        server.args([format!("-s3.ip.bind={}", self.ip), format!("-s3.port={}", self.port())]);
        for (name, port) in INNER_PORTS.iter().zip(&self.inner_ports) {
            server.arg(format!("-{name}={}", port.number));
        }
        server
    }

    /// Whether a signed request for the bucket, or for a path in it, succeeds.
    fn request(&self, method: &str, path: &str) -> bool {
        let mut curl = Command::new("curl");
        curl.args(["-qsf", "--noproxy", "*", "--max-time", "2"]);
        curl.args(["--aws-sigv4", &format!("aws:amz:{REGION}:s3")]);
        curl.args(["--user", &format!("{}:{}", self.access_key, self.secret_key)]);
        curl.args(["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        match (method, path) {
            ("HEAD", _) => curl.arg("--head"),
            ("PUT", "/ready") => curl.args(["-X", method, "--data-binary", "ready"]),
            _ => curl.args(["-X", method]),
        };
        curl.arg(format!("http://{}/{BUCKET}{path}", self.address()));
        curl.output().expect("curl is missing; run `make setup-tests`").status.success()
    }
}
