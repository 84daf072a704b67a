//! The sandbox that a call has been let into.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::header::AUTHORIZATION;
use axum::http::request::Parts;
use base64::prelude::{BASE64_STANDARD, Engine};
use caisson_http::problem::{Answer, Failure};
use caisson_model::{Error, Result};
use caisson_service::{Files, Sandbox};

use crate::accounts::Accounts;
use crate::connect::Fault;
use crate::errors::ended;
use crate::memo::Memo;

/// Whom E2B's own templates run commands as.
const USUAL_USER: &str = "user";

#[derive(Clone)]
pub(crate) struct Guest {
    pub sandbox: Sandbox,
    pub memo: Arc<Memo>,
}

impl Guest {
    /// Acts as the user of this name; or else as the image's, as `user`, or as root.
    pub async fn visit(self, name: Option<String>) -> Result<Visit> {
        let name = name.filter(|name| !name.is_empty());
        let files = self.sandbox.files(name.as_deref());
        let known = name.or(self.sandbox.image_user()?);
        let user = match known.or_else(|| self.memo.default_user.get().cloned()) {
            Some(user) => user,
            None => {
                let exists = Accounts::users(&self.sandbox).await?.home(USUAL_USER).is_some();
                let user = if exists { USUAL_USER } else { "root" };
                self.memo.default_user.get_or_init(|| user.into()).clone()
            }
        };
        Ok(Visit { files: files.owned_by(&user), guest: self, user })
    }

    /// Why a stream broke off.
    pub fn fault(&self, error: Error) -> Fault {
        self.sandbox.state().map_or_else(|_| ended(self.sandbox.id()), |_| error).into()
    }
}

impl<S: Sync> FromRequestParts<S> for Guest {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Answer<Self> {
        Ok(parts.extensions.get().cloned().ok_or_else(|| Error::internal("no sandbox is known"))?)
    }
}

/// A call that acts as one of the guest's users, which chooses owners and the home folder.
pub(crate) struct Visit {
    pub guest: Guest,
    pub user: String,
    /// With the rights of the user that the call names. If it names none they are root's, as in E2B.
    pub files: Files,
}

impl Visit {
    /// The absolute path that `path` means, where it may start at `~` or be relative to that.
    pub async fn resolve(&self, path: &str) -> Result<String> {
        if path.starts_with('/') {
            return Ok(join("/", path));
        }
        let users = Accounts::users(&self.guest.sandbox).await?;
        let name = self.user.split(':').next().unwrap_or_default();
        let home = users.home(name).or((name == "root").then_some("/")).ok_or_else(|| {
            Error::invalid(format!("user {name:.64?} has no home; give an absolute path"))
        })?;
        Ok(join(home, if path == "~" { "" } else { path.strip_prefix("~/").unwrap_or(path) }))
    }
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Failure;

    /// An RPC names its user as Basic credentials with no password.
    async fn from_request_parts(parts: &mut Parts, state: &S) -> Answer<Self> {
        let basic = parts.headers.get(AUTHORIZATION);
        let basic = basic.and_then(|value| value.as_bytes().strip_prefix(b"Basic "));
        let decode = |encoded| {
            let text =
                BASE64_STANDARD.decode(encoded).ok().and_then(|it| String::from_utf8(it).ok());
            let text = text.ok_or_else(|| Error::invalid("Authorization does not name a user"))?;
            Ok::<_, Error>(text.strip_suffix(':').unwrap_or(&text).to_owned())
        };
        let name = basic.map(decode).transpose()?;
        Ok(Guest::from_request_parts(parts, state).await?.visit(name).await?)
    }
}

/// `path` from `folder`, with no `.`, `..` or empty part.
pub(crate) fn join(folder: &str, path: &str) -> String {
    let mut parts = Vec::new();
    let folder = if path.starts_with('/') { "" } else { folder };
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()),
            _ => parts.push(part),
        }
    }
    format!("/{}", parts.join("/"))
}
