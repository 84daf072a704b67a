//! Reads the start of a page from a registry, as the daemon itself.

use bytes::Bytes;
use caisson_egress::{Connection, Dialer, Purpose, Relays};
use caisson_policy::Target;
use http::header::{ACCEPT, AUTHORIZATION, HOST, LOCATION, USER_AGENT};
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

use crate::registry_url::RegistryUrl;

/// Bytes of a page that are read. The list of all of an index's projects can be far longer.
const MAX_PAGE: usize = 128 << 10;
const MAX_REDIRECTS: usize = 3;

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The index answers, but keeps back what was asked for, as a private one does from a stranger.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct MayNeedLogin(pub &'static str);

pub(crate) struct Page {
    /// Where it was found, after redirects.
    pub url: Url,
    pub text: String,
}

struct Answer {
    status: StatusCode,
    location: Option<String>,
    body: Vec<u8>,
}

/// The page at `url`, which is on `index`'s host, or `None` if there is none. A redirect is followed
/// only on that host: the credential and the leave to be private are for it alone.
pub(crate) async fn get(
    dialer: &Dialer,
    index: &RegistryUrl,
    mut url: Url,
) -> Result<Option<Page>, Failure> {
    for _ in 0..=MAX_REDIRECTS {
        if url.origin() != index.url.origin() {
            return Err(MayNeedLogin("it points to another host").into());
        }
        match exchange(dialer, index, &url).await? {
            Answer { status, location: Some(next), .. } if status.is_redirection() => {
                url = url.join(&next)?;
            }
            Answer { status: StatusCode::OK, body, .. } => {
                return Ok(Some(Page { url, text: String::from_utf8_lossy(&body).into_owned() }));
            }
            Answer { status: StatusCode::NOT_FOUND, .. } => return Ok(None),
            Answer { status: StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN, .. } => {
                return Err(MayNeedLogin(
                    "it wants a login, in its URL or as the grant's `secret`",
                )
                .into());
            }
            Answer { status, .. } => return Err(format!("it answers {status}").into()),
        }
    }
    Err(format!("it redirects more than {MAX_REDIRECTS} times").into())
}

async fn exchange(dialer: &Dialer, index: &RegistryUrl, url: &Url) -> Result<Answer, Failure> {
    let host = url.host_str().unwrap_or_default().parse()?;
    let target = Target { host, port: url.port_or_known_default().unwrap_or_default() };
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(ACCEPT, "text/html, */*;q=0.1")
        .header(USER_AGENT, "caisson");
    if url.scheme() == "http" {
        let (request, relays) = (request.body(Empty::new())?, Relays::default());
        let purpose = Purpose { private: true, for_key: false, http: Some(&relays) };
        return match dialer.open(&target, purpose, |_| Ok(())).await?.0 {
            Connection::Tcp(stream) => send(stream, request).await,
            Connection::Relayed(stream) => send(stream, request).await,
        };
    }
    let (stream, _) = dialer.dial(&target, true).await?;
    let name = ServerName::try_from(target.host.to_string())?;
    let stream = TlsConnector::from(dialer.tls_config()).connect(name, stream).await?;
    let request = match index.authorization() {
        Some(login) => request.header(AUTHORIZATION, login.expose()),
        None => request,
    };
    send(stream, request.body(Empty::new())?).await
}

async fn send(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    request: Request<Empty<Bytes>>,
) -> Result<Answer, Failure> {
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
    let answer = async {
        let (head, mut rest) = sender.send_request(request).await?.into_parts();
        let mut body = Vec::new();
        while body.len() < MAX_PAGE
            && let Some(frame) = rest.frame().await
        {
            body.extend_from_slice(&frame?.into_data().unwrap_or_default());
        }
        body.truncate(MAX_PAGE);
        let location =
            head.headers.get(LOCATION).and_then(|it| it.to_str().ok()).map(str::to_owned);
        Ok(Answer { status: head.status, location, body })
    };
    // The connection is driven here, not spawned, so that it ends with this call. If it fails, the
    // answer does too.
    let drive = async {
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! {
        answer = answer => answer,
        never = drive => never,
    }
}
