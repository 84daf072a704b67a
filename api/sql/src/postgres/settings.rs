//! Where the database is, and how to log in.

use std::fmt;

use caisson_model::{Error, Result};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::tls;
use super::url::{self, Parameters};

const DEFAULT_PORT: u16 = 5432;
/// Each parameter, and the variable that gives it if the URL does not.
const PARAMETERS: [(&str, &str); 12] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
/// Accepted, so that a provider's URL works. The time-outs are fixed, and a standby is never used.
const IGNORED: [&str; 3] = ["connect_timeout", "target_session_attrs", "tcp_user_timeout"];

pub struct Settings {
    /// Tried in this order.
    pub servers: Vec<Server>,
    pub config: Config,
    pub tls: MakeRustlsConnect,
}

pub struct Server {
    /// A name, an IP address, or the folder of a Unix socket.
    pub host: String,
    pub port: u16,
}

impl Settings {
    /// Reads `url`, and takes what it leaves out from libpq's variables.
    pub fn new(url: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        let mut parameters = url::parse(url)?;
        let known = PARAMETERS.map(|(key, _)| key);
        let is_ignored = |key: &str| IGNORED.contains(&key) || key.starts_with("keepalives");
        if parameters.keys().any(|key| !known.contains(&&**key) && !is_ignored(key)) {
            return Err(invalid(format!("a parameter is none of {}", known.join(", "))));
        }
        for (key, name) in PARAMETERS {
            if let Some(value) = variable(name).filter(|value| !value.is_empty()) {
                parameters.entry(key.into()).or_insert(value);
            }
        }
        let (servers, (mode, tls)) = (servers(&parameters)?, tls::configure(&parameters)?);
        let mut config = config(&parameters)?;
        config.ssl_mode(if servers.iter().all(Server::is_local) { SslMode::Disable } else { mode });
        Ok(Self { servers, config, tls: MakeRustlsConnect::new(tls) })
    }

    pub fn addresses(&self) -> Vec<(String, u16)> {
        let remote = self.servers.iter().filter(|server| !server.is_local());
        remote.map(|server| (server.host.clone(), server.port)).collect()
    }
}

impl Server {
    pub fn is_local(&self) -> bool {
        self.host.starts_with('/')
    }
}

/// Names the database and its servers, and never the password.
impl fmt::Display for Settings {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let show = |Server { host, port }: &Server| match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        let servers: Vec<_> = self.servers.iter().map(show).collect();
        write!(out, "{:?} at {}", self.config.get_dbname().unwrap_or_default(), servers.join(", "))
    }
}

fn servers(parameters: &Parameters) -> Result<Vec<Server>> {
    let hosts =
        parameters.get("host").ok_or_else(|| invalid("it names no host, nor does PGHOST"))?;
    let port = |port: &str| if port.is_empty() { Ok(DEFAULT_PORT) } else { port.parse() };
    let ports = parameters.get("port").map_or("", String::as_str).split(',').map(port);
    let ports: Vec<u16> =
        ports.collect::<Result<_, _>>().map_err(|_| invalid("a port is wrong"))?;
    if ports.len() != 1 && ports.len() != hosts.split(',').count() {
        return Err(invalid("give one port, or one for each host"));
    }
    let servers = hosts.split(',').zip(ports.into_iter().cycle());
    Ok(servers.map(|(host, port)| Server { host: host.into(), port }).collect())
}

fn config(parameters: &Parameters) -> Result<Config> {
    let get = |key| parameters.get(key).map(String::as_str);
    let user = get("user").ok_or_else(|| invalid("it names no user, nor does PGUSER"))?;
    let mut config = Config::new();
    config.user(user).dbname(get("dbname").unwrap_or(user));
    config.application_name(get("application_name").unwrap_or("caisson"));
    if let Some(password) = get("password") {
        config.password(password);
    }
    if let Some(options) = get("options") {
        config.options(options);
    }
    config.channel_binding(match get("channel_binding") {
        Some("disable") => ChannelBinding::Disable,
        Some("prefer") | None => ChannelBinding::Prefer,
        Some("require") => ChannelBinding::Require,
        Some(_) => return Err(invalid("channel_binding is disable, prefer or require")),
    });
    Ok(config)
}

fn invalid(problem: impl fmt::Display) -> Error {
    Error::invalid(format!("the database's URL: {problem}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(url: &str, variables: &[(&str, &str)]) -> Result<Settings> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name);
        Settings::new(url, |name| variable(name).map(|pair| pair.1.into()))
    }

    #[test]
    fn both_forms_and_the_variables_say_the_same() {
        let variables = [
            ("PGHOST", "a,::1"),
            ("PGPORT", "1,"),
            ("PGUSER", "me"),
            ("PGPASSWORD", "p@ s'/"),
            ("PGDATABASE", "db"),
            ("PGSSLMODE", "require"),
        ];
        for (url, variables) in [
            ("postgres://me:p%40%20s'%2F@a:1,[::1]/db?sslmode=require", &[("PGUSER", "other")][..]),
            (r"host=a,::1 port = 1, user=me password='p@ s\'/' dbname=db sslmode=require", &[]),
            ("postgresql://", &variables),
        ] {
            let settings = read(url, variables).unwrap();
            assert_eq!(settings.to_string(), r#""db" at a:1, [::1]:5432"#);
            assert_eq!(settings.config.get_user(), Some("me"));
            assert_eq!(settings.config.get_password(), Some(&b"p@ s'/"[..]));
            assert_eq!(settings.config.get_ssl_mode(), SslMode::Require);
        }
    }

    #[test]
    fn a_malformed_url_is_refused_without_showing_the_password() {
        for url in [
            "postgres://me:hunter2?x@db/name",
            "postgres://me:1?hunter2=x@db/name",
            "postgres://me:hunter2/name",
            "mysql://me:hunter2@db/name?a=b",
            "host=db user=me password=a hunter2=b",
            "host=db user=me password='hunter2",
        ] {
            let error = read(url, &[]).map(drop).unwrap_err().to_string();
            assert!(error.contains("URL") && !error.contains("hunter2"), "{error}");
        }
    }
}
