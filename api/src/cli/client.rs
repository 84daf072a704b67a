//! A client of the HTTP API.

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};

use axum::body::Body;
use bytes::Bytes;
use caisson_egress::{Dialer, UpstreamConfig};
use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, HOST, UPGRADE};
use http::request::Builder;
use http::{HeaderValue, Method, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite};
use tokio_rustls::TlsConnector;
use tokio_util::io::StreamReader;

use crate::error::{Code, Error, Result};
use crate::http::Problem;
use crate::model::Page;
use crate::{ByteStream, Caisson};

const PIPE: usize = 256 << 10;

#[derive(Clone)]
pub(super) enum Client {
    /// An engine in this process.
    Own(Caisson),
    Remote {
        url: Uri,
        /// The one address to connect to, whatever else the URL's name resolves to.
        pinned: Option<SocketAddr>,
        authorization: HeaderValue,
        tls: Option<TlsConnector>,
    },
}

/// One server-sent event.
pub(super) struct Sent {
    pub name: String,
    pub data: String,
}

/// Text as one segment of a path, or one value in a query.
pub(super) fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The route of a sandbox.
pub(super) fn sandbox(key: &str) -> String {
    format!("/sandboxes/{}", escape(key))
}

/// The route of a list, narrowed to these labels.
pub(super) fn labelled(route: &str, labels: &[(String, String)]) -> String {
    let each =
        labels.iter().map(|(key, value)| format!("label={}", escape(&format!("{key}={value}"))));
    format!("{route}?{}", each.collect::<Vec<_>>().join("&"))
}

/// A daemon's URL. With no scheme it is plain HTTP only on loopback, so that a token does not
/// cross a network in the clear unasked.
pub(super) fn daemon_url(text: &str) -> Result<Uri> {
    let parse = |full: &str| {
        let url = full.parse::<Uri>().ok();
        url.filter(|url| matches!(url.scheme_str(), Some("http" | "https")))
            .ok_or_else(|| Error::invalid(format!("CAISSON_URL {text:?} is not an http(s):// URL")))
    };
    if text.contains("://") {
        return parse(text);
    }
    let plain = parse(&format!("http://{text}"))?;
    let (host, _) = endpoint(&plain);
    let loopback = host.eq_ignore_ascii_case("localhost")
        || host.parse().is_ok_and(|address: IpAddr| address.to_canonical().is_loopback());
    if loopback { Ok(plain) } else { parse(&format!("https://{text}")) }
}

/// The host, without brackets, and the port.
pub(super) fn endpoint(url: &Uri) -> (&str, u16) {
    let usual = if url.scheme_str() == Some("https") { 443 } else { 80 };
    (url.host().unwrap_or("").trim_matches(['[', ']']), url.port_u16().unwrap_or(usual))
}

impl Client {
    pub fn remote(url: Uri, pinned: Option<SocketAddr>, token: &str) -> Result<Self> {
        let authorization = format!("Bearer {token}").parse();
        let authorization =
            authorization.map_err(|_| Error::invalid("the token is not printable text"))?;
        let tls = (url.scheme_str() == Some("https")).then(connector).transpose()?;
        Ok(Self::Remote { url, pinned, authorization, tls })
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        json(self.send(Method::GET, route, Body::empty()).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        json(self.send(Method::POST, route, serde_json::to_vec(body)?).await?).await
    }

    /// A call whose answer does not matter, if it is a success.
    pub async fn tell(&self, method: Method, route: &str, body: &impl Serialize) -> Result<()> {
        self.send(method, route, serde_json::to_vec(body)?).await.map(drop)
    }

    pub async fn delete(&self, route: &str) -> Result<()> {
        self.send(Method::DELETE, route, Body::empty()).await.map(drop)
    }

    /// Every page of a list, as one.
    pub async fn list<T: DeserializeOwned>(&self, route: &str) -> Result<Page<T>> {
        let mut all: Page<T> = self.get(route).await?;
        while let Some(next) = all.next.take() {
            let joint = if route.contains('?') { '&' } else { '?' };
            let page: Page<T> = self.get(&format!("{route}{joint}after={}", escape(&next))).await?;
            all.items.extend(page.items);
            all.next = page.next;
        }
        Ok(all)
    }

    pub async fn download(&self, route: &str) -> Result<ByteStream> {
        Ok(bytes(self.send(Method::GET, route, Body::empty()).await?))
    }

    /// Follows a route's server-sent events. An `error` event becomes an error.
    pub async fn events(&self, route: &str) -> Result<BoxStream<'static, Result<Sent>>> {
        let request = Request::builder().header(ACCEPT, "text/event-stream");
        let body = bytes(self.exchange(request, route, Body::empty()).await?);
        let lines = StreamReader::new(body.map_err(std::io::Error::other)).lines();
        let events = stream::try_unfold(lines, async |mut lines| {
            let mut sent = Sent { name: String::new(), data: String::new() };
            while let Some(line) = lines.next_line().await? {
                match line.split_once(':') {
                    Some(("event", name)) => sent.name = name.trim().into(),
                    Some(("data", data)) => sent.data = data.trim().into(),
                    None if sent.name == "error" => {
                        return Err(serde_json::from_str::<Problem>(&sent.data)?.into());
                    }
                    None if !sent.data.is_empty() => return Ok(Some((sent, lines))),
                    _ => {}
                }
            }
            Ok(None)
        });
        Ok(events.boxed())
    }

    /// The connection, once the route has switched it to `protocol`.
    pub async fn upgrade(
        &self,
        request: Builder,
        route: &str,
        protocol: &str,
    ) -> Result<TokioIo<Upgraded>> {
        let request = request.header(CONNECTION, "upgrade").header(UPGRADE, protocol);
        let response = self.exchange(request, route, Body::empty()).await?;
        Ok(TokioIo::new(hyper::upgrade::on(response).await.map_err(broken)?))
    }

    /// Sends a request to a route under `/v1`. A problem becomes an error.
    pub async fn send(
        &self,
        method: Method,
        route: &str,
        body: impl Into<Body>,
    ) -> Result<Response<Incoming>> {
        self.exchange(Request::builder().method(method), route, body.into()).await
    }

    async fn exchange(
        &self,
        request: Builder,
        route: &str,
        body: Body,
    ) -> Result<Response<Incoming>> {
        let response = match self {
            Self::Own(caisson) => {
                let (ours, theirs) = tokio::io::duplex(PIPE);
                let caisson = caisson.clone();
                tokio::spawn(async move { caisson.serve_connection(theirs).await });
                over(ours, request.uri(format!("/v1{route}")).header(HOST, "caisson"), body).await?
            }
            Self::Remote { url, pinned, authorization, tls } => {
                let (host, port) = endpoint(url);
                let stream = connect(url, *pinned).await.map_err(|error| {
                    let message = format!(
                        "cannot reach the daemon at {url}: {error}; is `caisson serve` running?"
                    );
                    Error::new(Code::Unavailable, message)
                })?;
                let request =
                    request.uri(format!("{}/v1{route}", url.path().trim_end_matches('/')));
                let request = request
                    .header(HOST, format!("{}:{port}", url.host().unwrap_or("")))
                    .header(AUTHORIZATION, authorization);
                match tls {
                    Some(tls) => over(secure(tls, host, stream).await?, request, body).await?,
                    None => over(stream, request, body).await?,
                }
            }
        };
        let status = response.status();
        if status.is_success() || status.is_informational() {
            return Ok(response);
        }
        let foreign = |_| {
            Error::new(Code::Unavailable, format!("the server answered {status}; is it caisson?"))
        };
        Err(json::<Problem>(response).await.map_or_else(foreign, Error::from))
    }
}

async fn connect(url: &Uri, pinned: Option<SocketAddr>) -> std::io::Result<tokio::net::TcpStream> {
    let stream = match pinned {
        Some(address) => tokio::net::TcpStream::connect(address).await?,
        None => tokio::net::TcpStream::connect(endpoint(url)).await?,
    };
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Trusts the system's roots, and those in `SSL_CERT_FILE`.
fn connector() -> Result<TlsConnector> {
    let variable = |name: &str| std::env::var(name).ok().filter(|_| name == "SSL_CERT_FILE");
    let dialer = Dialer::with_environment(&UpstreamConfig::default(), variable);
    Ok(dialer.map_err(Error::invalid)?.tls_config().into())
}

async fn secure(
    tls: &TlsConnector,
    host: &str,
    stream: tokio::net::TcpStream,
) -> Result<tokio_rustls::client::TlsStream<tokio::net::TcpStream>> {
    let name = host.to_owned().try_into().map_err(Error::invalid)?;
    tls.connect(name, stream).await.map_err(|error| {
        let message = format!(
            "TLS with the daemon failed: {error}; CAISSON_URL must have a name in its certificate, \
             which is not itself a CA's, and SSL_CERT_FILE can name the issuer. For a daemon \
             without TLS, start CAISSON_URL with http://"
        );
        Error::new(Code::Unavailable, message)
    })
}

async fn over(
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    request: Builder,
    body: Body,
) -> Result<Response<Incoming>> {
    let request = request.body(body).map_err(Error::invalid)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(broken)?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await.map_err(|error| {
        // If it was our own body that failed, that is the cause.
        let mut causes =
            std::iter::successors(Some(&error as &dyn std::error::Error), |e| e.source());
        causes
            .find_map(|cause| cause.downcast_ref::<Error>().cloned())
            .unwrap_or_else(|| broken(&error))
    })
}

pub(super) async fn json<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T> {
    let text: Bytes = response.into_body().collect().await.map_err(broken)?.to_bytes();
    serde_json::from_slice(&text)
        .map_err(|error| Error::internal(format!("the daemon's answer is unreadable: {error}")))
}

fn bytes(response: Response<Incoming>) -> ByteStream {
    response.into_body().into_data_stream().map_err(broken).boxed()
}

pub(super) fn broken(error: impl Display) -> Error {
    Error::new(Code::Unavailable, format!("the connection to the daemon broke: {error}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_url_with_no_scheme_is_plain_only_on_loopback() {
        for (text, scheme) in [
            ("127.0.0.1:7575", "http"),
            ("[::1]:7575", "http"),
            ("LocalHost:7575/prefix", "http"),
            ("other.test:7575", "https"),
            ("192.0.2.1:7575", "https"),
            ("http://other.test:7575", "http"),
        ] {
            assert_eq!(daemon_url(text).unwrap().scheme_str(), Some(scheme), "{text}");
        }
    }
}
