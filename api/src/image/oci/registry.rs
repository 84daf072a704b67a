//! One repository in a registry: its manifests and blobs, and what its failures mean.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use oci_client::client::{
    BlobResponse, Certificate, CertificateEncoding, ClientConfig, ClientProtocol,
};
use oci_client::errors::{OciDistributionError as Fault, OciErrorCode};
use oci_client::manifest::{
    IMAGE_MANIFEST_LIST_MEDIA_TYPE, IMAGE_MANIFEST_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::Order;
use super::credentials::{self, Login};
use super::digest::Digest;
use super::document::{self, Descriptor, Document};
use super::tunnel::{self, Reach, Tunnel};
use crate::engine::Engine;
use crate::error::{Code, Error, Result};

const MANIFEST_TYPES: [&str; 4] = [
    OCI_IMAGE_INDEX_MEDIA_TYPE,
    OCI_IMAGE_MEDIA_TYPE,
    IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    IMAGE_MANIFEST_MEDIA_TYPE,
];
/// How long a registry may be silent.
const PATIENCE: Duration = Duration::from_secs(60);
/// How rustls describes a server that answers in plain HTTP.
const NOT_TLS: &str = "InvalidContentType";

pub(super) struct Registry {
    client: Client,
    image: Reference,
    login: Option<Login>,
    tunnel: Tunnel,
}

impl Registry {
    /// Logs in, and gives the digest and the document that `image` names.
    pub async fn open(
        engine: &Engine,
        order: &Order,
        image: Reference,
    ) -> Result<(Self, Digest, Document)> {
        let login = credentials::find(engine, order, &image).await?;
        let operator = order.caller.scope().is_none();
        let reach = if operator { Reach::Private } else { Reach::Public };
        let local = tunnel::is_loopback(image.registry().split(':').next().unwrap_or_default());
        let mut registry = Self::new(engine, image.clone(), login, reach).await?;
        match registry.log_in().await {
            Err(error) if operator && local && error.to_string().contains(NOT_TLS) => {
                registry = Self::new(engine, image, None, Reach::PlainLoopback).await?;
            }
            other => other?,
        }
        let (digest, bytes) = match registry.image.digest() {
            Some(digest) => {
                let digest = Digest::try_from(digest.to_owned())?;
                (digest.clone(), registry.manifest(&digest).await?)
            }
            None => registry.fetch(&registry.image).await.map(|it| (Digest::of(&it), it))?,
        };
        Ok((registry, digest, Document::parse(&bytes)?))
    }

    async fn new(
        engine: &Engine,
        image: Reference,
        login: Option<Login>,
        reach: Reach,
    ) -> Result<Self> {
        let tunnel = Tunnel::open(engine.dialer.clone(), reach).await?;
        let (dialer, proxy) = (engine.dialer.clone(), tunnel.url.clone());
        let client = tokio::task::spawn_blocking(move || {
            // The client takes the process's default. One that an embedding program has set stays.
            let _ = caisson_egress::tls_provider().install_default();
            let root = |der: &Vec<u8>| Certificate {
                encoding: CertificateEncoding::Der,
                data: der.clone(),
            };
            let plain = reach == Reach::PlainLoopback;
            Client::try_from(ClientConfig {
                protocol: if plain { ClientProtocol::Http } else { ClientProtocol::Https },
                tls_certs_only: dialer.roots().iter().map(root).collect(),
                https_proxy: Some(proxy.clone()),
                http_proxy: Some(proxy),
                connect_timeout: Some(PATIENCE),
                read_timeout: Some(PATIENCE),
                user_agent: concat!("caisson/", env!("CARGO_PKG_VERSION")),
                ..ClientConfig::default()
            })
        });
        // The library panics on a host that has no roots of its own, though it will not use them.
        let rootless = "the host has no CA certificates; install the package ca-certificates";
        let client = client.await.map_err(|_| Error::new(Code::Unavailable, rootless))?;
        let client = client.map_err(|error| Error::internal(cause(&error)))?;
        Ok(Self { client, image, login, tunnel })
    }

    /// The client would do this unasked, but would hide a failure and go on without a login.
    async fn log_in(&self) -> Result<()> {
        let done = self.client.auth(&self.image, self.auth(), RegistryOperation::Pull).await;
        done.map(drop).map_err(|fault| self.explain(fault, "the repository"))
    }

    pub async fn manifest(&self, digest: &Digest) -> Result<Vec<u8>> {
        let bytes = self.fetch(&self.image.clone_with_digest(digest.to_string())).await?;
        digest.verify(&bytes).map(|()| bytes)
    }

    async fn fetch(&self, image: &Reference) -> Result<Vec<u8>> {
        let fetched = self.client.pull_manifest_raw(image, self.auth(), &MANIFEST_TYPES).await;
        let what = match image.digest() {
            Some(digest) => format!("the digest {digest}"),
            None => format!("the tag {:?}", image.tag().unwrap_or_default()),
        };
        Ok(fetched.map_err(|fault| self.explain(fault, &what))?.0.into())
    }

    pub async fn config(&self, entry: &Descriptor) -> Result<Vec<u8>> {
        document::check_size(entry.size)?;
        let (mut config, (_, mut bytes)) = (Vec::new(), self.blob(&entry.digest, 0).await?);
        while (config.len() as u64) < entry.size
            && let Some(piece) = bytes.try_next().await?
        {
            config.extend_from_slice(&piece);
        }
        entry.digest.verify(&config).map(|()| config)
    }

    /// A blob's bytes, unverified, and where they start: at `offset` if the registry obliges.
    /// Only the registry is asked, never a URL that a manifest gives for a layer.
    pub async fn blob(
        &self,
        digest: &Digest,
        offset: u64,
    ) -> Result<(u64, BoxStream<'_, Result<Bytes>>)> {
        let (Self { client, image, .. }, name) = (self, digest.to_string());
        let answer = match offset {
            0 => client.pull_blob_stream(image, name.as_str()).await.map(BlobResponse::Full),
            _ => client.pull_blob_stream_partial(image, name.as_str(), offset, None).await,
        };
        let (start, body) = match answer.map_err(|it| self.explain(it, &format!("blob {name}")))? {
            BlobResponse::Full(body) => (0, body),
            BlobResponse::Partial(body) => (offset, body),
        };
        let broken = move |error: std::io::Error| {
            let why = cause(&error);
            let message = format!("the download of {name} broke ({why}); pull again to resume it");
            Error::new(Code::UpstreamFailed, message)
        };
        Ok((start, body.stream.inspect_ok(|_| self.tunnel.taken()).map_err(broken).boxed()))
    }

    fn auth(&self) -> &RegistryAuth {
        self.login.as_ref().map_or(&RegistryAuth::Anonymous, |login| &login.auth)
    }

    /// Says what went wrong in asking for `what`.
    fn explain(&self, fault: Fault, what: &str) -> Error {
        let (host, repository) = (self.image.registry(), self.image.repository());
        let failed = |why: String| Error::new(Code::UpstreamFailed, format!("{host}: {why}"));
        let missing = || {
            Error::new(Code::NotFound, format!("{what} was not found in {repository} at {host}"))
        };
        let refused = || {
            Error::invalid(match &self.login {
                Some(Login { origin, .. }) => {
                    format!("{host} refused the credentials in {origin} for {repository}")
                }
                None => format!(
                    "{host} wants credentials for {repository}, or has no such repository; \
                     use `docker login`, or give a secret that holds USER:PASSWORD"
                ),
            })
        };
        match fault {
            Fault::AuthenticationFailure(_)
            | Fault::UnauthorizedError { .. }
            | Fault::ServerError { code: 403, .. } => refused(),
            Fault::ServerError { code: 404, .. } => missing(),
            // The body and the URL are left out: either may hold a token.
            Fault::ServerError { code, .. } => failed(format!("it answered {code} for {what}")),
            Fault::RegistryError { envelope, .. } => match envelope.errors.first() {
                Some(error) => match error.code {
                    OciErrorCode::Denied | OciErrorCode::Unauthorized => refused(),
                    OciErrorCode::ManifestUnknown
                    | OciErrorCode::NameUnknown
                    | OciErrorCode::BlobUnknown
                    | OciErrorCode::NotFound => missing(),
                    _ => failed(error.message.clone()),
                },
                None => failed(format!("it refused {what}")),
            },
            Fault::DigestError(error) => {
                Error::new(Code::Corrupt, format!("{what} is damaged or was altered: {error}"))
            }
            Fault::RegistryTokenDecodeError(_) => failed("its token is malformed".into()),
            Fault::RequestError(error) => self.tunnel.refusal().unwrap_or_else(|| {
                failed(match cause(&error.without_url()) {
                    why if why.contains(NOT_TLS) => format!("it does not speak TLS ({NOT_TLS})"),
                    why if why.contains("UnknownIssuer") => {
                        "its certificate is not trusted; add its CA to upstream.ca_files".into()
                    }
                    why => why,
                })
            }),
            other => failed(other.to_string()),
        }
    }
}

/// The errors around it only name the layers of the HTTP client.
fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}
