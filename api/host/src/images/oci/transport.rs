//! A pull's only way out: a `GET` that follows redirects, and is sent again if the server is busy.
//!
//! The host's dialer judges each connection. Every answer is hostile, so each read is bounded.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use caisson_egress::Dialer;
use caisson_model::{ByteStream, Code, Error, Result};
use caisson_policy::{Reason, Target};
use futures_util::stream::{self, StreamExt, TryStreamExt};
use http::header::{AUTHORIZATION, HOST, HeaderName, LOCATION, RETRY_AFTER, USER_AGENT};
use http::{HeaderMap, Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty};
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use url::{Position, Url};

/// How often one request is sent, and one download resumed.
pub(super) const ATTEMPTS: u32 = 5;
/// The wait for a server that names none. It doubles at each attempt.
const FIRST_WAIT: Duration = Duration::from_millis(500);
/// The longest that one request waits between its attempts, in all.
const MAX_WAIT: Duration = Duration::from_secs(60);
const MAX_SILENCE: Duration = Duration::from_secs(60);
const MAX_REDIRECTS: usize = 10;
/// In the error for a server that answers a handshake in plain HTTP.
pub(super) const NOT_TLS: &str = "does not speak TLS";

pub(super) struct Transport {
    pub dialer: Arc<Dialer>,
    pub reach: Reach,
}

/// Where a pull may go.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Public addresses, and the ports that `[upstream.hosts]` opens to a key, with TLS.
    Public,
    /// Private addresses too.
    Private,
    /// And loopback without TLS, which is for a pull that has no login.
    PlainLoopback,
}

pub(super) struct Answer {
    /// Where the redirects ended. Only its host may be shown: the rest can hold a token.
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    body: Incoming,
}

enum Fault {
    /// The connection ended before an answer. Another may do better.
    Broken(Error),
    Final(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl Transport {
    /// The first answer that neither redirects nor says to come back later.
    pub async fn get(&self, url: &Url, headers: &HeaderMap) -> Result<Answer> {
        let (mut attempt, mut waited) = (1, Duration::ZERO);
        loop {
            let (asked, error) = match self.follow(url, headers).await {
                Ok(answer) if answer.is_busy() => (answer.retry_after(), answer.busy()),
                Ok(answer) => return Ok(answer),
                Err(Fault::Broken(error)) => (None, error),
                Err(Fault::Final(error)) => return Err(error),
            };
            let wait = asked.unwrap_or(FIRST_WAIT * 2_u32.pow(attempt - 1));
            waited = waited.saturating_add(wait);
            if attempt == ATTEMPTS || waited > MAX_WAIT {
                return Err(error);
            }
            sleep(wait).await;
            attempt += 1;
        }
    }

    async fn follow(&self, first: &Url, headers: &HeaderMap) -> Result<Answer, Fault> {
        let (mut url, mut headers) = (first.clone(), headers.clone());
        for _ in 0..=MAX_REDIRECTS {
            let sent = timeout(MAX_SILENCE, self.send(&url, &headers)).await;
            let (head, body) = sent.map_err(|_| failed(&url, silent()))??.into_parts();
            let answer = Answer { url, status: head.status, headers: head.headers, body };
            let Some(next) = answer.header(LOCATION).filter(|_| answer.status.is_redirection())
            else {
                return Ok(answer);
            };
            let malformed = |_| failed(&answer.url, "its redirect is malformed");
            url = answer.url.join(next).map_err(malformed)?;
            if url.origin() != first.origin() {
                headers.remove(AUTHORIZATION);
            }
        }
        Err(failed(first, format!("it redirects over {MAX_REDIRECTS} times")).into())
    }

    async fn send(&self, url: &Url, headers: &HeaderMap) -> Result<Response<Incoming>, Fault> {
        let stream = self.dial(url).await?;
        if url.scheme() != "https" {
            return exchange(stream, url, headers).await;
        }
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let name = host.to_owned().try_into().map_err(|error| failed(url, error))?;
        let secured = TlsConnector::from(self.dialer.tls_config()).connect(name, stream).await;
        exchange(secured.map_err(|error| handshake_failed(url, &error))?, url, headers).await
    }

    async fn dial(&self, url: &Url) -> Result<TcpStream> {
        let host = url.host_str().unwrap_or_default();
        let may_be_plain = self.reach == Reach::PlainLoopback && is_loopback(host);
        if !(url.scheme() == "https" || url.scheme() == "http" && may_be_plain) {
            let message = format!("the registry points to {host} without TLS");
            return Err(Error::new(Code::UpstreamFailed, message));
        }
        let host = host.parse().map_err(Error::invalid)?;
        let target = Target { host, port: url.port_or_known_default().unwrap_or_default() };
        let dialled = match self.reach {
            Reach::Public => self.dialer.dial_for_key(&target, false, |_| Ok(())).await,
            Reach::Private | Reach::PlainLoopback => self.dialer.dial(&target, true).await,
        };
        match dialled {
            Ok((stream, _)) => Ok(stream),
            Err(error) => Err(match error.reason {
                Reason::PrivateAddress => Error::new(
                    Code::Forbidden,
                    format!("{}; pulling from there needs the operator's token", error.message),
                ),
                Reason::ForbiddenAddress | Reason::PortNotAllowed => {
                    Error::new(Code::Forbidden, error.message)
                }
                _ => Error::new(Code::UpstreamFailed, error.message),
            }),
        }
    }
}

impl Answer {
    pub fn header(&self, name: HeaderName) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The body, or if it is longer, a little more than `most` bytes of it.
    pub async fn read(self, most: u64) -> Result<Vec<u8>> {
        let (mut all, mut pieces) = (Vec::new(), self.bytes());
        while all.len() as u64 <= most
            && let Some(piece) = pieces.try_next().await?
        {
            all.extend_from_slice(&piece);
        }
        Ok(all)
    }

    pub fn bytes(self) -> ByteStream {
        let start = (self.body.into_data_stream(), self.url);
        let pieces = stream::try_unfold(start, async |(mut body, url)| {
            let broke = |why: String| failed(&url, format!("the download broke ({why})"));
            let piece = timeout(MAX_SILENCE, body.try_next()).await.map_err(|_| broke(silent()))?;
            let piece = piece.map_err(|error| broke(cause(&error)))?;
            Ok(piece.map(|piece| (piece, (body, url))))
        });
        pieces.boxed()
    }

    fn is_busy(&self) -> bool {
        matches!(self.status.as_u16(), 408 | 429 | 500 | 502..=504)
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.header(RETRY_AFTER)?.trim();
        text.parse().ok().map(Duration::from_secs).or_else(|| {
            let date = httpdate::parse_http_date(text).ok()?;
            Some(date.duration_since(SystemTime::now()).unwrap_or_default())
        })
    }

    fn busy(&self) -> Error {
        let when = match self.retry_after().map(|wait| wait.as_secs()) {
            Some(seconds @ 1..) => format!("in {seconds} s"),
            _ => "later".into(),
        };
        let why = match self.status {
            StatusCode::TOO_MANY_REQUESTS => format!(
                "its rate limit is reached (429); try again {when}, or use a login with a higher limit"
            ),
            status => format!("it answers {status}; try again {when}"),
        };
        failed(&self.url, why)
    }
}

async fn exchange(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    url: &Url,
    headers: &HeaderMap,
) -> Result<Response<Incoming>, Fault> {
    let request = Request::get(&url[Position::BeforePath..Position::AfterQuery])
        .header(HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header(USER_AGENT, concat!("caisson/", env!("CARGO_PKG_VERSION")));
    let mut request = request.body(Empty::<Bytes>::new()).map_err(|error| failed(url, error))?;
    request.headers_mut().extend(headers.clone());
    let broken = |error: hyper::Error| Fault::Broken(failed(url, cause(&error)));
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection);
    sender.send_request(request).await.map_err(broken)
}

fn handshake_failed(url: &Url, error: &io::Error) -> Fault {
    use rustls::{CertificateError, Error as Tls, InvalidMessage};
    Fault::Final(match error.get_ref().and_then(|inner| inner.downcast_ref()) {
        Some(Tls::InvalidMessage(InvalidMessage::InvalidContentType)) => {
            failed(url, format!("it {NOT_TLS}"))
        }
        Some(Tls::InvalidCertificate(CertificateError::UnknownIssuer)) => {
            failed(url, "its certificate is not trusted; add its CA to upstream.ca_files")
        }
        Some(other) => failed(url, other),
        None => return Fault::Broken(failed(url, error)),
    })
}

/// The error for what the server at `url` did.
pub(super) fn failed(url: &Url, why: impl std::fmt::Display) -> Error {
    let host = &url[Position::BeforeHost..Position::AfterPort];
    Error::new(Code::UpstreamFailed, format!("{host}: {why}"))
}

pub(super) fn is_loopback(host: &str) -> bool {
    host == "localhost" || host.parse().is_ok_and(|ip: Ipv4Addr| ip.is_loopback())
}

fn silent() -> String {
    format!("it was silent for {} s", MAX_SILENCE.as_secs())
}

/// The errors around it only name the layers of the HTTP client.
fn cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), cause)
}

#[cfg(test)]
mod tests {
    use caisson_egress::UpstreamConfig;

    use super::*;

    #[tokio::test]
    async fn a_pull_reaches_only_what_its_caller_may() {
        let mut config = UpstreamConfig::default();
        config.hosts.insert("listed.test".parse().unwrap(), Ipv4Addr::LOCALHOST.into());
        let dialer = Arc::new(Dialer::with_environment(&config, |_| None).unwrap());
        for (reach, start, refusal) in [
            (Reach::Public, "https://127.0.0.1", Some("needs the operator's token")),
            (Reach::Public, "https://listed.test", Some("not among the ports [80, 443]")),
            (Reach::Private, "http://127.0.0.1", Some("without TLS")),
            (Reach::PlainLoopback, "http://listed.test", Some("without TLS")),
            (Reach::Private, "https://listed.test", None),
            (Reach::PlainLoopback, "http://127.0.0.1", None),
        ] {
            let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
            let url = format!("{start}:{}", server.local_addr().unwrap().port()).parse().unwrap();
            let dialled = Transport { dialer: dialer.clone(), reach }.dial(&url).await;
            if let Some(why) = refusal {
                assert!(dialled.unwrap_err().to_string().contains(why), "{url}");
                server.set_nonblocking(true).unwrap();
            } else {
                dialled.unwrap();
            }
            assert_eq!(server.accept().is_ok(), refusal.is_none(), "{url}");
        }
    }
}
