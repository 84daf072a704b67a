//! Carries plain HTTP through a proxy that refuses `CONNECT`.
//!
//! Such a proxy takes a whole URL and its login with each request, and connects to wherever the URL
//! says. So a VMM must never hold that connection. It gets a socket to this relay, which parses each
//! request, trusts nothing in it, and writes it anew for the one destination that was judged.

use std::io;
use std::sync::{Arc, Mutex, PoisonError};

use bytes::Bytes;
use caisson_policy::Target;
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};
use http_body_util::{BodyExt, Either, Full, Limited};
use hyper::body::{Body, Incoming};
use hyper::client::conn::http1::{self as client, SendRequest};
use hyper::server::conn::http1 as server;
use hyper_util::rt::TokioIo;
use percent_encoding::percent_decode;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio::task::JoinSet;

pub(super) const LOGIN_ADVICE: &str = "put the right credentials in its URL, as USER:PASSWORD@HOST";
/// Relays that one owner may have open.
pub(crate) const MAX_RELAYS: usize = 256;
/// Each of a relay's buffers, which must hold a whole head.
const MAX_BUFFER: usize = 96 << 10;
/// Headers in a request or a response.
const MAX_HEADERS: usize = 256;
/// The longest error page that is searched for the login. A longer one is left out.
const MAX_ERROR_PAGE: usize = 256 << 10;

/// The first byte of a TLS handshake, and the fatal alert `access_denied`.
const TLS_HANDSHAKE: u8 = 22;
const TLS_ACCESS_DENIED: [u8; 7] = [21, 3, 3, 0, 2, 2, 49];

type Failure = Box<dyn std::error::Error + Send + Sync>;
type Answer = Response<Either<Incoming, Full<Bytes>>>;

/// The relays of one owner, such as a sandbox. They end when this is dropped.
#[derive(Default)]
pub struct Relays(Mutex<JoinSet<()>>);

impl Relays {
    /// The near end of a new relay to `proxy`, or `None` at the limit.
    pub(crate) fn start(&self, proxy: TcpStream, relay: Relay) -> io::Result<Option<UnixStream>> {
        let mut tasks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        while tasks.try_join_next().is_some() {}
        if tasks.len() >= MAX_RELAYS {
            return Ok(None);
        }
        let (near, far) = UnixStream::pair()?;
        // The client sees any failure as the end of its connection.
        tasks.spawn(async move { drop(Arc::new(relay).serve(far, proxy).await) });
        Ok(Some(near))
    }
}

/// What every request on one connection is given.
pub(crate) struct Relay {
    /// For `Host`.
    pub target: Target,
    /// For the URL, as `HOST:PORT`.
    pub destination: String,
    /// The Base64 of the proxy's user and password.
    pub login: Option<String>,
}

impl Relay {
    async fn serve(self: Arc<Self>, client: UnixStream, proxy: TcpStream) -> Result<(), Failure> {
        let mut client = BufReader::new(client);
        if client.fill_buf().await?.first() == Some(&TLS_HANDSHAKE) {
            tracing::warn!("the proxy refuses CONNECT to {}, which TLS needs", self.target);
            return Ok(client.write_all(&TLS_ACCESS_DENIED).await?);
        }
        let handshake = client::Builder::new()
            .title_case_headers(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .allow_spaces_after_header_name_in_responses(true)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_BUFFER)
            .handshake(TokioIo::new(proxy));
        let (sender, sending) = handshake.await?;
        let sender = Arc::new(tokio::sync::Mutex::new(sender));
        let service = hyper::service::service_fn(move |request| {
            let (relay, sender) = (Arc::clone(&self), Arc::clone(&sender));
            async move { relay.forward(&mut *sender.lock().await, request).await }
        });
        let serving = server::Builder::new()
            .auto_date_header(false)
            .max_headers(MAX_HEADERS)
            .max_buf_size(MAX_BUFFER)
            .serve_connection(TokioIo::new(client), service);
        tokio::pin!(serving);
        tokio::select! {
            served = &mut serving => return Ok(served?),
            // The client must see the proxy's close, or it would keep this connection for later.
            _ = sending => serving.as_mut().graceful_shutdown(),
        }
        Ok(serving.await?)
    }

    async fn forward(
        &self,
        proxy: &mut SendRequest<Incoming>,
        request: Request<Incoming>,
    ) -> Result<Answer, hyper::Error> {
        let (mut head, body) = request.into_parts();
        // The proxy echoes a TRACE, login and all.
        let is_special =
            ["CONNECT", "TRACE"].map(|it| it.eq_ignore_ascii_case(head.method.as_str()));
        if is_special.contains(&true) || head.headers.contains_key(header::UPGRADE) {
            return Ok(self.failure("it refuses CONNECT, which TRACE and WebSockets need"));
        } else if self.rewrite_head(&mut head).is_err() {
            return Ok(self.failure("it refuses CONNECT, and this request has no URL to give it"));
        }
        // A proxy that overlooked a body would take it for a next request, to any URL.
        let is_last = !body.is_end_stream();
        if is_last {
            head.headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        let is_head = head.method == Method::HEAD;
        proxy.ready().await?;
        let mut response = proxy.send_request(Request::from_parts(head, body)).await?;
        *response.version_mut() = Version::HTTP_11;
        let mut answer = match (response.status().as_u16(), &self.login) {
            (407, _) => self.failure(&format!("it answered 407; {LOGIN_ADVICE}")),
            (400.., Some(login)) if !is_head => redact_login(login, response).await,
            _ => response.map(Either::Left),
        };
        if is_last {
            answer.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(answer)
    }

    /// Replaces all that says where the request goes, where it ends, and who sends it.
    fn rewrite_head(&self, head: &mut Parts) -> Result<(), Failure> {
        let path = head.uri.path_and_query().map(http::uri::PathAndQuery::as_str);
        let path = path.filter(|path| path.starts_with('/')).ok_or("no path")?;
        let short = |authority: &str| authority.strip_suffix(":80").unwrap_or(authority).to_owned();
        head.uri = format!("http://{}{path}", short(&self.destination)).parse()?;
        head.version = Version::HTTP_11;
        let headers = &mut head.headers;
        headers.insert(header::HOST, short(&self.target.to_string()).parse()?);
        headers.remove(header::CONNECTION);
        headers.remove("proxy-connection");
        headers.remove(header::PROXY_AUTHORIZATION);
        if let Some(login) = &self.login {
            headers.insert(header::PROXY_AUTHORIZATION, format!("Basic {login}").parse()?);
        }
        if headers.contains_key(header::TRANSFER_ENCODING) {
            headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
            headers.remove(header::CONTENT_LENGTH);
        }
        Ok(())
    }

    fn failure(&self, why: &str) -> Answer {
        text_response(
            StatusCode::BAD_GATEWAY,
            format!("cannot reach {}: the proxy: {why}\n", self.target),
        )
    }
}

/// An error, without its page if that quotes `login`. A proxy's own page may quote the request.
async fn redact_login(login: &str, response: Response<Incoming>) -> Answer {
    let (head, body) = response.into_parts();
    let login = login.trim_end_matches('=').as_bytes();
    let is_clean = |page: &Bytes| {
        !percent_decode(page).collect::<Vec<_>>().windows(login.len()).any(|part| part == login)
    };
    let page = Limited::new(body, MAX_ERROR_PAGE).collect().await.ok();
    match page.map(|page| page.to_bytes()).filter(is_clean) {
        Some(page) => Response::from_parts(head, Either::Right(page.into())),
        None => text_response(
            head.status,
            "this page is left out: it may quote the proxy's login\n".into(),
        ),
    }
}

fn text_response(status: StatusCode, message: String) -> Answer {
    let mut answer = Response::new(Either::Right(message.into()));
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain"));
    answer
}

#[cfg(test)]
mod tests;
