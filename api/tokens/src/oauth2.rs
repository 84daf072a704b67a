//! Access tokens, by the grants `client_credentials` and `refresh_token` of RFC 6749.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use caisson_model::{Error, OAuth2Client, Result};
use http::StatusCode;
use serde_json::Value;

use crate::exchange::{Answer, Endpoint, Issued, MAX_TOKEN, Request, is_usable, refusal};
use crate::fields::{line, lines};

/// The parameters that other fields set.
const RESERVED: [&str; 5] = ["grant_type", "client_id", "client_secret", "refresh_token", "scope"];
const EXPIRED: &str = "the refresh token is expired or revoked; store a new one";
const ERRORS: &[(&str, &str)] = &[
    ("invalid_client", "check `client_id`, `client_secret` and `secret_in_body`"),
    ("invalid_grant", EXPIRED),
    ("bad_refresh_token", EXPIRED),
    ("invalid_request", "check `parameters` and `secret_in_body`"),
    ("invalid_scope", "check `scopes`"),
    ("invalid_target", "check `parameters`"),
    ("unauthorized_client", "the client may not use this grant"),
    ("unsupported_grant_type", "the server does not have this grant"),
    ("access_denied", "the client may not have this token"),
];

pub fn tidy(client: &mut OAuth2Client) -> Result<()> {
    line("token_url", &mut client.token_url)?;
    line("client_id", &mut client.client_id)?;
    lines("client_secret", &mut client.client_secret)?;
    lines("refresh_token", &mut client.refresh_token)?;
    lines("scopes", &mut client.scopes)?;
    lines("parameters", client.parameters.values_mut())?;
    if let Some(name) = RESERVED.iter().find(|name| client.parameters.contains_key(**name)) {
        return Err(Error::invalid(format!("`parameters` cannot set `{name}`")));
    } else if client.client_secret.is_none() && client.refresh_token.is_none() {
        return Err(Error::invalid("give `client_secret`, `refresh_token` or both"));
    }
    endpoint(client).map(drop)
}

pub fn endpoint(client: &OAuth2Client) -> Result<Endpoint> {
    Endpoint::parse("token_url", &client.token_url)
}

/// `rotated` is what the server last gave in place of the client's refresh token.
pub fn request(client: &OAuth2Client, rotated: Option<&str>) -> Result<Request> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    match client.refresh_token.as_deref().map(|first| rotated.unwrap_or(first)) {
        Some(token) => {
            form.extend_pairs([("grant_type", "refresh_token"), ("refresh_token", token)])
        }
        None => form.append_pair("grant_type", "client_credentials"),
    };
    if !client.scopes.is_empty() {
        form.append_pair("scope", &client.scopes.join(" "));
    }
    form.extend_pairs(&client.parameters);
    let mut headers = vec![
        ("content-type", "application/x-www-form-urlencoded".into()),
        ("accept", "application/json".into()),
    ];
    match &client.client_secret {
        Some(secret) if !client.secret_in_body => {
            // Section 2.3.1: each half is encoded as in a form first.
            let encoded =
                |it: &str| String::from_iter(form_urlencoded::byte_serialize(it.as_bytes()));
            let login = format!("{}:{}", encoded(&client.client_id), encoded(secret));
            headers.push(("authorization", format!("Basic {}", STANDARD.encode(login))));
        }
        secret => {
            form.append_pair("client_id", &client.client_id);
            form.extend_pairs(secret.iter().map(|secret| ("client_secret", secret)));
        }
    }
    Ok(Request { endpoint: endpoint(client)?, headers, body: form.finish() })
}

pub fn answer(status: StatusCode, body: &[u8]) -> Answer {
    // Each field is read alone, so that no odd one loses a new refresh token.
    let body = body.strip_prefix(b"\xef\xbb\xbf").unwrap_or(body);
    let fields: Value = serde_json::from_slice(body).unwrap_or_default();
    let given = |name| fields[name].as_str().filter(|_| status.is_success());
    // Some servers write the number as text.
    let seconds = &fields["expires_in"];
    let seconds = seconds.as_f64().or_else(|| seconds.as_str()?.trim().parse().ok());
    // And some write 0 for a token that does not expire.
    let life =
        seconds.and_then(|it| Duration::try_from_secs_f64(it).ok()).filter(|it| !it.is_zero());
    let token = given("access_token").filter(|token| is_usable(token));
    let issued = token.map(|token| Issued { token: token.into(), key: None, life });
    let refresh_token = given("refresh_token").filter(|it| (1..=MAX_TOKEN).contains(&it.len()));
    Answer {
        issued: issued.ok_or_else(|| refusal(status, fields["error"].as_str(), ERRORS)),
        refresh_token: refresh_token.map(Into::into),
    }
}
