//! Web servers as users meet them, with nothing tuned for the gateway's sake.

use std::fs;
use std::path::Path;

use super::{Place, Server};
use crate::TestCa;

/// The most that a server offers.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Offer {
    /// HTTP/1.1 without TLS.
    Plain,
    /// HTTP/1.1 over TLS.
    Http1,
    /// HTTP/2 and HTTP/1.1 over TLS.
    Http2,
}

impl Server {
    /// nginx for `name`, with its own limits and time-outs. It serves `DIR/www`, answers `/ok` with
    /// 200, and passes `/app/` to the port `app`. Each request is a line of JSON in `DIR/arrived`.
    pub fn default_nginx(ca: &TestCa, name: &str, offer: Offer, app: Option<u16>) -> Self {
        let flags = match offer {
            Offer::Plain => "",
            Offer::Http1 => "ssl",
            Offer::Http2 => "ssl http2",
        };
        let app =
            app.map(|port| format!("location /app/ {{ proxy_pass http://127.0.0.1:{port}; }}"));
        Self::nginx_showing(&ca.identity(&[name]), flags, &app.unwrap_or_default())
    }

    /// The same with this key and certificate, these flags for `listen`, and further `directives`.
    pub fn nginx_showing(identity: &str, flags: &str, directives: &str) -> Self {
        let place = Place::new();
        fs::create_dir(place.dir.path().join("www")).unwrap();
        let (identity, port) = (place.write("identity.pem", identity), place.port);
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            r#"daemon off; master_process off; pid pid; error_log stderr;
            events {{ worker_connections 4096; }}
            http {{
                log_format json escape=json '{{"id":"$http_x_id","version":"$server_protocol",'
                    '"method":"$request_method","host":"$host","target":"$request_uri"}}';
                access_log arrived json; {temporary}
                server {{
                    listen 127.0.0.1:{port} {flags}; root www;
                    ssl_certificate {identity}; ssl_certificate_key {identity};
                    location /ok {{ return 200 "ok\n"; }}
                    {directives}
                }}
            }}"#
        );
        let config = place.write("nginx.conf", &config);
        let dir = place.dir.path().display().to_string();
        place.start(&["nginx", "-e", "stderr", "-p", &dir, "-c", &config], "")
    }

    /// Runs `program PORT OFFER IDENTITY` in its own folder, until it prints `ready`. IDENTITY is a
    /// file with a key and a certificate for `name`.
    pub fn web_program(ca: &TestCa, name: &str, offer: Offer, program: &Path) -> Self {
        let place = Place::new();
        let identity = place.write("identity.pem", &ca.identity(&[name]));
        let (port, offer) = (place.port.to_string(), format!("{offer:?}"));
        place.start(&[program.to_str().unwrap(), &port, &offer, &identity], "ready")
    }
}
