//! Makes the client of an S3 bucket from the `AWS_` variables.

use std::time::Duration;

use caisson_model::{Error, Result};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key};
use object_store::{BackoffConfig, ClientConfigKey, RetryConfig};
use reqwest::Url;
use rustls::crypto::ring::{self, kx_group};

/// Any of these says where credentials come from.
const CREDENTIALS: [Key; 6] = [
    Key::AccessKeyId,
    Key::WebIdentityTokenFile,
    Key::ContainerCredentialsRelativeUri,
    Key::ContainerCredentialsFullUri,
    Key::MetadataEndpoint,
    Key::SkipSignature,
];

/// The client, and the host and port that it calls.
pub(crate) fn client(
    bucket: &str,
    variables: impl Iterator<Item = (String, String)>,
) -> Result<(AmazonS3, (String, u16))> {
    let mut builder = AmazonS3Builder::new();
    for (name, value) in variables.filter(|(name, _)| name.starts_with("AWS_")) {
        // A Kubernetes secret often ends with a newline, which no header can hold.
        let value = value.trim();
        let Ok(key) = name.to_ascii_lowercase().parse() else { continue };
        if matches!(key, Key::AccessKeyId | Key::Token | Key::Region | Key::DefaultRegion)
            && !value.bytes().all(|byte| byte.is_ascii_graphic())
        {
            return Err(Error::invalid(format!("{name} must be one word of ASCII")));
        }
        if !value.is_empty() {
            builder = builder.with_config(key, value);
        }
    }
    let endpoint = endpoint(&builder, bucket)?;
    let is_set = |builder: &AmazonS3Builder, key| builder.get_config_value(&key).is_some();
    if endpoint.scheme() == "https" {
        // TLS guards the body already, and its digest would be computed on an async worker.
        builder = builder.with_unsigned_payload(true);
    } else if is_set(&builder, Key::AccessKeyId) {
        // Nothing will use TLS, so a host without CA certificates must do.
        builder = builder.with_config(Key::Client(ClientConfigKey::NoSystemCertificates), "true");
    }
    install_tls_provider();
    let client = builder.with_bucket_name(bucket).with_retry(retries()).build();
    let host = endpoint.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned();
    Ok((client.map_err(Error::invalid)?, (host, endpoint.port_or_known_default().unwrap_or(443))))
}

fn endpoint(builder: &AmazonS3Builder, bucket: &str) -> Result<Url> {
    let get = |key| builder.get_config_value(&key);
    let is_on = |key| {
        let words = ["1", "true", "on", "yes", "y"];
        get(key).is_some_and(|value| words.contains(&&*value.to_ascii_lowercase()))
    };
    let Some(given) = get(Key::S3Endpoint).or_else(|| get(Key::Endpoint)) else {
        let region = get(Key::Region).unwrap_or_else(|| "us-east-1".into());
        let own =
            if is_on(Key::VirtualHostedStyleRequest) { format!("{bucket}.") } else { "".into() };
        return Url::parse(&format!("https://{own}s3.{region}.amazonaws.com"))
            .map_err(|_| Error::invalid("AWS_REGION is not the name of a region"));
    };
    let is_plain = given.bytes().all(|byte| byte.is_ascii_graphic());
    let url =
        Url::parse(&given).ok().filter(|it| is_plain && ["http", "https"].contains(&it.scheme()));
    let url = url.ok_or_else(|| Error::invalid("AWS_ENDPOINT_URL must be an http or https URL"))?;
    if url.scheme() == "http" && !is_on(Key::Client(ClientConfigKey::AllowHttp)) {
        return Err(Error::invalid("AWS_ENDPOINT_URL is not https; set AWS_ALLOW_HTTP=true"));
    }
    // The client would ask the cloud's metadata service, and send what it gets to this endpoint.
    let is_named = |key| if key == Key::SkipSignature { is_on(key) } else { get(key).is_some() };
    if !CREDENTIALS.into_iter().any(is_named) {
        return Err(Error::invalid(
            "AWS_ENDPOINT_URL is set without credentials; set AWS_ACCESS_KEY_ID and \
             AWS_SECRET_ACCESS_KEY, or AWS_METADATA_ENDPOINT to use the instance's role",
        ));
    }
    Ok(url)
}

/// reqwest takes the process's provider, and panics if there is none.
fn install_tls_provider() {
    #[allow(deprecated, reason = "the whole product uses ring, which has no post-quantum suite")]
    let mut provider = ring::default_provider();
    // The default leads with P-384, which is slow.
    provider.kx_groups = vec![kx_group::X25519, kx_group::SECP256R1, kx_group::SECP384R1];
    // One that an embedding program has installed stays.
    let _ = provider.install_default();
}

/// A caller is waiting, so these end within seconds.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig {
        init_backoff: Duration::from_millis(100),
        max_backoff: Duration::from_secs(1),
        base: 2.0,
    };
    RetryConfig { backoff, max_retries: 5, retry_timeout: Duration::from_secs(60) }
}
