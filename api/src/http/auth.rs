//! Turns a bearer token into a caller.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use axum::extract::{Request, State};
use axum::http::header::AUTHORIZATION;
use axum::middleware::Next;
use axum::response::Response;

use crate::error::{Code, Error, Result};
use crate::{Caisson, id};

/// The shortest operator's token. Nothing limits the rate of guesses.
const MIN_TOKEN: usize = 16;

#[derive(Debug, Clone)]
pub(crate) struct Gate {
    caisson: Caisson,
    /// Comparing digests tells an observer of the time taken nothing about the token.
    operator_digest: String,
}

impl Gate {
    /// The operator's token is `token`, or else the data folder's.
    pub fn new(caisson: Caisson, token: Option<String>) -> Result<Self> {
        let token = token.map_or_else(|| stored_token(caisson.engine.folder.root()), Ok)?;
        Ok(Self { caisson, operator_digest: id::digest(token.as_bytes()) })
    }

    /// The handle of whoever holds `token`.
    pub fn open(&self, token: &str) -> Result<Caisson> {
        self.open_digest(&id::digest(token.as_bytes()))
    }

    /// The handle of whoever holds the token with this digest.
    pub fn open_digest(&self, digest: &str) -> Result<Caisson> {
        if digest == self.operator_digest {
            return Ok(self.caisson.clone());
        }
        Ok(self.caisson.acting_as(self.caisson.engine.key_holder(digest)?))
    }
}

pub(super) async fn admit(
    State(gate): State<Gate>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let header = request.headers().get(AUTHORIZATION).and_then(|value| value.to_str().ok());
    let token = header.and_then(|header| header.split_once(' '));
    let Some((_, token)) = token.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        let message =
            "send `Authorization: Bearer TOKEN`; the token is in the data folder's `token`";
        return Err(Error::new(Code::Unauthorized, message));
    };
    let caisson = gate.open(token.trim())?;
    request.extensions_mut().insert(caisson.clone());
    super::revocable::serve(&caisson.caller, request, next).await
}

pub(super) fn token_from_environment() -> Result<Option<String>> {
    let Some(token) = std::env::var_os("CAISSON_TOKEN") else { return Ok(None) };
    match token.to_string_lossy().trim() {
        "" => Ok(None),
        token => checked(token, "CAISSON_TOKEN").map(Some),
    }
}

fn checked(token: &str, source: impl Display) -> Result<String> {
    if token.len() >= MIN_TOKEN && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(token.into());
    }
    Err(Error::invalid(format!(
        "{source} must hold at least {MIN_TOKEN} characters of printable ASCII, with no spaces; \
         make a token with `openssl rand -hex 32`, or remove this one to have one generated"
    )))
}

fn stored_token(folder: &Path) -> Result<String> {
    let path = folder.join("token");
    match fs::read(&path) {
        Ok(bytes) if !bytes.trim_ascii().is_empty() => {
            return checked(crate::text::decode(&bytes)?.trim(), path.display());
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(Error::from(error).during(path.display()));
        }
        _ => {}
    }
    let token = id::hex(&id::random::<32>()?);
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
    file.write_all(token.as_bytes())?;
    // Clients keep the token, so a loss of power must not make another.
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(token)
}
