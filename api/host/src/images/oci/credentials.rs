//! Finds the login for a registry: in a secret, or for the operator, where Docker keeps it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::{Output, Stdio};
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use caisson_model::{Error, Result, text};
use http::HeaderValue;
use serde::Deserialize;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::order::Order;
use super::source::Reference;
use crate::resources::Resources;

/// A helper may have to ask a cloud for a token.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);
/// What a helper prints when it works, and has no login for the server.
const NO_LOGIN: &str = "credentials not found in native keychain";
/// How much of a failed helper's output is quoted.
const MAX_QUOTE: usize = 1024;

#[derive(Default)]
pub(super) struct Credentials {
    pub login: Option<Login>,
    /// A public image needs no login, so this is an error only once the registry wants one.
    pub helper_failure: Option<String>,
}

pub(super) struct Login {
    auth: Auth,
    /// Where it was found, for an error to name.
    pub origin: String,
}

/// A value for `Authorization`.
#[derive(Debug, PartialEq)]
pub(super) enum Auth {
    /// For the registry or for its token service, as its challenge says.
    Password(HeaderValue),
    /// For the registry.
    Token(HeaderValue),
}

impl Credentials {
    pub fn auth(&self) -> Option<&Auth> {
        self.login.as_ref().map(|login| &login.auth)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Stored>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

/// An entry of `auths`, or a helper's answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Stored {
    auth: String,
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
    registrytoken: String,
}

pub(super) async fn find(
    resources: &Resources,
    order: &Order,
    image: &Reference,
) -> Result<Credentials> {
    if let Some(name) = &order.secret {
        // This also keeps out the host's own secrets, whose names have a colon.
        caisson_model::check_name("a secret", name)?;
        let host = image.registry().split(':').next().unwrap_or_default();
        let host = host.parse().map_err(Error::invalid)?;
        let secret =
            resources.credentials.get(&order.owner, name, host).await.map_err(Error::invalid)?;
        let origin = format!("secret {name:?}");
        let auth = basic(secret.expose())
            .ok_or_else(|| Error::invalid(format!("{origin} must hold USER:PASSWORD")))?;
        return Ok(Credentials { login: Some(Login { auth, origin }), helper_failure: None });
    }
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let folder = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    let Some(folder) = folder.filter(|_| order.owner.scope().is_none()) else {
        return Ok(Credentials::default());
    };
    let path = folder.join("config.json");
    let origin = path.display().to_string();
    let found = match tokio::fs::read(&path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Credentials::default()),
        Err(error) => Err(Error::invalid(error)),
        Ok(bytes) => from_docker(&bytes, &origin, image).await,
    };
    found.map_err(|error| error.during(&origin))
}

async fn from_docker(file: &[u8], origin: &str, image: &Reference) -> Result<Credentials> {
    let source = text::decode(file)?;
    if source.trim().is_empty() {
        return Ok(Credentials::default());
    }
    // serde's own message could quote a password.
    let config = serde_json::from_str(&source)
        .map_err(|error| Error::invalid(format!("line {} is malformed", error.line())))?;
    let config: DockerConfig = serde_path_to_error::deserialize(without_nulls(config))
        .map_err(|error| Error::invalid(format!("`{}` is malformed", error.path())))?;
    let stored = config.auths.iter().find(|(server, _)| serves(server, image));
    let helper = config.cred_helpers.iter().find(|(server, _)| serves(server, image));
    let server = helper.map(|it| it.0).or(stored.map(|it| it.0));
    let helper = helper.map_or(&config.creds_store, |it| it.1);
    let login = |stored: &Stored, origin: &str| {
        stored.auth().map(|auth| auth.map(|auth| Login { auth, origin: origin.into() }))
    };
    let mut helper_failure = None;
    if !helper.is_empty() {
        let program = format!("docker-credential-{helper}");
        match ask(&program, server.map_or(image.registry(), String::as_str)).await {
            Ok(Some(answer)) => {
                return Ok(Credentials { login: login(&answer, &program)?, helper_failure });
            }
            Ok(None) => {}
            Err(why) => {
                let failure = format!("{program} failed: {why}");
                tracing::warn!("{failure}");
                helper_failure = Some(failure);
            }
        }
    }
    let login = stored.map_or(Ok(None), |(_, stored)| login(stored, origin))?;
    Ok(Credentials { login, helper_failure })
}

/// Docker reads a null as it does a missing field.
fn without_nulls(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let present = fields.into_iter().filter(|(_, value)| !value.is_null());
    Value::Object(present.map(|(name, value)| (name, without_nulls(value))).collect())
}

/// Docker names a server by its host, or by a URL.
fn serves(server: &str, image: &Reference) -> bool {
    let server = server.trim();
    let host = server.split_once("://").map_or(server, |it| it.1).split('/').next();
    let names = [image.registry(), image.resolve_registry()];
    host.is_some_and(|host| names.iter().any(|name| name.eq_ignore_ascii_case(host)))
}

/// The helper's login for `server`, or what it said of its failure.
async fn ask(program: &str, server: &str) -> Result<Option<Stored>, String> {
    let mut helper = Command::new(program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| format!("cannot run it from PATH: {error}"))?;
    if let Some(mut stdin) = helper.stdin.take() {
        // One that answers without reading has not failed.
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = tokio::time::timeout(HELPER_TIMEOUT, helper.wait_with_output()).await;
    let output = output.map_err(|_| format!("no answer in {} s", HELPER_TIMEOUT.as_secs()))?;
    let Output { status, stdout, stderr } = output.map_err(|error| error.to_string())?;
    if status.success() {
        let answer = serde_json::from_slice(&stdout).map(without_nulls);
        let answer = answer.and_then(serde_json::from_value).map(Some);
        return answer.map_err(|_| "its answer is malformed".into());
    }
    let [stdout, stderr] = [&stdout, &stderr].map(|bytes| String::from_utf8_lossy(bytes));
    if stdout.trim() == NO_LOGIN {
        return Ok(None);
    }
    // The protocol puts an error on stdout, but JSON there may be a login.
    let stdout = if stdout.contains('{') { "" } else { &*stdout };
    let words: Vec<_> = stdout.split_whitespace().chain(stderr.split_whitespace()).collect();
    Err(if words.is_empty() { status.to_string() } else { text::clip(words.join(" "), MAX_QUOTE) })
}

impl Stored {
    fn auth(&self) -> Result<Option<Auth>> {
        let Self { auth, username, password, registrytoken } = self;
        Ok(if !registrytoken.is_empty() {
            let token = bearer(registrytoken.trim()).map(Auth::Token);
            Some(token.ok_or_else(|| Error::invalid("`registrytoken` is not printable text"))?)
        } else if !auth.is_empty() {
            let pair = STANDARD.decode(auth.trim()).ok().and_then(|it| String::from_utf8(it).ok());
            let login = pair.and_then(|pair| basic(pair.trim_end_matches(['\r', '\n'])));
            Some(login.ok_or_else(|| Error::invalid("`auth` must be USER:PASSWORD in base64"))?)
        } else {
            basic(&format!("{username}:{password}")).filter(|_| !password.is_empty())
        })
    }
}

fn basic(pair: &str) -> Option<Auth> {
    let value = sensitive(format!("Basic {}", STANDARD.encode(pair)));
    value.filter(|_| pair.contains(':')).map(Auth::Password)
}

pub(super) fn bearer(token: &str) -> Option<HeaderValue> {
    sensitive(format!("Bearer {token}"))
}

fn sensitive(text: String) -> Option<HeaderValue> {
    let mut value = HeaderValue::try_from(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_login_of_dockers_goes_only_to_its_own_host_and_port() {
        let file =
            "\u{feff}{\"auths\": {\"https://Images.test:5000/v1/\": {\"auth\": \"YTpiOmM=\"}}}\r\n";
        let login = async |host: &str| {
            let image = Reference::with_tag(host.into(), "app".into(), "1".into());
            from_docker(file.as_bytes(), "", &image).await.unwrap().login.map(|login| login.auth)
        };
        let expected = Auth::Password(HeaderValue::from_static("Basic YTpiOmM="));
        assert_eq!(login("images.test:5000").await, Some(expected));
        assert_eq!(login("images.test").await, None);
        assert_eq!(login("other.images.test:5000").await, None);
    }
}
