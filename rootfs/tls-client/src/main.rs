//! Gives busybox's wget verified TLS.
//!
//! Its own TLS checks no certificate, and is too old for the gateway. But it first tries to run
//! `openssl s_client`, so the busybox image has this program under that name. It sends what comes
//! on stdin, and prints the answer until the server closes.

#![forbid(unsafe_code)]

use std::error::Error;
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, PoisonError};

use rustls::crypto::ring::kx_group;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore};

const USAGE: &str = "this image has only `openssl s_client -connect HOST:PORT [-servername NAME]`";
const SYSTEM_BUNDLE: &str = "/etc/ssl/certs/ca-certificates.crt";
const BUFFER: usize = 64 << 10;

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("openssl: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let value = |flag| arguments.iter().skip_while(|&word| word != flag).nth(1);
    let address = value("-connect").filter(|_| arguments[0] == "s_client").ok_or(USAGE)?;
    let host = address.rsplit_once(':').ok_or(USAGE)?.0;
    let name = ServerName::try_from(value("-servername").map_or(host, String::as_str).to_owned())?;

    let bundle = std::env::var_os("SSL_CERT_FILE").unwrap_or(SYSTEM_BUNDLE.into());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(CertificateDer::pem_file_iter(bundle)?.flatten());
    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, but is the one provider here"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    let config = ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    let mut tls = ClientConnection::new(config.into(), name)?;
    let mut socket = TcpStream::connect(address)?;
    socket.set_nodelay(true)?;
    while tls.is_handshaking() {
        tls.complete_io(&mut socket)?;
    }
    tls.set_buffer_limit(None);

    let tls = Arc::new(Mutex::new(tls));
    let (sender, outgoing) = (tls.clone(), socket.try_clone()?);
    std::thread::spawn(move || send(&sender, outgoing));
    receive(&tls, socket)
}

/// The end of stdin closes nothing: wget ends its side before it reads the answer.
fn send(tls: &Mutex<ClientConnection>, mut socket: TcpStream) -> io::Result<()> {
    let mut plain = vec![0; BUFFER];
    while let count @ 1.. = io::stdin().read(&mut plain)? {
        let mut sealed = Vec::new();
        let mut tls = tls.lock().unwrap_or_else(PoisonError::into_inner);
        tls.writer().write_all(&plain[..count])?;
        while tls.wants_write() {
            tls.write_tls(&mut sealed)?;
        }
        drop(tls);
        socket.write_all(&sealed)?;
    }
    Ok(())
}

fn receive(tls: &Mutex<ClientConnection>, mut socket: TcpStream) -> Result<(), Box<dyn Error>> {
    let (mut sealed, mut stdout) = (vec![0; BUFFER], io::stdout().lock());
    while let count @ 1.. = socket.read(&mut sealed)? {
        let (mut rest, mut plain, mut closed) = (&sealed[..count], Vec::new(), false);
        let mut tls = tls.lock().unwrap_or_else(PoisonError::into_inner);
        while !rest.is_empty() && !closed {
            tls.read_tls(&mut rest)?;
            tls.process_new_packets()?;
            // Only a clean close ends this read without `WouldBlock`.
            closed = tls.reader().read_to_end(&mut plain).is_ok();
        }
        drop(tls);
        stdout.write_all(&plain)?;
        stdout.flush()?;
        if closed {
            return Ok(());
        }
    }
    Err("the connection ended without closing TLS".into())
}
