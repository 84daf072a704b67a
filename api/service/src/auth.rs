//! Turns a token into a caller.

use std::fmt::Display;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use caisson_model::{Error, Result, Session, SignInCode, digest, random_hex, text};

use crate::caisson::Caisson;
use crate::sessions::{Sessions, is_session_token};

/// The shortest operator's token. Nothing limits the rate of guesses.
const MIN_TOKEN: usize = 16;

#[derive(Debug, Clone)]
pub struct Authenticator {
    caisson: Caisson,
    /// Comparing digests tells an observer of the time taken nothing about the token.
    operator_digest: String,
}

impl Authenticator {
    /// The operator's token is `token`, or else the data folder's.
    pub fn new(caisson: Caisson, token: Option<String>) -> Result<Self> {
        let token =
            token.map_or_else(|| stored_token(caisson.host().resources.folder.root()), Ok)?;
        Ok(Self { caisson, operator_digest: digest(token.as_bytes()) })
    }

    pub fn operator(&self) -> &Caisson {
        &self.caisson
    }

    /// The handle of whoever holds `token`, which may be that of a session of the console.
    pub async fn open(&self, token: &str) -> Result<Caisson> {
        let digest = digest(token.as_bytes());
        if is_session_token(token) && digest != self.operator_digest {
            return self.sessions().holder(token).await;
        }
        self.open_digest(&digest).await
    }

    /// A code that signs in to the console once. A session's token gets none, so it cannot renew itself.
    pub async fn issue_code(&self, token: &str) -> Result<SignInCode> {
        let holder = self.open_digest(&digest(token.as_bytes())).await?;
        self.sessions().issue_code(holder.owner()).await
    }

    pub async fn sign_in(&self, code: &str) -> Result<Session> {
        self.sessions().sign_in(code).await
    }

    pub async fn sign_out(&self, session_token: &str) -> Result<()> {
        self.sessions().sign_out(session_token).await
    }

    fn sessions(&self) -> Sessions<'_> {
        Sessions { operator: &self.caisson, operator_digest: &self.operator_digest }
    }

    /// The handle of whoever holds the token with this digest.
    pub async fn open_digest(&self, digest: &str) -> Result<Caisson> {
        if digest == self.operator_digest {
            return Ok(self.caisson.clone());
        }
        self.caisson.key_holder(digest).await
    }
}

pub fn token_from_environment() -> Result<Option<String>> {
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
            return checked(text::decode(&bytes)?.trim(), path.display());
        }
        Err(error) if error.kind() != io::ErrorKind::NotFound => {
            return Err(Error::from(error).during(path.display()));
        }
        _ => {}
    }
    let token = random_hex::<32>()?;
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
    file.write_all(token.as_bytes())?;
    // Clients keep the token, so a loss of power must not make another.
    file.sync_all()?;
    File::open(folder)?.sync_all()?;
    Ok(token)
}
