//! Installation tokens of a GitHub App.

use caisson_model::{Error, GitHubApp, Result, Time};
use http::StatusCode;
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde::Deserialize;
use serde_json::json;

use crate::exchange::{Answer, Endpoint, Issued, MAX_TOKEN, Request, is_usable, refusal};
use crate::fields::{line, lines};

const API_URL: &str = "https://api.github.com";
/// GitHub refuses a claim that starts ahead of its clock, or ends over ten minutes ahead of it.
const CLOCK_DRIFT_SECONDS: u64 = 60;
const CLAIM_SECONDS: u64 = 540;

pub fn tidy(app: &mut GitHubApp) -> Result<()> {
    line("app_id", &mut app.app_id.to_string())?;
    if app.installation_id.to_string().parse::<u64>().is_err() {
        return Err(Error::invalid("`installation_id` is a number"));
    }
    lines("api_url", &mut app.api_url)?;
    lines("repositories", app.repositories.iter_mut().flatten())?;
    lines("permissions", app.permissions.iter_mut().flat_map(|all| all.values_mut()))?;
    // GitHub would take an empty list for all.
    if app.repositories.as_ref().is_some_and(Vec::is_empty)
        || app.permissions.as_ref().is_some_and(|all| all.is_empty())
    {
        let message = "`repositories` and `permissions` cannot be empty; leave one out for all";
        return Err(Error::invalid(message));
    } else if app.repositories.iter().flatten().any(|name| name.contains('/')) {
        return Err(Error::invalid("`repositories` takes names without their owner"));
    }
    // A key that has been through a variable often has `\n` for its line ends.
    let key = app.private_key.trim_start_matches('\u{feff}').replace("\\n", "\n");
    app.private_key = key.trim().lines().map(|line| format!("{}\n", line.trim())).collect();
    request(app, Time::now()).map(drop)
}

pub fn endpoint(app: &GitHubApp) -> Result<Endpoint> {
    let api = app.api_url.as_deref().unwrap_or(API_URL).trim_end_matches('/');
    let url = format!("{api}/app/installations/{}/access_tokens", app.installation_id);
    Endpoint::parse("api_url", &url)
}

pub fn request(app: &GitHubApp, now: Time) -> Result<Request> {
    let (now, id) = (now.unix_ms() / 1000, app.app_id.to_string());
    let claims = json!({
        "iss": id.parse::<u64>().map_or_else(|_| json!(id), Into::into),
        "iat": now.saturating_sub(CLOCK_DRIFT_SECONDS),
        "exp": now + CLAIM_SECONDS,
    });
    let pem = Some(app.private_key.as_bytes()).filter(|pem| pem.len() <= MAX_TOKEN);
    let key = pem.and_then(|pem| EncodingKey::from_rsa_pem(pem).ok());
    let header = Header::new(Algorithm::RS256);
    let jwt =
        key.and_then(|key| jsonwebtoken::encode(&header, &claims, &key).ok()).ok_or_else(|| {
            Error::invalid(
                "`private_key` is not an unencrypted RSA key of 2,048 to 4,096 bits, in PEM",
            )
        })?;
    let mut body = serde_json::Map::new();
    body.extend(app.repositories.iter().map(|all| ("repositories".into(), json!(all))));
    body.extend(app.permissions.iter().map(|all| ("permissions".into(), json!(all))));
    let headers = vec![
        ("authorization", format!("Bearer {jwt}")),
        ("accept", "application/vnd.github+json".into()),
        ("content-type", "application/json".into()),
    ];
    Ok(Request { endpoint: endpoint(app)?, headers, body: serde_json::to_string(&body)? })
}

pub fn answer(status: StatusCode, body: &[u8], now: Time) -> Answer {
    #[derive(Deserialize)]
    struct Created {
        token: String,
        expires_at: Option<Time>,
    }

    let advice = match status.as_u16() {
        401 => ": check `app_id`, `private_key` and this host's clock",
        404 => ": check `installation_id` and `api_url`",
        422 => ": the installation lacks one of `repositories` or `permissions`",
        _ => "",
    };
    let created = serde_json::from_slice::<Created>(body).ok();
    let issued = created.filter(|it| status.is_success() && is_usable(&it.token)).map(|it| {
        Issued { token: it.token, key: None, life: it.expires_at.map(|end| end.since(now)) }
    });
    issued.ok_or_else(|| refusal(status, None, &[]) + advice).into()
}
