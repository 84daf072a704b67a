//! nginx with TLS, and its settings as a proxy that adds the credential.

use std::process::Command;
use std::{fs, io};

use caisson_rig::TestCa;
use tempfile::TempDir;

use crate::network::origin::{self, HOST, SECRET};
use crate::program::Program;

/// A worker for each core, verified connections that are kept, and large buffers in memory only.
pub fn proxy(ca: &TestCa, port: u16) -> io::Result<Program> {
    let (origin, roots) = (origin::PORT, ca.file().display().to_string());
    let http = format!(
        r#"upstream origin {{ server 127.0.0.1:{origin}; keepalive 64; keepalive_requests 1000000; }}
        server {{
            listen 127.0.0.1:{port} ssl reuseport;
            location / {{
                proxy_pass https://origin; proxy_http_version 1.1;
                proxy_set_header Connection ""; proxy_set_header Host {HOST};
                proxy_set_header Authorization "Bearer {SECRET}";
                proxy_ssl_protocols TLSv1.3; proxy_ssl_server_name on; proxy_ssl_name {HOST};
                proxy_ssl_verify on; proxy_ssl_trusted_certificate "{roots}";
                proxy_buffering on; proxy_max_temp_file_size 0;
                proxy_buffer_size 64k; proxy_buffers 8 64k; proxy_busy_buffers_size 256k;
            }}
        }}"#
    );
    start(ca, tempfile::tempdir()?, port, "auto", &http)
}

/// Starts nginx in `dir`, with `http` added to the block of that name.
pub fn start(
    ca: &TestCa,
    dir: TempDir,
    port: u16,
    workers: &str,
    http: &str,
) -> io::Result<Program> {
    let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    // In a user namespace there is no other user than root.
    let config = format!(
        "daemon off; user root; worker_processes {workers}; pid pid; error_log stderr;
        events {{ worker_connections 1024; }}
        http {{
            access_log off; {temporary} keepalive_requests 1000000;
            ssl_certificate identity.pem; ssl_certificate_key identity.pem;
            ssl_protocols TLSv1.3; ssl_conf_command Ciphersuites TLS_AES_128_GCM_SHA256;
            {http}
        }}"
    );
    fs::write(dir.path().join("identity.pem"), ca.identity(&[HOST, "localhost"]))?;
    fs::write(dir.path().join("nginx.conf"), config)?;
    let mut command = Command::new("nginx");
    command.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir.path());
    Program::serve(&mut command, dir, port)
}
