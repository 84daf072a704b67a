//! Requests that would carry the key's rights out of the gateway's sight, whatever their path.
//!
//! The names hold for every `service`: whoever writes the rule chooses that word, and some servers
//! take any.

use percent_encoding::percent_decode_str;

use crate::text::shown;
use crate::{RequestHead, RuleSpec, Unsigned, is_s3};

/// Calls that return keys or tokens, or set a password, by their `Action` or `X-Amz-Target`.
const KEY_CALLS: &[&str] = &[
    "AssumeRole",
    "AssumeRoleWithCertificate",
    "AssumeRoleWithLDAPIdentity",
    "AssumeRoleWithSAML",
    "AssumeRoleWithWebIdentity",
    "AssumeRoot",
    "CreateAccessKey",
    "CreateBucketAccessKey",
    "CreateLoginProfile",
    "CreatePresignedDomainUrl",
    "CreatePresignedNotebookInstanceUrl",
    "CreateServiceAccount",
    "CreateServiceSpecificCredential",
    "GetAuthorizationToken",
    "GetClusterCredentials",
    "GetClusterCredentialsWithIAM",
    "GetClusterSessionCredentials",
    "GetCredentials",
    "GetCredentialsForIdentity",
    "GetDelegatedAccessToken",
    "GetFederationToken",
    "GetOpenIdTokenForDeveloperIdentity",
    "GetSessionToken",
    "GetWebIdentityToken",
    "ResetServiceSpecificCredential",
    "UpdateLoginProfile",
];
/// The same by how their path begins.
const KEY_PATHS: &[(&str, &str)] = &[
    ("/v1/authorization-token", "GetAuthorizationToken"),
    ("/v20180820/accessgrantsinstance/dataaccess", "GetDataAccess"),
    ("/gettemporary", "GetTemporaryCredentials"),
    ("/minio/admin/", "MinIO's admin API"),
];
/// Services whose call is named in the body, whatever type that claims.
const KEY_SERVICES: [&str; 2] = ["sts", "iam"];
/// S3's settings that let others in, or have S3 send data elsewhere.
const SHARING_SETTINGS: &[&str] = &[
    "acl",
    "analytics",
    "inventory",
    "logging",
    "notification",
    "ownershipcontrols",
    "policy",
    "publicaccessblock",
    "replication",
    "website",
];
/// What a `POST` to S3 may be for. Any other is a form, whose key, ACL and login are in its body.
const S3_POSTS: [&str; 5] = ["uploads", "uploadid", "delete", "select", "restore"];

/// Says why the request is not signed, if it is not.
pub(super) fn check(
    head: &RequestHead<'_>,
    request: &Unsigned,
    service: &str,
    rule: &RuleSpec,
) -> Result<(), String> {
    let query = head.uri.query().unwrap_or_default();
    let names: Vec<_> = parameters(query).map(|(name, _)| name).collect();
    let has = |name: &str| names.iter().any(|it| it == name);
    if has("x-amz-signature") || has("x-amz-credential") || has("awsaccesskeyid") {
        return Err("presigned URLs are refused; send the request itself".into());
    } else if let Some(name) =
        names.iter().find(|name| name.replace('_', "-").starts_with("x-amz-"))
    {
        return Err(format!("`{}` must be a header, and not a parameter", shown(name)));
    }
    check_headers(head, rule)?;

    let kinds = request.headers.iter().filter(|(name, _)| name == "content-type");
    let kind = kinds.map(|(_, value)| value.to_ascii_lowercase()).collect::<String>();
    let is_form = kind.contains("x-www-form-urlencoded") || kind.contains("multipart/form-data");
    let methods = head.methods();
    if is_s3(service) {
        let writes = methods.iter().any(|it| it != "GET" && it != "HEAD");
        let posts = methods.iter().any(|it| it.eq_ignore_ascii_case("POST"));
        if has("session") {
            return Err(returns_keys("CreateSession"));
        } else if let Some(name) = SHARING_SETTINGS.iter().find(|name| writes && has(name)) {
            return Err(format!("a change of `?{name}` is refused, as it could let others in"));
        } else if posts && (is_form || !S3_POSTS.into_iter().any(has)) {
            return Err("a form that is posted to S3 is refused; upload with PUT".into());
        }
    }
    let mut body = "";
    if !is_s3(service) && (is_form || KEY_SERVICES.contains(&service) || kind.is_empty()) {
        let is_plain =
            !head.headers.contains_key("content-encoding") && !kind.contains("multipart");
        match request.body.as_deref().filter(|_| is_plain) {
            Some(text) => body = text,
            None if !is_form && !KEY_SERVICES.contains(&service) => {}
            None => {
                return Err(
                    "its `Action` cannot be read: send a plain form of at most 64 KiB".into()
                );
            }
        }
    }

    let actions = parameters(query).chain(parameters(body)).filter(|(name, _)| name == "action");
    let targets = request.headers.iter().filter(|(name, _)| name == "x-amz-target");
    let path = percent_decode_str(head.uri.path()).decode_utf8_lossy().to_ascii_lowercase();
    let segments: Vec<_> = path.split('/').filter(|it| !matches!(*it, "" | ".")).collect();
    // Smithy's RPC protocol has `/service/NAME/operation/CALL`.
    let operations =
        segments.windows(2).filter(|it| it[0] == "operation").map(|it| it[1].to_owned());
    let calls = actions.map(|it| it.1).chain(targets.map(|it| it.1.clone())).chain(operations);
    for call in calls {
        let mut words = call.split(|it: char| !it.is_ascii_alphanumeric());
        let known = |word: &str| KEY_CALLS.iter().find(|it| it.eq_ignore_ascii_case(word));
        words.find_map(known).map_or(Ok(()), |call| Err(returns_keys(call)))?;
    }
    let path = format!("/{}", segments.join("/"));
    let by_path = KEY_PATHS.iter().find(|(start, _)| path.starts_with(start));
    by_path.map_or(Ok(()), |(_, call)| Err(returns_keys(call)))
}

fn check_headers(head: &RequestHead<'_>, rule: &RuleSpec) -> Result<(), String> {
    let bound = || rule.header_patterns.keys().chain(rule.set_headers.keys());
    for name in head.headers.keys().map(http::HeaderName::as_str) {
        let dashed = name.replace(['_', '.'], "-");
        let is_acl = dashed == "x-amz-acl" || dashed.starts_with("x-amz-grant-");
        if is_acl && !bound().any(|it| it.trim().eq_ignore_ascii_case(name)) {
            return Err(format!(
                "ACL headers are refused ({}), as they could let others in; leave it out, or bound \
                 its value in `header_patterns`",
                shown(name)
            ));
        } else if dashed == "x-amz-rename-source" {
            return Err("x-amz-rename-source is refused; copy the object, and delete it".into());
        } else if dashed != name && dashed.starts_with("x-amz-") && !name.starts_with("x-amz-meta-")
        {
            return Err(format!("write `{}` with dashes", shown(name)));
        }
    }
    Ok(())
}

fn returns_keys(call: &str) -> String {
    format!("calls that return keys are refused ({call}), as the guest would then hold them")
}

/// Each name in lower case, and its value.
fn parameters(form: &str) -> impl Iterator<Item = (String, String)> {
    let decoded =
        |it: &str| percent_decode_str(&it.replace('+', " ")).decode_utf8_lossy().trim().into();
    form.split(['&', ';']).map(move |pair| {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let name: String = decoded(name);
        (name.to_ascii_lowercase(), decoded(value))
    })
}
