//! A server whose TLS is unusual works, or else the gateway's advice does.

use std::process::Command;

use caisson_egress::{Dialer, UpstreamConfig};
use caisson_rig::{Outcome, Rig, Server};
use tempfile::TempDir;

use crate::world::assert_holds;

const P256: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256";
const P521: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-521";
const NAMED: &str = "-subj /CN=site.test -addext subjectAltName=DNS:site.test";
const LEAF: &str = "-addext basicConstraints=CA:FALSE";

/// Certificates as an operator makes them.
struct Files(TempDir);

impl Files {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn openssl(&self, arguments: &str) {
        let mut openssl = Command::new("openssl");
        Outcome::of(openssl.args(arguments.split(' ')).current_dir(&self.0)).ok();
    }

    /// Makes `NAME.pem` and `NAME.key`.
    fn make(&self, name: &str, options: &str) {
        self.openssl(&format!("req -x509 -nodes -out {name}.pem -keyout {name}.key {options}"));
    }

    fn path(&self, file: &str) -> std::path::PathBuf {
        self.0.path().join(file)
    }

    fn trusting(&self, trusted: &str) -> UpstreamConfig {
        let mut config = UpstreamConfig::default();
        config.ca_files.push(self.path(&format!("{trusted}.pem")));
        config
    }

    /// nginx showing `shown`, behind a gateway whose `ca_files` has `trusted`.
    fn serve(&self, shown: &str, trusted: &str, directives: &str) -> (Rig, Server) {
        let read = |kind| std::fs::read_to_string(self.path(&format!("{shown}.{kind}"))).unwrap();
        let nginx = Server::nginx_showing(&(read("key") + &read("pem")), "ssl", directives);
        let rig = Rig::with_host(self.trusting(trusted), &[]);
        rig.serve("*", 443, nginx.port());
        rig.policy("allow = ['*.test']");
        (rig, nginx)
    }
}

fn fetch(rig: &Rig, host: &str) -> String {
    rig.sh(&format!("curl -sS https://{host}/ok")).ok()
}

#[test]
fn a_servers_own_certificate_is_trusted_once_it_is_in_ca_files_and_only_for_its_name() {
    let files = Files::new();
    files.make("ca", &format!("{P256} -subj /CN=CA"));
    files.make("self-signed", &format!("{P256} {NAMED}"));
    files.make("look-alike", &format!("{P256} {NAMED}"));
    files.make("issued", &format!("{P256} {NAMED} {LEAF} -CA ca.pem -CAkey ca.key"));
    for own in ["self-signed", "issued"] {
        let (rig, _nginx) = files.serve(own, "look-alike", "");
        assert_holds(&fetch(&rig, "site.test"), "`ca_files`");
        let (rig, _nginx) = files.serve(own, own, "");
        assert_eq!(fetch(&rig, "site.test"), "ok\n");
        assert_holds(&fetch(&rig, "other.test"), "upstream_certificate");
    }
}

#[test]
fn a_servers_own_certificate_is_not_trusted_past_its_date() {
    let files = Files::new();
    let mut params = rcgen::CertificateParams::new(["site.test".to_owned()]).unwrap();
    params.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
    let key = rcgen::KeyPair::generate().unwrap();
    std::fs::write(files.path("old.pem"), params.self_signed(&key).unwrap().pem()).unwrap();
    std::fs::write(files.path("old.key"), key.serialize_pem()).unwrap();
    let (rig, _nginx) = files.serve("old", "old", "");
    assert_holds(&fetch(&rig, "site.test"), "expired");
}

#[test]
fn the_daemons_own_requests_trust_a_servers_own_certificate_too() {
    let files = Files::new();
    files.make("own", &format!("{P256} {NAMED}"));
    files.make("look-alike", &format!("{P256} {NAMED}"));
    let (_rig, nginx) = files.serve("own", "own", "");
    for trusted in ["own", "look-alike"] {
        let dialer = Dialer::with_environment(&files.trusting(trusted), |_| None).unwrap();
        let name = "site.test".try_into().unwrap();
        let mut tls = rustls::ClientConnection::new(dialer.tls_config(), name).unwrap();
        let mut socket = std::net::TcpStream::connect(("127.0.0.1", nginx.port())).unwrap();
        assert_eq!(tls.complete_io(&mut socket).is_ok(), trusted == "own");
    }
}

#[test]
fn what_the_gateway_cannot_speak_or_check_works_in_the_mode_that_it_advises() {
    let files = Files::new();
    files.make("p521", &format!("{P521} {NAMED}"));
    files.make("ca", &format!("{P521} -subj /CN=CA"));
    files.make("issued", &format!("{P256} {NAMED} {LEAF} -CA ca.pem -CAkey ca.key"));
    files.make("own", &format!("{P256} {NAMED}"));
    files.make("common-name", &format!("{P256} -subj /CN=site.test"));
    let only_cbc = "ssl_protocols TLSv1.2; ssl_ciphers ECDHE-ECDSA-AES128-SHA256;";
    for (shown, trusted, directives) in [
        ("issued", "ca", ""),
        ("p521", "p521", ""),
        ("own", "own", only_cbc),
        ("common-name", "common-name", ""),
    ] {
        let (rig, _nginx) = files.serve(shown, trusted, directives);
        let advice = fetch(&rig, "site.test");
        assert!(advice.contains("mode = \"tls\"") && !advice.contains("ca_files"), "{advice}");
        rig.policy("allow = [{ host = 'site.test', mode = 'tls' }]");
        let root = files.path(&format!("{trusted}.pem"));
        let script = format!("curl -sS --cacert {} https://site.test/ok", root.display());
        assert_eq!(rig.sh(&script).ok(), "ok\n");
    }
}
