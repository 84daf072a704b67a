//! The other side: slirp4netns for the network, and behind it a proxy that adds the credential.
//!
//! The peers keep no log and mask nothing, so they do less than the gateway does.

mod mitmproxy;
pub mod nginx;
mod slirp;

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use caisson_rig::{ClientTls, TestCa};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

use self::slirp::Slirp;
use crate::machine;
use crate::network::https;
use crate::network::origin::{HOST, SECRET};
use crate::network::side::Side;
use crate::program::Program;

const PROXY_PORT: u16 = 9443;

pub const SLIRP: Peer = Peer { package: "slirp4netns", program: "slirp4netns", version: "-v" };
pub const NGINX: Peer = Peer { package: "nginx", program: "nginx", version: "-v" };
pub const MITMPROXY: Peer =
    Peer { package: "mitmproxy", program: "mitmdump", version: "--version" };

pub struct Peer {
    package: &'static str,
    program: &'static str,
    /// The option that prints it.
    version: &'static str,
}

impl Peer {
    /// How to get it, unless it is installed.
    pub fn missing(&self) -> Option<String> {
        let Self { package, program, .. } = self;
        let path = env::var_os("PATH").unwrap_or_default();
        let is_installed = env::split_paths(&path).any(|dir| dir.join(program).is_file());
        (!is_installed).then(|| format!("{program} is not on PATH (apt-get install {package})"))
    }
}

/// The first line that each installed peer prints of its version.
pub fn versions() -> BTreeMap<&'static str, String> {
    let version = |name, command: &mut Command| {
        let output = command.output().ok()?;
        let text = String::from_utf8([output.stdout, output.stderr].concat()).ok()?;
        Some((name, text.lines().next()?.to_owned()))
    };
    let firecracker = crate::vm::firecracker::program().ok();
    [SLIRP, NGINX, MITMPROXY]
        .into_iter()
        .filter_map(|peer| version(peer.package, Command::new(peer.program).arg(peer.version)))
        .chain(firecracker.and_then(|it| version("firecracker", Command::new(it).arg("--version"))))
        .collect()
}

pub struct Chain {
    name: &'static str,
    slirp: Slirp,
    port: u16,
    proxy: Option<(Program, Arc<ClientConfig>)>,
}

impl Chain {
    /// Straight to a server on loopback.
    pub fn direct(port: u16) -> io::Result<Self> {
        Ok(Self { name: "slirp4netns", slirp: Slirp::start()?, port, proxy: None })
    }

    pub fn nginx(ca: &TestCa) -> io::Result<Self> {
        Self::through("slirp4netns + nginx", nginx::proxy(ca, PROXY_PORT)?, ca)
    }

    pub fn mitmproxy(ca: &TestCa) -> io::Result<Self> {
        Self::through("slirp4netns + mitmproxy", mitmproxy::proxy(ca, PROXY_PORT)?, ca)
    }

    fn through(name: &'static str, proxy: Program, ca: &TestCa) -> io::Result<Self> {
        let config = client_config(ca).map_err(io::Error::other)?;
        Ok(Self { name, proxy: Some((proxy, config.into())), ..Self::direct(PROXY_PORT)? })
    }
}

fn client_config(ca: &TestCa) -> Result<ClientConfig, Box<dyn std::error::Error + Send + Sync>> {
    let mut provider = (**ca.server_config(&[]).crypto_provider()).clone();
    provider.cipher_suites.retain(|it| it.suite() == https::SUITE);
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(ca.pem().as_bytes())?)?;
    let builder = ClientConfig::builder_with_provider(provider.into());
    let builder = builder.with_protocol_versions(&[&rustls::version::TLS13])?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(config)
}

impl Side for Chain {
    fn name(&self) -> &str {
        self.name
    }

    fn connect(&self) -> io::Result<TcpStream> {
        self.slirp.connect(self.port)
    }

    fn connect_tls(&self) -> io::Result<ClientTls> {
        let (_, config) = self.proxy.as_ref().ok_or_else(|| io::Error::other("it has no proxy"))?;
        let name = ServerName::try_from(HOST).map_err(io::Error::other)?;
        let tls = ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
        let mut stream = ClientTls::new(tls, self.connect()?);
        stream.conn.complete_io(&mut stream.sock)?;
        Ok(stream)
    }

    fn echo(&self) -> String {
        format!("Bearer {SECRET}")
    }

    fn cpu(&self) -> io::Result<Duration> {
        let programs = self.proxy.iter().map(|(proxy, _)| proxy).chain([&self.slirp.program]);
        programs.map(|program| machine::cpu_of_group(program.id())).sum()
    }
}
