//! Temporary keys for an AWS role, by `AssumeRole`.

use caisson_model::{AwsKeys, Error, Result, Time};
use http::StatusCode;
use serde::Deserialize;

use crate::exchange::{Answer, Endpoint, Issued, Request, is_usable, refusal};
use crate::fields::{line, lines};
use crate::sigv4::{self, Key, Payload, Signable};

const STS_URL: &str = "https://sts.amazonaws.com";
const STS_REGION: &str = "us-east-1";
const ERRORS: &[(&str, &str)] = &[
    ("AccessDenied", "the key may not assume `role_arn`"),
    ("ExpiredToken", "`session_token` has expired; store a new one"),
    ("InvalidClientTokenId", "check `access_key_id` and `session_token`"),
    ("RegionDisabledException", "check `sts_url`"),
    ("SignatureDoesNotMatch", "check `secret_access_key`, `sts_region` and this host's clock"),
    ("ValidationError", "check `role_arn` and `external_id`"),
];

pub fn tidy(keys: &mut AwsKeys) -> Result<()> {
    line("access_key_id", &mut keys.access_key_id)?;
    line("secret_access_key", &mut keys.secret_access_key)?;
    lines("session_token", &mut keys.session_token)?;
    lines("role_arn", &mut keys.role_arn)?;
    lines("external_id", &mut keys.external_id)?;
    lines("sts_url", &mut keys.sts_url)?;
    lines("sts_region", &mut keys.sts_region)?;
    let mut sent = keys.session_token.iter().chain(&keys.sts_region).chain([&keys.access_key_id]);
    let for_role = [&keys.external_id, &keys.sts_url, &keys.sts_region];
    if !sent.all(|it| is_usable(it)) {
        let message = "`access_key_id`, `session_token` and `sts_region` are ASCII without spaces";
        Err(Error::invalid(message))
    } else if keys.role_arn.is_none() && for_role.iter().any(|it| it.is_some()) {
        Err(Error::invalid("`external_id`, `sts_url` and `sts_region` need `role_arn`"))
    } else if keys.role_arn.as_ref().is_some_and(|arn| !arn.starts_with("arn:")) {
        Err(Error::invalid("`role_arn` is written as in arn:aws:iam::123456789012:role/agent"))
    } else {
        endpoint(keys).map(drop)
    }
}

pub fn endpoint(keys: &AwsKeys) -> Result<Endpoint> {
    Endpoint::parse("sts_url", keys.sts_url.as_deref().unwrap_or(STS_URL))
}

pub fn request(keys: &AwsKeys, now: Time) -> Result<Request> {
    let mut form = form_urlencoded::Serializer::new(String::new());
    form.extend_pairs([("Action", "AssumeRole"), ("Version", "2011-06-15")]);
    form.extend_pairs(keys.role_arn.iter().map(|arn| ("RoleArn", arn)));
    form.append_pair("RoleSessionName", "caisson");
    form.extend_pairs(keys.external_id.iter().map(|id| ("ExternalId", id)));
    let (endpoint, body) = (endpoint(keys)?, form.finish());
    let host = endpoint.target.host.to_string();
    let named = match host.split('.').collect::<Vec<_>>()[..] {
        ["sts" | "sts-fips", region, "amazonaws" | "api", ..] => region,
        _ => STS_REGION,
    };
    let kind = ("content-type", "application/x-www-form-urlencoded");
    let signable = Signable {
        service: "sts",
        region: keys.sts_region.as_deref().unwrap_or(named),
        method: "POST",
        authority: endpoint.authority(),
        path_and_query: endpoint.path_and_query(),
        headers: vec![kind],
        payload: Payload::Whole(body.as_bytes()),
    };
    let mut headers = sigv4::sign(&signable, &Key::from(keys), now)?;
    headers.push((kind.0, kind.1.into()));
    Ok(Request { endpoint, headers, body })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Document {
    assume_role_result: Assumed,
    error: Refused,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Assumed {
    credentials: Temporary,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Temporary {
    access_key_id: String,
    secret_access_key: String,
    session_token: String,
    expiration: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Refused {
    code: String,
}

pub fn answer(status: StatusCode, body: &[u8], now: Time) -> Answer {
    let Document { assume_role_result, error } =
        quick_xml::de::from_reader(body).unwrap_or_default();
    let Temporary { access_key_id, secret_access_key, session_token, expiration } =
        assume_role_result.credentials;
    let parts = [access_key_id, secret_access_key, session_token].map(|it| it.trim().to_owned());
    if !status.is_success() || !parts.iter().all(|part| is_usable(part)) {
        return Err(refusal(status, Some(error.code.trim()), ERRORS)).into();
    }
    let [id, key, token] = parts;
    let end = serde_json::from_value::<Time>(expiration.trim().into()).ok();
    Ok(Issued { token, key: Some((id, key)), life: end.map(|end| end.since(now)) }).into()
}
