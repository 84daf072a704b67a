//! mitmproxy's settings as a proxy that adds the credential.

use std::process::Command;
use std::{fs, io};

use caisson_rig::TestCa;

use crate::network::origin::{self, HOST, SECRET};
use crate::program::Program;

/// `mitmdump` with no script and no output. It streams bodies, and so keeps none.
pub fn proxy(ca: &TestCa, port: u16) -> io::Result<Program> {
    let dir = tempfile::tempdir()?;
    fs::write(dir.path().join("identity.pem"), ca.identity(&[HOST]))?;
    let settings = [
        "confdir=.".into(),
        "listen_host=127.0.0.1".into(),
        format!("listen_port={port}"),
        format!("mode=reverse:https://localhost:{}", origin::PORT),
        "certs=identity.pem".into(),
        format!("ssl_verify_upstream_trusted_ca={}", ca.file().display()),
        format!("modify_headers=/~q/Authorization/Bearer {SECRET}"),
        "stream_large_bodies=1".into(),
    ];
    let mut command = Command::new("mitmdump");
    command.arg("--quiet").args(settings.iter().flat_map(|setting| ["--set", setting]));
    Program::serve(&mut command, dir, port)
}
