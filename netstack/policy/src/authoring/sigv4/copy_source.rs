//! `x-amz-copy-source`, with which S3 reads another object on its own side. The sandbox must be
//! allowed to `GET` that object, under a rule that signs with the same secret.

use http::{HeaderMap, Method, Uri};
use percent_encoding::percent_decode_str;

use super::signer;
use crate::enforce::Path;
use crate::text::shown;
use crate::{Permit, Policy, Reason, RequestHead, Target};

const HEADER: &str = "x-amz-copy-source";
/// No bucket has this name, so only a rule for all paths matches it.
const NO_BUCKET: &str = "~";

/// Says why the request's source may not be read, if it has one.
pub(super) fn check(
    policy: &Policy,
    head: &RequestHead<'_>,
    (permit, secret): (&Permit, &str),
    tainted: bool,
) -> Result<(), (Reason, String)> {
    let mut sources = head.headers.get_all(HEADER).iter();
    let Some(source) = sources.next() else { return Ok(()) };
    let refused = |why: &str| {
        let source = shown(&String::from_utf8_lossy(source.as_bytes()));
        (Reason::PathNotAllowed, format!("its {HEADER}, `{source}`, {why}"))
    };
    let text = source.to_str().ok().filter(|_| sources.next().is_none());
    let (bucket, key) = split(text.unwrap_or_default()).map_err(refused)?;

    let read = |host: &str, path: String| {
        let target = &Target { host: host.parse().ok()?, port: head.target.port };
        let (uri, headers) = (&path.parse::<Uri>().ok()?, &HeaderMap::new());
        let get = RequestHead { target, method: &Method::GET, uri, headers, ..*head };
        policy.judge(&get, tainted).ok().filter(|permit| signer(permit, secret).is_some())
    };
    let host = head.target.host.to_string();
    let by_path = |host: &str, bucket: &str| read(host, format!("/{bucket}/{key}"));
    let allowed = match endpoint(&host) {
        Some(endpoint) => by_path(endpoint, bucket)
            .or_else(|| read(&format!("{bucket}.{endpoint}"), format!("/{key}"))),
        // The host may be one bucket's own. A rule for all its paths then opens no other bucket.
        None if by_path(&host, NO_BUCKET).is_some() => {
            let is_own = host.strip_prefix(bucket).is_some_and(|rest| rest.starts_with('.'));
            let why = "may be in another bucket than this host's; name the buckets in `paths`";
            is_own.then(|| read(&host, format!("/{key}"))).ok_or_else(|| refused(why))?
        }
        None => by_path(&host, bucket),
    };
    match allowed {
        None => Err(refused("is not an object that the sandbox may GET with this secret")),
        Some(read) if read.taints() && !permit.taints() && !tainted => {
            Err(refused("is under a rule that taints, and the copy is not"))
        }
        Some(read) if read.asks().is_some() => {
            Err(refused("is under a rule that asks, and an approval would not show it"))
        }
        Some(_) => Ok(()),
    }
}

/// The bucket and the key of `[/]BUCKET/KEY[?versionId=ID]`. The key is still encoded.
fn split(source: &str) -> Result<(&str, &str), &'static str> {
    const SHAPE: &str = "is not one BUCKET/KEY, percent-encoded";
    let (path, version) = source.split_once("?versionId=").unwrap_or((source, ""));
    let path = path.strip_prefix('/').unwrap_or(path);
    let end = path.find(['/', '%']).ok_or(SHAPE)?;
    let (bucket, rest) = path.split_at(end);
    // Some clients encode every slash.
    let key = ["/", "%2F", "%2f"].iter().find_map(|slash| rest.strip_prefix(slash)).ok_or(SHAPE)?;
    let is_named = |byte: u8| byte.is_ascii_alphanumeric() || b".-_".contains(&byte);
    let is_id = |byte: u8| is_named(byte) || b"%+=".contains(&byte);
    // Some servers decode before they look for the version.
    let hides_version = percent_decode_str(key).decode_utf8_lossy().contains("?versionId");
    if !bucket.starts_with(|it: char| it.is_ascii_alphanumeric())
        || !bucket.bytes().all(is_named)
        || !version.bytes().all(is_id)
        || key.is_empty()
        || key.contains(['?', '#'])
        || hides_version
    {
        return Err(SHAPE);
    }
    Path::read(&format!("/{path}?{version}"))?;
    Path::read(&format!("/{path}")).map(|_| (bucket, key))
}

/// The part of `host` from its last label `s3` or `s3-…` on, as in AWS's names and many others'.
/// What comes before that is a bucket's name.
fn endpoint(host: &str) -> Option<&str> {
    let starts = host.match_indices('.').map(|(at, _)| at + 1).rev().chain([0]);
    starts.map(|at| &host[at..]).find(|rest| rest.starts_with("s3.") || rest.starts_with("s3-"))
}
