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
use caisson_http::extract::Params;
use caisson_http::problem::{Answer, Failure};
use caisson_http::{forward, revocable};
use caisson_model::{Code, Error, Result, Time};
use caisson_service::fleet::Subject;
use caisson_service::{Caisson, Sandbox, is_same_secret};
use futures_util::FutureExt;
use ring::{digest, hmac};

use crate::code;
use crate::errors::{ended, gone, unsupported};
use crate::front::Front;
use crate::guest::Guest;
use crate::transfer::FileQuery;

pub(crate) const API_KEY: &str = "x-api-key";
pub(crate) const SANDBOX_ID: &str = "e2b-sandbox-id";
const ENVD_PORT: &str = "49983";

/// The digest of the API key with which a request came.
#[derive(Clone)]
pub(crate) struct Key(String);

impl Key {
    /// This key's access token for `sandbox`, which is the same each time.
    pub async fn token_for(&self, sandbox: &Sandbox) -> Result<String> {
        Ok(token(&sandbox.token_seed(&self.0).await?, sandbox.id()))
    }

    pub async fn traffic_token_for(&self, sandbox: &Sandbox) -> Result<String> {
        sandbox.traffic_token(&self.0).await
    }
}

fn token(seed: &str, sandbox: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, seed.as_bytes());
    hex::encode(hmac::sign(&key, sandbox.as_bytes()).as_ref())
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

pub(crate) async fn admit_key(
    State(front): State<Front>,
    mut request: Request,
    next: Next,
) -> Answer<Response> {
    let key = header(request.headers(), API_KEY).unwrap_or_default().trim();
    let digest = caisson_model::digest(key.strip_prefix("e2b_").unwrap_or(key).as_bytes());
    let caisson = front.authenticator.open_digest(&digest).await.map_err(|error| {
        let message = format!("{error}; E2B_API_KEY is `e2b_` and a caisson token");
        error.reworded(message)
    })?;
    request.extensions_mut().insert(caisson.clone());
    request.extensions_mut().insert(Key(digest));
    Ok(revocable::serve(&caisson, request, |request| next.run(request)).await?)
}

pub(crate) async fn admit_token(
    State(front): State<Front>,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let (mut parts, body) = request.into_parts();
    let (caisson, id) = match header(&parts.headers, SANDBOX_ID) {
        Some(id) => (by_token(&front, id, &parts).await?, id.to_owned()),
        None => {
            let (key, id) = by_signature(&front, &mut parts).await?;
            (front.authenticator.open_digest(&key).await?, id)
        }
    };
    let serve = |request| {
        let entered = enter(front.clone(), caisson.clone(), id.clone(), request, next.clone());
        entered.map(IntoResponse::into_response).boxed()
    };
    let (subject, request) = (Subject::Sandbox(id.clone()), Request::from_parts(parts, body));
    let forward =
        async |request| forward::serve(&caisson, subject, request, serve).await.into_response();
    Ok(revocable::serve(&caisson, request, forward).await?)
}

/// Lets a call into a sandbox that this host holds.
async fn enter(
    front: Front,
    caisson: Caisson,
    id: String,
    request: Request,
    next: Next,
) -> Answer<Response> {
    let ((mut parts, body), sandbox) = (request.into_parts(), caisson.sandbox(&id).await?);
    let port = header(&parts.headers, "e2b-sandbox-port");
    if let Some(port) = port.filter(|port| ![ENVD_PORT, code::PORT].contains(port)) {
        let what = format_args!("reaching port {port:.8} at the API's own address; use `get_host`");
        return Err(unsupported(what).into());
    }
    // Otherwise a sandbox that ends during a call would read as a missing file or process.
    let unless_ended = |response: Response| {
        let failed = response.extensions().get::<Error>().is_some();
        if failed && sandbox.state().is_err() {
            Failure(ended(&id)).into_response()
        } else {
            response
        }
    };
    if let Err(error) = sandbox.e2b_admit().await.and_then(|it| it.map_err(|why| gone(&id, &why))) {
        return Ok(unless_ended(Failure(error).into_response()));
    }
    parts.extensions.insert(Guest { memo: front.memos.of(&sandbox), sandbox: sandbox.clone() });
    Ok(unless_ended(next.run(Request::from_parts(parts, body)).await))
}

/// The handle of the key whose token was given.
async fn by_token(front: &Front, id: &str, Parts { headers, uri, .. }: &Parts) -> Result<Caisson> {
    let or_ended = |error: Error| if error.code() == Code::Unavailable { error } else { ended(id) };
    let sandbox = front.host.sandbox(id).await.map_err(or_ended)?;
    // Ids cannot be guessed. Names can, and whether one is in use is not for strangers to learn.
    if **sandbox.id() != *id {
        return Err(ended(id));
    }
    let given =
        match (header(headers, "x-access-token"), header(headers, "e2b-traffic-access-token")) {
            // The packages send nothing else with these calls, none of which runs code.
            (None, Some(token)) if uri.path().starts_with(code::CONTEXTS_PATH) => {
                let holder = front.authenticator.traffic_token_holder(id, token).await;
                return holder
                    .map_err(|it| if it.code() == Code::NotFound { ended(id) } else { it });
            }
            (given, _) => given.unwrap_or_default(),
        };
    let mut seeds = sandbox.token_seeds().await.map_err(or_ended)?.into_iter();
    let wrong = || Error::new(Code::Unauthorized, "X-Access-Token is not this sandbox's");
    let (key, _) =
        seeds.find(|(_, seed)| is_same_secret(given, &token(seed, id))).ok_or_else(wrong)?;
    front.authenticator.open_digest(&key).await
}

/// A signed URL names no sandbox, so each one's tokens are tried.
async fn by_signature(front: &Front, parts: &mut Parts) -> Result<(String, String)> {
    let refuse = |why: &'static str| Error::new(Code::Unauthorized, why);
    let Params::<FileQuery>(query) =
        Params::from_request_parts(parts, &()).await.map_err(|it| it.0)?;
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
    let mut seeds = front.host.all_token_seeds().await?.into_iter();
    let found = seeds.find(|(id, _, seed)| is_same_secret(&signature, &sign(token(seed, id))));
    let (id, key, _) =
        found.ok_or_else(|| refuse("the signature is wrong, or its sandbox has ended"))?;
    Ok((key, id.into()))
}
