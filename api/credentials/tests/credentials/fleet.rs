//! A database, the hosts that share it, and a token service that a test scripts.

use std::io::{Read, Write};
use std::net::Ipv4Addr;
use std::sync::Arc;

use caisson_catalog::Catalog;
use caisson_credentials::{Credentials, Settings};
use caisson_egress::{Dialer, UpstreamConfig};
use caisson_keyring::Keyring;
use caisson_model::{Owner, Result};
use caisson_policy::{Credential, CredentialRequest, Policy, Target, Unsigned};
use caisson_rig::{Scripted, TestCa, read_head};
use caisson_test_servers::Postgres;
use parking_lot::Mutex;
use serde_json::{Value, from_value, json};

pub struct Fleet {
    pub postgres: Postgres,
    ca: TestCa,
}

pub struct Service {
    server: Scripted,
    /// The head and the body of each request.
    pub requests: Arc<Mutex<Vec<(String, String)>>>,
}

impl Fleet {
    pub fn start() -> Self {
        Self { postgres: Postgres::start(), ca: TestCa::new() }
    }

    pub fn catalog(&self) -> Catalog {
        let key_file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&key_file, "ab".repeat(32)).unwrap();
        Catalog::connect(&self.postgres.url(), Keyring::load(key_file.path()).unwrap()).unwrap()
    }

    pub async fn host(&self) -> Credentials {
        self.host_on(&self.catalog(), json!({})).await.unwrap()
    }

    pub async fn host_on(&self, catalog: &Catalog, configured: Value) -> Result<Credentials> {
        let mut config = UpstreamConfig::default();
        config.hosts.insert("tokens.test".parse().unwrap(), Ipv4Addr::LOCALHOST.into());
        config.ca_files.push(self.ca.file());
        let dialer = Dialer::with_environment(&config, |_| None).unwrap().into();
        let configured = from_value(configured).unwrap();
        let settings = Settings { is_daemon: true, is_fleets: true, dialer, configured };
        Credentials::open(catalog, settings).await
    }

    /// `answer` is given the request's number, from 1.
    pub fn service(
        &self,
        answer: impl Fn(usize) -> (u16, String) + Send + Sync + 'static,
    ) -> Service {
        let requests = Arc::<Mutex<Vec<_>>>::default();
        let seen = requests.clone();
        let server = Scripted::tls(&self.ca, move |stream| {
            let head = read_head(stream)?;
            let mut body = vec![0; header(&head, "content-length").parse().unwrap()];
            stream.read_exact(&mut body)?;
            let mut seen = seen.lock();
            seen.push((head, String::from_utf8(body).unwrap()));
            let number = seen.len();
            drop(seen);
            let (status, body) = answer(number);
            write!(stream, "HTTP/1.1 {status} X\r\nContent-Length: {}\r\n\r\n{body}", body.len())
        });
        Service { server, requests }
    }
}

impl Service {
    pub fn url(&self) -> String {
        format!("https://tokens.test:{}", self.server.port())
    }

    /// A parameter of each request's form.
    pub fn sent(&self, name: &str) -> Vec<String> {
        let find = |(_, body): &(String, String)| {
            let mut pairs = form_urlencoded::parse(body.as_bytes());
            pairs.find(|pair| pair.0 == name).map(|pair| pair.1.into()).unwrap_or_default()
        };
        self.requests.lock().iter().map(find).collect()
    }

    pub fn client(&self) -> Value {
        let url = self.url() + "/token";
        json!({ "token_url": url, "client_id": "a:b", "client_secret": "s3cret", "refresh_token": "rt-0" })
    }
}

pub fn header<'a>(head: &'a str, name: &str) -> &'a str {
    head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap_or_default()
}

/// Stores the operator's secret `s`, for `api.test`.
pub async fn put(host: &Credentials, mut secret: Value) -> Result<()> {
    secret["hosts"] = json!(["api.test"]);
    host.put(&Owner::operator(), "s", from_value(secret).unwrap()).await
}

/// Asks for `s` as a gateway does, whose policy has this `inject` for `api.test` and `other.test`.
pub async fn ask(
    host: &Credentials,
    (owner, to): (&Owner, &str),
    inject: Value,
    unsigned: Option<Unsigned>,
) -> Result<Credential, String> {
    let rules = ["api.test", "other.test"].map(|host| json!({ "host": host, "inject": [inject] }));
    let policy = Policy::compile(&from_value(json!({ "allow": rules })).unwrap()).unwrap();
    let target = Target { host: to.parse().unwrap(), port: 443 };
    let asked = CredentialRequest { secret: "s".into(), target, unsigned };
    host.supply(owner, (&policy, false), &asked).await.map_err(|error| error.message)
}

pub async fn token(host: &Credentials) -> Result<String, String> {
    let given = ask(host, (&Owner::operator(), "api.test"), json!({ "secret": "s" }), None).await?;
    Ok(given.secrets[0].0.expose().into())
}
