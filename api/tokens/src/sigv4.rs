//! AWS's Signature Version 4. Whether a request may be signed is the policy's to say.

use std::time::{Duration, UNIX_EPOCH};

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings,
    UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;
use caisson_model::{AwsKeys, Error, Result, Time};
use caisson_policy::is_s3;

pub struct Key<'a> {
    pub id: &'a str,
    pub secret: &'a str,
    pub session_token: Option<&'a str>,
}

pub struct Signable<'a> {
    pub service: &'a str,
    pub region: &'a str,
    pub method: &'a str,
    pub authority: &'a str,
    pub path_and_query: &'a str,
    /// Those to sign, beside `Host` and the signature's own.
    pub headers: Vec<(&'a str, &'a str)>,
    pub payload: Payload<'a>,
}

#[derive(Clone, Copy)]
pub enum Payload<'a> {
    Whole(&'a [u8]),
    /// Its SHA-256 in hex, or a word that stands for that, such as `UNSIGNED-PAYLOAD`.
    Digest(&'a str),
}

impl<'a> From<&'a AwsKeys> for Key<'a> {
    fn from(keys: &'a AwsKeys) -> Self {
        let session_token = keys.session_token.as_deref();
        Self { id: &keys.access_key_id, secret: &keys.secret_access_key, session_token }
    }
}

/// The headers to set.
pub fn sign(request: &Signable, key: &Key, now: Time) -> Result<Vec<(&'static str, String)>> {
    let mut settings = SigningSettings::default();
    if is_s3(request.service) {
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
    }
    let session_token = key.session_token.map(Into::into);
    let identity = Credentials::new(key.id, key.secret, session_token, None, "caisson").into();
    let params = SigningParams::builder()
        .identity(&identity)
        .name(request.service)
        .region(request.region)
        .time(UNIX_EPOCH + Duration::from_millis(now.unix_ms()))
        .settings(settings)
        .build()
        .map_err(Error::internal)?;
    let body = match request.payload {
        Payload::Whole(bytes) => SignableBody::Bytes(bytes),
        Payload::Digest(digest) => SignableBody::Precomputed(digest.into()),
    };
    let url = format!("https://{}{}", request.authority, request.path_and_query);
    // The library would leave a `:443` out of the one that it makes.
    let headers = request.headers.iter().copied().chain([("host", request.authority)]);
    let unsignable = |_| Error::invalid("the request's path or headers cannot be signed");
    let signable = SignableRequest::new(request.method, url, headers, body).map_err(unsignable)?;
    let signed = aws_sigv4::http_request::sign(signable, &params.into()).map_err(unsignable)?;
    let (headers, _) = signed.into_parts().0.into_parts();
    Ok(headers.iter().map(|header| (header.name(), header.value().into())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The example in AWS's guide to signing.
    #[test]
    fn a_body_and_its_digest_give_the_signature_that_aws_documents() {
        let secret = "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY";
        let key = Key { id: "AKIDEXAMPLE", secret, session_token: None };
        let digest = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855";
        for payload in [Payload::Whole(b""), Payload::Digest(digest)] {
            let request = Signable {
                service: "iam",
                region: "us-east-1",
                method: "GET",
                authority: "iam.amazonaws.com",
                path_and_query: "/?Action=ListUsers&Version=2010-05-08",
                headers: vec![("content-type", "application/x-www-form-urlencoded; charset=utf-8")],
                payload,
            };
            let headers = sign(&request, &key, Time::from_unix_ms(1_440_938_160_000)).unwrap();
            let signature = "5d672d79c15b13162d9279b0855cfba6789a8edb4c82c400e06b5924a6f2b5d7";
            assert!(headers.iter().any(|(_, value)| value.ends_with(signature)), "{headers:?}");
        }
    }
}
