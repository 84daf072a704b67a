//! Finds the login for a registry: in a secret, or for the operator, where Docker keeps it.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use oci_client::Reference;
use oci_client::secrets::RegistryAuth;
use serde::Deserialize;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use super::Order;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::{id, text};

/// A helper may have to ask a cloud for a token.
const HELPER_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) struct Login {
    pub auth: RegistryAuth,
    /// Where it was found, for an error to name.
    pub origin: String,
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
    engine: &Engine,
    order: &Order,
    image: &Reference,
) -> Result<Option<Login>> {
    if let Some(name) = &order.secret {
        // This also keeps out the host's own secrets, whose names have a colon.
        id::check_name("a secret", name)?;
        let host = image.registry().split(':').next().unwrap_or_default();
        let host = host.parse().map_err(Error::invalid)?;
        let secret =
            engine.secrets.get(order.caller.owner(), name, &host).map_err(Error::invalid)?;
        let origin = format!("secret {name:?}");
        let auth = basic(secret.expose())
            .ok_or_else(|| Error::invalid(format!("{origin} must hold USER:PASSWORD")))?;
        return Ok(Some(Login { auth, origin }));
    }
    let variable = |name| std::env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
    let folder = variable("DOCKER_CONFIG").or_else(|| Some(variable("HOME")?.join(".docker")));
    let Some(folder) = folder.filter(|_| order.caller.scope().is_none()) else { return Ok(None) };
    let path = folder.join("config.json");
    let origin = path.display().to_string();
    let auth = match tokio::fs::read(&path).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(Error::invalid(error)),
        Ok(bytes) => from_docker(&bytes, image).await,
    };
    Ok(auth.map_err(|error| error.during(&origin))?.map(|auth| Login { auth, origin }))
}

async fn from_docker(file: &[u8], image: &Reference) -> Result<Option<RegistryAuth>> {
    let source = text::decode(file)?;
    if source.trim().is_empty() {
        return Ok(None);
    }
    // serde's own message could quote a password.
    let config: DockerConfig = serde_json::from_str(&source)
        .map_err(|error| Error::invalid(format!("line {} is malformed", error.line())))?;
    let stored = config.auths.iter().find(|(server, _)| serves(server, image));
    let helper = config.cred_helpers.iter().find(|(server, _)| serves(server, image));
    let server = helper.map(|it| it.0).or(stored.map(|it| it.0));
    let helper = helper.map_or(&config.creds_store, |it| it.1);
    if !helper.is_empty() {
        let program = format!("docker-credential-{helper}");
        match ask(&program, server.map_or(image.registry(), String::as_str)).await {
            Ok(Some(answer)) => return answer.login(),
            Ok(None) => {}
            // A public image needs no login.
            Err(error) => tracing::warn!(%error, "cannot ask {program}"),
        }
    }
    stored.map_or(Ok(None), |(_, stored)| stored.login())
}

/// Docker names a server by its host, or by a URL.
fn serves(server: &str, image: &Reference) -> bool {
    let server = server.trim();
    let host = server.split_once("://").map_or(server, |it| it.1).split('/').next();
    let names = [image.registry(), image.resolve_registry()];
    host.is_some_and(|host| names.iter().any(|name| name.eq_ignore_ascii_case(host)))
}

/// A helper fails if it has no login for `server`.
async fn ask(program: &str, server: &str) -> Result<Option<Stored>> {
    let mut helper = Command::new(program)
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()?;
    if let Some(mut stdin) = helper.stdin.take() {
        // One that answers without reading has not failed.
        let _ = stdin.write_all(server.as_bytes()).await;
    }
    let output = tokio::time::timeout(HELPER_TIMEOUT, helper.wait_with_output()).await;
    let output = output.map_err(Error::internal)??;
    Ok(serde_json::from_slice(&output.stdout).ok().filter(|_| output.status.success()))
}

impl Stored {
    fn login(&self) -> Result<Option<RegistryAuth>> {
        let Self { auth, username, password, registrytoken } = self;
        Ok(if !registrytoken.is_empty() {
            Some(RegistryAuth::Bearer(registrytoken.trim().into()))
        } else if !auth.is_empty() {
            let pair = STANDARD.decode(auth.trim()).ok().and_then(|it| String::from_utf8(it).ok());
            let login = pair.and_then(|pair| basic(pair.trim_end_matches(['\r', '\n'])));
            Some(login.ok_or_else(|| Error::invalid("`auth` must be USER:PASSWORD in base64"))?)
        } else {
            (!password.is_empty()).then(|| RegistryAuth::Basic(username.clone(), password.clone()))
        })
    }
}

fn basic(pair: &str) -> Option<RegistryAuth> {
    pair.split_once(':').map(|(user, password)| RegistryAuth::Basic(user.into(), password.into()))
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
            from_docker(file.as_bytes(), &image).await.unwrap()
        };
        let expected = RegistryAuth::Basic("a".into(), "b:c".into());
        assert_eq!(login("images.test:5000").await, Some(expected));
        assert_eq!(login("images.test").await, None);
        assert_eq!(login("other.images.test:5000").await, None);
    }
}
