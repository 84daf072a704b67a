//! A client of the HTTP API, for the command line and the MCP server.
//!
//! It sends its token only to the address that it was given.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod advice;

use std::fmt::Display;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use caisson_model::wire::Problem;
use caisson_model::{ByteStream, Code, Error, Event, Page, Result};
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, StreamExt, TryStreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONNECTION, CONTENT_TYPE, HOST, UPGRADE};
use http::request::Builder;
use http::{HeaderValue, Method, Request, Response, Uri};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::upgrade::Upgraded;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ClientConfig;
use serde::Serialize;
use serde::de::DeserializeOwned;
use sse_stream::{Sse, SseStream};
use tokio::io::DuplexStream;
use tokio::net::TcpStream;
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt};

pub use crate::advice::Adviser;

const PIPE: usize = 256 << 10;

pub type Server = Arc<dyn Fn(DuplexStream) + Send + Sync>;
/// Called only for an `https` URL.
pub type Tls = fn() -> Result<Arc<ClientConfig>>;
type Connector = BoxCloneSyncService<Uri, MaybeHttpsStream<TokioIo<TcpStream>>, BoxError>;

#[derive(Clone)]
pub enum Client {
    /// A server in this process, which is given the other end of each connection.
    Own(Server),
    Remote {
        /// The daemon's URL, with no slash at its end.
        base: String,
        authorization: HeaderValue,
        /// It follows no redirect and knows no proxy, so only the daemon gets the token.
        http: Arc<legacy::Client<Connector, Body>>,
    },
}

/// One server-sent event.
pub struct Sent {
    pub name: String,
    pub data: String,
}

/// Text as one segment of a path, or one value in a query.
pub fn escape(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

/// The route of a sandbox.
pub fn sandbox(key: &str) -> String {
    format!("/sandboxes/{}", escape(key))
}

/// The route of a list, narrowed to these labels.
pub fn labelled(route: &str, labels: &[(String, String)]) -> String {
    let each =
        labels.iter().map(|(key, value)| format!("label={}", escape(&format!("{key}={value}"))));
    format!("{route}?{}", each.collect::<Vec<_>>().join("&"))
}

/// A daemon's URL. With no scheme it is plain HTTP only on loopback, so that a token does not
/// cross a network in the clear unasked.
pub fn daemon_url(text: &str) -> Result<Uri> {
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
pub fn endpoint(url: &Uri) -> (&str, u16) {
    let usual = if url.scheme_str() == Some("https") { 443 } else { 80 };
    (url.host().unwrap_or("").trim_matches(['[', ']']), url.port_u16().unwrap_or(usual))
}

impl Client {
    /// `pinned` is the one address to connect to, whatever else the URL's name resolves to.
    pub fn remote(url: Uri, pinned: Option<SocketAddr>, token: &str, tls: Tls) -> Result<Self> {
        let authorization = format!("Bearer {token}").parse();
        let authorization =
            authorization.map_err(|_| Error::invalid("the token is not printable text"))?;
        let (scheme, host) = (url.scheme_str().unwrap_or("http"), url.host().unwrap_or(""));
        let base =
            format!("{scheme}://{host}:{}{}", endpoint(&url).1, url.path().trim_end_matches('/'));
        // A kept connection may be closing as it is reused, and few calls are safe to repeat.
        let http = legacy::Client::builder(TokioExecutor::new())
            .pool_max_idle_per_host(0)
            .build(connector(url, pinned, tls)?);
        Ok(Self::Remote { base, authorization, http: Arc::new(http) })
    }

    pub async fn get<T: DeserializeOwned>(&self, route: &str) -> Result<T> {
        json(self.send(Method::GET, route, Body::empty()).await?).await
    }

    pub async fn post<T: DeserializeOwned>(&self, route: &str, body: &impl Serialize) -> Result<T> {
        json(self.send(Method::POST, route, serde_json::to_vec(body)?).await?).await
    }

    /// Posts JSON and then a tar, as the two parts of one body.
    pub async fn post_with_tar<T: DeserializeOwned>(
        &self,
        route: &str,
        first: &impl Serialize,
        tar: ByteStream,
    ) -> Result<T> {
        let boundary = caisson_model::random_hex::<20>()?;
        let head =
            |name| format!("--{boundary}\r\nContent-Disposition: form-data; name={name}\r\n\r\n");
        let before =
            format!("{}{}\r\n{}", head("json"), serde_json::to_string(first)?, head("tar"));
        let [before, after] = [before, format!("\r\n--{boundary}--\r\n")]
            .map(|text| futures_util::stream::iter([Ok(Bytes::from(text))]));
        let kind = format!("multipart/form-data; boundary={boundary}");
        let request = Request::builder().method(Method::POST).header(CONTENT_TYPE, kind);
        json(
            self.exchange(request, route, Body::from_stream(before.chain(tar).chain(after)))
                .await?,
        )
        .await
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

    /// A denial of the sandbox at this route as one line, with the narrowest remedy.
    pub async fn advise(&self, sandbox: &str, adviser: &Adviser, denial: &Event) -> String {
        adviser.line(denial, self.get(&format!("{sandbox}{}", Adviser::route(denial))).await.ok())
    }

    pub async fn download(&self, route: &str) -> Result<ByteStream> {
        Ok(bytes(self.send(Method::GET, route, Body::empty()).await?))
    }

    /// Follows a route's server-sent events. An `error` event becomes an error.
    pub async fn events(&self, route: &str) -> Result<BoxStream<'static, Result<Sent>>> {
        self.events_of(Request::builder(), route, Body::empty()).await
    }

    /// The same, for any request.
    pub async fn events_of(
        &self,
        request: Builder,
        route: &str,
        body: impl Into<Body>,
    ) -> Result<BoxStream<'static, Result<Sent>>> {
        let request = request.header(ACCEPT, "text/event-stream");
        let body = self.exchange(request, route, body.into()).await?.into_body();
        let events = SseStream::new(body).map_err(|error| broken(cause(&error)));
        let events = events.try_filter_map(async |Sse { event, data, .. }| {
            let name = event.unwrap_or_default();
            match data {
                Some(data) if name == "error" => {
                    Err(serde_json::from_str::<Problem>(&data)?.into())
                }
                data => Ok(data.map(|data| Sent { name, data })),
            }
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
        mut request: Builder,
        route: &str,
        body: Body,
    ) -> Result<Response<Incoming>> {
        // That is how OpenTelemetry hands a span to a child process.
        if let Ok(Ok(parent)) = std::env::var("TRACEPARENT").map(HeaderValue::try_from) {
            request = request.header("traceparent", parent);
        }
        let response = match self {
            Self::Own(server) => {
                let request = request.uri(format!("/v1{route}")).header(HOST, "caisson");
                let request = request.body(body).map_err(Error::invalid)?;
                let sent = send_in_memory(server, request).await;
                sent.map_err(|error| own_cause(&error).unwrap_or_else(|| broken(error)))?
            }
            Self::Remote { base, authorization, http } => {
                let request =
                    request.uri(format!("{base}/v1{route}")).header(AUTHORIZATION, authorization);
                http.request(request.body(body).map_err(Error::invalid)?).await.map_err(unsent)?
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

async fn send_in_memory(
    server: &Server,
    request: Request<Body>,
) -> hyper::Result<Response<Incoming>> {
    let (ours, theirs) = tokio::io::duplex(PIPE);
    server(theirs);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(ours)).await?;
    tokio::spawn(connection.with_upgrades());
    sender.send_request(request).await
}

fn connector(url: Uri, pinned: Option<SocketAddr>, tls: Tls) -> Result<Connector> {
    let secure = url.scheme_str() == Some("https");
    let tcp = tower::service_fn(move |_| connect(url.clone(), pinned).boxed());
    if !secure {
        return Ok(Connector::new(tcp.map_response(MaybeHttpsStream::Http).map_err(Into::into)));
    }
    Ok(Connector::new(HttpsConnector::from((tcp, tls()?))))
}

async fn connect(url: Uri, pinned: Option<SocketAddr>) -> Result<TokioIo<TcpStream>> {
    let stream = match pinned {
        Some(address) => TcpStream::connect(address).await,
        None => TcpStream::connect(endpoint(&url)).await,
    };
    stream.and_then(|stream| stream.set_nodelay(true).map(|()| TokioIo::new(stream))).map_err(
        |error| {
            let message =
                format!("cannot reach the daemon at {url}: {error}; is `caisson serve` running?");
            Error::new(Code::Unavailable, message)
        },
    )
}

fn unsent(error: legacy::Error) -> Error {
    match own_cause(&error) {
        Some(own) => own,
        None if error.is_connect() => {
            let message = format!(
                "TLS with the daemon failed: {}; CAISSON_URL must have a name in its certificate, \
                 which is not itself a CA's, and SSL_CERT_FILE can name the issuer. For a daemon \
                 without TLS, start CAISSON_URL with http://",
                cause(&error)
            );
            Error::new(Code::Unavailable, message)
        }
        None => broken(cause(&error)),
    }
}

/// The failure of [`connect`] or of the request's body, if that is behind `error`.
fn own_cause(error: &(dyn std::error::Error + 'static)) -> Option<Error> {
    std::iter::successors(Some(error), |error| error.source())
        .find_map(|cause| cause.downcast_ref().cloned())
}

/// What is behind an error that names only its kind.
fn cause(error: &dyn std::error::Error) -> &dyn std::error::Error {
    error.source().unwrap_or(error)
}

pub async fn json<T: DeserializeOwned>(response: Response<Incoming>) -> Result<T> {
    let text: Bytes = response.into_body().collect().await.map_err(broken)?.to_bytes();
    serde_json::from_slice(&text)
        .map_err(|error| Error::internal(format!("the daemon's answer is unreadable: {error}")))
}

fn bytes(response: Response<Incoming>) -> ByteStream {
    response.into_body().into_data_stream().map_err(broken).boxed()
}

pub fn broken(error: impl Display) -> Error {
    Error::new(Code::Unavailable, format!("the connection to the daemon broke: {error}"))
}

#[cfg(test)]
mod tests {
    use caisson_service::tls::client_config;
    use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;
    use tokio::task::JoinHandle;

    use super::*;

    /// A client that is pinned to a server which sends `answer`, and the head that it was sent.
    async fn answering(url: &str, answer: &str) -> (Client, JoinHandle<String>) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, answer) = (listener.local_addr().unwrap(), answer.to_owned());
        let head = tokio::spawn(async move {
            let mut stream = BufReader::new(listener.accept().await.unwrap().0);
            stream.fill_buf().await.unwrap();
            stream.write_all(answer.as_bytes()).await.unwrap();
            String::from_utf8_lossy(stream.buffer()).into_owned()
        });
        (Client::remote(url.parse().unwrap(), Some(address), "token", client_config).unwrap(), head)
    }

    #[tokio::test]
    async fn the_token_goes_to_the_pinned_address_and_follows_no_redirect() {
        let moved = "HTTP/1.1 307 Moved\r\nlocation: /other\r\ncontent-length: 0\r\n\r\n";
        let (client, head) = answering("http://localhost:1/prefix/", moved).await;
        let error = client.delete("/x").await.unwrap_err().to_string();
        assert!(error.contains("answered 307 Temporary Redirect; is it caisson?"), "{error}");
        let head = head.await.unwrap();
        for line in
            ["DELETE /prefix/v1/x HTTP/1.1", "host: localhost:1", "authorization: Bearer token"]
        {
            assert!(head.lines().any(|sent| sent == line), "{head}");
        }
    }

    #[tokio::test]
    async fn a_failure_says_how_far_the_call_came() {
        let fails = async |client: &Client, start: &str| {
            let error = client.delete("/x").await.unwrap_err().to_string();
            assert!(error.starts_with(start) && !error.contains("client error"), "{error}");
        };
        let (client, server) = answering("http://localhost", "").await;
        fails(&client, "the connection to the daemon broke: connection closed").await;
        server.await.unwrap();
        fails(&client, "cannot reach the daemon at http://localhost/: Connection refused").await;
        let (client, _) = answering("https://localhost", "HTTP/1.1 400 Bad\r\n\r\n").await;
        fails(&client, "TLS with the daemon failed: received corrupt message").await;
    }

    #[tokio::test]
    async fn a_body_that_fails_is_the_cause() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = daemon_url(&listener.local_addr().unwrap().to_string()).unwrap();
        let pieces = futures_util::stream::iter([Err::<Bytes, _>(Error::invalid("no such file"))]);
        let client = Client::remote(url, None, "token", client_config).unwrap();
        let sent = client.send(Method::PUT, "/x", Body::from_stream(pieces)).await;
        assert_eq!(sent.unwrap_err().to_string(), "no such file");
    }

    #[tokio::test]
    async fn events_skip_comments_and_an_error_event_is_an_error() {
        let problem = serde_json::to_string(&Problem::from(&Error::invalid("no"))).unwrap();
        let events = format!(":\n\nevent: stdout\ndata: a\n\nevent: error\ndata: {problem}\n\n");
        let (client, _) =
            answering("http://localhost", &format!("HTTP/1.1 200 OK\r\n\r\n{events}")).await;
        let mut events = client.events("/x").await.unwrap();
        let Sent { name, data } = events.try_next().await.unwrap().unwrap();
        assert_eq!((&*name, &*data), ("stdout", "a"));
        assert_eq!(events.try_next().await.err().unwrap().to_string(), "no");
    }

    #[tokio::test]
    async fn an_upgrade_hands_over_the_connection() {
        let switched = "HTTP/1.1 101 Switching\r\nconnection: upgrade\r\nupgrade: tcp\r\n\r\nraw";
        let (client, _) = answering("http://localhost", switched).await;
        let mut stream = client.upgrade(Request::builder(), "/x", "tcp").await.unwrap();
        let mut text = String::new();
        stream.read_to_string(&mut text).await.unwrap();
        assert_eq!(text, "raw");
    }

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
