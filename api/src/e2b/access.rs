//! Who may call: API keys, sandboxes' access tokens, and URLs signed with those.
//!
//! An access token stands for one key in one sandbox. Each use opens that key again, so the token
//! has the key's rights and ends when the key is revoked.

use axum::extract::{FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD_NO_PAD, Engine};
use ring::{digest, hmac};

use super::errors::{ended, unsupported};
use super::guest::Guest;
use super::transfer::FileQuery;
use super::{Front, lifetime};
use crate::error::{Code, Error, Result};
use crate::http::extract::Params;
use crate::http::revocable;
use crate::model::Time;
use crate::{Sandbox, id};

pub(super) const API_KEY: &str = "x-api-key";
pub(super) const SANDBOX_ID: &str = "e2b-sandbox-id";
const ENVD_PORT: &str = "49983";

/// The digest of the API key with which a request came.
#[derive(Clone)]
pub(super) struct Key(String);

impl Key {
    /// This key's access token for `sandbox`, which is the same each time.
    pub fn token_for(&self, sandbox: &Sandbox) -> Result<String> {
        Ok(token(&sandbox.token_seed(&self.0)?, sandbox))
    }
}

fn token(seed: &str, sandbox: &Sandbox) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, seed.as_bytes());
    id::hex(hmac::sign(&key, sandbox.id().as_bytes()).as_ref())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(super) async fn admit_key(
    State(front): State<Front>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let key = header(request.headers(), API_KEY).unwrap_or_default().trim();
    let digest = id::digest(key.strip_prefix("e2b_").unwrap_or(key).as_bytes());
    let caisson = front.gate.open_digest(&digest).map_err(|error| {
        Error::new(error.code(), format!("{error}; E2B_API_KEY is `e2b_` and a caisson token"))
    })?;
    request.extensions_mut().insert(caisson.clone());
    request.extensions_mut().insert(Key(digest));
    revocable::serve(&caisson.caller, request, next).await
}

pub(super) async fn admit_token(
    State(front): State<Front>,
    request: Request,
    next: Next,
) -> Result<Response> {
    let (mut parts, body) = request.into_parts();
    let (key, id) = match header(&parts.headers, SANDBOX_ID) {
        Some(id) => by_token(&front, id, &parts.headers)?,
        None => by_signature(&front, &mut parts).await?,
    };
    let caisson = front.gate.open_digest(&key)?;
    let sandbox = caisson.sandbox(&id)?;
    if let Some(port) = header(&parts.headers, "e2b-sandbox-port").filter(|it| *it != ENVD_PORT) {
        return Err(unsupported(format_args!("sandbox URLs, such as this one to port {port:.8}")));
    }
    // Otherwise a sandbox that ends during a call would read as a missing file or process.
    let unless_ended = |response: Response| {
        let failed = response.extensions().get::<Error>().is_some();
        if failed && sandbox.info().is_err() { ended(&id).into_response() } else { response }
    };
    if let Err(error) = lifetime::admit_traffic(&sandbox).await {
        return Ok(unless_ended(error.into_response()));
    }
    parts.extensions.insert(Guest { memo: front.memos.of(&sandbox), sandbox: sandbox.clone() });
    revocable::serve(&caisson.caller, Request::from_parts(parts, body), next)
        .await
        .map(unless_ended)
}

/// The digest of the key whose token for `sandbox` gives `proof`, and the sandbox's id.
fn prove(
    sandbox: &Sandbox,
    proof: &str,
    derive: impl Fn(String) -> String,
) -> Result<Option<(String, String)>> {
    // Comparing digests tells an observer of the time taken nothing about the token.
    let proof = id::digest(proof.as_bytes());
    let mut seeds = sandbox.token_seeds()?.into_iter();
    let found =
        seeds.find(|(_, seed)| id::digest(derive(token(seed, sandbox)).as_bytes()) == proof);
    Ok(found.map(|(key, _)| (key, sandbox.id().into())))
}

fn by_token(front: &Front, id: &str, headers: &HeaderMap) -> Result<(String, String)> {
    let given = header(headers, "x-access-token").unwrap_or_default();
    // Ids cannot be guessed. Names can, and whether one is in use is not for strangers to learn.
    let sandbox = front.host.sandbox(id).ok().filter(|sandbox| sandbox.id() == id);
    let proven = sandbox.and_then(|sandbox| prove(&sandbox, given, |token| token).ok());
    let wrong = || Error::new(Code::Unauthorized, "X-Access-Token is not this sandbox's");
    proven.ok_or_else(|| ended(id))?.ok_or_else(wrong)
}

/// A signed URL names no sandbox, so each one's tokens are tried.
async fn by_signature(front: &Front, parts: &mut Parts) -> Result<(String, String)> {
    let refuse = |why: &str| Error::new(Code::Unauthorized, why);
    let Params::<FileQuery>(query) = Params::from_request_parts(parts, &()).await?;
    let signature = query.signature.ok_or_else(|| {
        refuse("send E2b-Sandbox-Id and X-Access-Token, or use a URL that the SDK has signed")
    })?;
    let operation = if parts.method == Method::POST { "write" } else { "read" };
    let (path, user) = (query.path.unwrap_or_default(), query.username.unwrap_or_default());
    let until = query.signature_expiration.map(|time| format!(":{time}")).unwrap_or_default();
    let sign = |token| {
        let text = format!("{path}:{operation}:{user}:{token}{until}");
        let sum = digest::digest(&digest::SHA256, text.as_bytes());
        format!("v1_{}", BASE64_STANDARD_NO_PAD.encode(sum))
    };
    if query.signature_expiration.is_some_and(|end| end < Time::now().unix_ms() / 1000) {
        return Err(refuse("the signature has expired"));
    }
    let all = front.host.all_sandboxes();
    let found = all.iter().find_map(|sandbox| prove(sandbox, &signature, sign).ok()?);
    found.ok_or_else(|| refuse("the signature is wrong, or its sandbox has ended"))
}
