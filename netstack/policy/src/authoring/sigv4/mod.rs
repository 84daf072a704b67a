//! Which requests the daemon signs with an AWS key. The key never leaves it, so a VMM that has been
//! taken over gets no signature for a request that the rules do not allow.

mod copy_source;
mod refusals;

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue, Method, Uri};

use crate::text::shown;
use crate::{
    CredentialRequest, Denial, Injection, Permit, Policy, PolicyError, Reason, RequestHead,
    RuleSpec, SigV4Spec, Unsigned, is_s3,
};

/// What a guest finds in place of a key. Some tools check the length.
const KEY_ID_PLACEHOLDER: &str = "CAISSONNOTAREALKEYID";
const KEY_PLACEHOLDER: &str = "caisson-placeholder-not-a-secret-of-aws0";
const PAYLOAD_HEADER: &str = "x-amz-content-sha256";
const UNSIGNED_PAYLOADS: [&str; 2] = ["UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER"];

/// Proof that a request may be signed, and what the signature is to cover.
#[derive(Debug)]
#[non_exhaustive]
pub struct SigningPermit<'a> {
    /// The rule's way of injecting the secret.
    pub injection: Injection,
    /// The service and the region.
    pub scope: SigV4Spec,
    /// The request.
    pub request: &'a Unsigned,
    /// The value of `Host`.
    pub authority: String,
    /// The other headers to sign.
    pub headers: Vec<(&'a str, &'a str)>,
    /// What stands for the body, unless the request has that whole.
    pub digest: Option<String>,
}

impl Policy {
    /// Whether the daemon may sign this request.
    pub fn judge_signature<'a>(
        &self,
        asked: &'a CredentialRequest,
        tainted: bool,
    ) -> Result<SigningPermit<'a>, Denial> {
        let (target, request) = (&asked.target, asked.unsigned.as_ref().ok_or_else(malformed)?);
        let (method, uri, headers) = parse(request).ok_or_else(malformed)?;
        let (method, uri, headers) = (&method, &uri, &headers);
        let head = RequestHead { target, secure: true, method, uri, headers, websocket: false };
        let permit = self.judge(&head, tainted)?;
        let refused = |(reason, why): (Reason, String)| Denial {
            reason,
            detail: format!("{method} {} on {target} is not signed: {why}", shown(uri.path())),
            rule: Some(permit.rule().to_owned()),
        };
        let not_signed = |why: String| refused((Reason::SigningRefused, why));
        let (injection, scope) = signer(&permit, &asked.secret)
            .ok_or_else(|| not_signed("its rule does not sign with that secret".into()))?;
        refusals::check(&head, request, &scope.service, permit.spec()).map_err(not_signed)?;
        copy_source::check(self, &head, (&permit, &asked.secret), tainted).map_err(refused)?;
        let digest = digest(request, headers, &scope.service).map_err(not_signed)?;

        // The signature brings its own date, session token and, for S3, digest.
        let is_signed = |name: &str| match name {
            "content-type" | "content-md5" => true,
            "x-amz-date" | "x-amz-security-token" => false,
            PAYLOAD_HEADER => !is_s3(&scope.service),
            _ => name.starts_with("x-amz"),
        };
        let all = request.headers.iter().map(|(name, value)| (&**name, &**value));
        Ok(SigningPermit {
            injection: injection.clone(),
            scope: scope.clone(),
            request,
            authority: if request.names_port {
                target.to_string()
            } else {
                target.host.to_string()
            },
            headers: all.filter(|(name, _)| is_signed(name)).collect(),
            digest,
        })
    }

    /// The variables without which AWS's tools send nothing. The first rule that signs sets them.
    pub fn aws_variables(&self) -> BTreeMap<String, String> {
        let scope = self.injection_forms().find_map(|(_, injection)| injection.sigv4());
        let variables = scope.into_iter().flat_map(|SigV4Spec { region, .. }| {
            [
                ("AWS_ACCESS_KEY_ID", KEY_ID_PLACEHOLDER),
                ("AWS_SECRET_ACCESS_KEY", KEY_PLACEHOLDER),
                ("AWS_REGION", region),
                ("AWS_DEFAULT_REGION", region),
            ]
        });
        variables.map(|(name, value)| (name.into(), value.into())).collect()
    }
}

impl RuleSpec {
    pub(crate) fn tidy_sigv4(&mut self) -> Result<(), PolicyError> {
        let is_alone = self.inject.len() == 1;
        let logs_in = self.registry_login || self.tokens_for.is_some();
        for inject in &mut self.inject {
            let Some(scope) = &mut inject.sigv4 else { continue };
            for (field, word) in [("service", &mut scope.service), ("region", &mut scope.region)] {
                *word = word.trim().to_ascii_lowercase();
                let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
                if !(1..=64).contains(&word.len()) || !word.bytes().all(is_plain) {
                    return Err(PolicyError::new(format!(
                        "`{}` is no {field}; write sigv4 = {{ service = \"s3\", region = \"us-east-1\" }}",
                        shown(word)
                    )));
                }
            }
            let shapes = [&inject.header, &inject.format, &inject.basic_user];
            if inject.basic || shapes.iter().any(|it| it.is_some()) {
                let message =
                    "`sigv4` takes the place of `header`, `format`, `basic_user` and `basic`";
                return Err(PolicyError::new(message));
            } else if !is_alone || logs_in || self.websocket {
                return Err(PolicyError::new(
                    "a rule with `sigv4` injects nothing else, and has no `websocket`, \
                     `registry_login` or `tokens_for`",
                ));
            }
        }
        Ok(())
    }
}

fn signer<'a>(permit: &'a Permit, secret: &str) -> Option<(&'a Injection, &'a SigV4Spec)> {
    let injection = permit.injections().iter().find(|it| it.secret() == secret)?;
    Some((injection, injection.sigv4()?))
}

fn malformed() -> Denial {
    Denial { reason: Reason::BadRequest, detail: "the request cannot be signed".into(), rule: None }
}

/// Only what reads back as it was given, since that text is what is signed.
fn parse(request: &Unsigned) -> Option<(Method, Uri, HeaderMap)> {
    let is_path = |uri: &Uri| request.uri.starts_with('/') && *uri.to_string() == request.uri;
    let uri = request.uri.parse().ok().filter(is_path)?;
    let mut headers = HeaderMap::new();
    for (name, value) in &request.headers {
        let name = HeaderName::from_lowercase(name.as_bytes()).ok()?;
        headers.try_append(name, HeaderValue::from_bytes(value.as_bytes()).ok()?).ok()?;
    }
    Some((request.method.parse().ok()?, uri, headers))
}

fn digest(
    request: &Unsigned,
    headers: &HeaderMap,
    service: &str,
) -> Result<Option<String>, String> {
    let declared = headers.get(PAYLOAD_HEADER).map(|it| String::from_utf8_lossy(it.as_bytes()));
    let declared = declared.as_deref().unwrap_or(UNSIGNED_PAYLOADS[0]);
    let is_digest = declared.len() == 64 && declared.bytes().all(|byte| byte.is_ascii_hexdigit());
    if !is_digest && !UNSIGNED_PAYLOADS.contains(&declared) {
        return Err(format!(
            "signed chunks are refused ({PAYLOAD_HEADER}: {}), as the guest signs them with a \
             worthless key; turn payload signing or chunked encoding off in the client",
            shown(declared)
        ));
    }
    match (&request.body, request.digest) {
        _ if is_s3(service) => Ok(Some(declared.into())),
        (Some(_), _) => Ok(None),
        (None, Some(digest)) => Ok(Some(digest.map(|byte| format!("{byte:02x}")).concat())),
        (None, None) => Err("its body was not read".into()),
    }
}
