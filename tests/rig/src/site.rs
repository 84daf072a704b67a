//! A web server in this process that records what reaches it.

mod routes;

use std::collections::HashMap;
use std::io;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{HeaderMap, Version};
use hyper::server::conn::{http1, http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};

pub(crate) use self::routes::gzip;
use crate::TestCa;

/// Plays every host name, with and without TLS, on one port of 127.0.0.1.
///
/// It offers HTTP/2 and HTTP/1.1; for a name that starts with `h1.` or `h2.`, only that one. See
/// [`TestCa`] for names with bad certificates.
///
/// | path | answer |
/// | --- | --- |
/// | one given to [`Site::put`] | that file |
/// | `/echo?encoding=E&split=N` | the request as text, in `gzip` or `deflate`, in pieces of N bytes; its `Authorization` also in the header and the trailer `x-echo` |
/// | `/bytes/N` | N bytes of [`crate::pattern`] |
/// | `/sink` | how many bytes of the pattern the body held; 400 if it held anything else |
/// | `/mirror` | the body, as it arrives |
/// | `/events/N` | N server-sent events with the `Authorization`; each but the first waits for [`Site::release`] |
/// | `/redirect?URL` | 302 to the URL |
/// | `/cut` | a body that breaks off after [`Site::release`] |
/// | `/git/…` | see [`crate::GitServer`] |
/// | any other | `hello from HOST`; 404 on a host that has files |
pub struct Site {
    port: u16,
    state: Arc<State>,
    _stop: oneshot::Sender<()>,
}

/// A request that reached a [`Site`].
#[derive(Debug, Clone)]
pub struct Seen {
    /// The number of its connection, from 0.
    pub connection: usize,
    /// The TLS server name: `None` without TLS, and empty if the client sent none.
    pub sni: Option<String>,
    /// `Host` or `:authority`, without the port.
    pub host: String,
    /// The HTTP version.
    pub version: Version,
    /// The method.
    pub method: String,
    /// The path and query, as sent.
    pub target: String,
    /// The headers.
    pub headers: HeaderMap,
    /// The body, once it has ended. Empty for `/sink` and `/mirror`.
    pub body: Bytes,
    /// The trailers, likewise.
    pub trailers: HeaderMap,
}

impl Seen {
    /// The first header of this name, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

/// One host's files, by path: the content type and the content.
type Files = HashMap<String, (String, Bytes)>;

struct State {
    seen: Mutex<Vec<Seen>>,
    connections: AtomicUsize,
    files: Mutex<HashMap<String, Files>>,
    /// By host and path, with or without a query.
    answers: Mutex<HashMap<String, http::Response<Bytes>>>,
    demands: Mutex<HashMap<String, String>>,
    git_root: Mutex<Option<PathBuf>>,
    released: Semaphore,
}

impl Site {
    /// Starts the site, on a thread of its own.
    pub fn start(ca: &TestCa) -> Self {
        Self::listen(ca, std::net::TcpListener::bind("127.0.0.1:0").unwrap())
    }

    /// The same on `::1`.
    pub fn start_v6(ca: &TestCa) -> Self {
        Self::listen(ca, std::net::TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).unwrap())
    }

    /// The same on a listener of the caller's.
    pub fn listen(ca: &TestCa, listener: std::net::TcpListener) -> Self {
        rustix::net::listen(&listener, 4096).unwrap();
        listener.set_nonblocking(true).unwrap();
        let port = listener.local_addr().unwrap().port();
        let state = Arc::new(State {
            seen: Mutex::default(),
            connections: AtomicUsize::new(0),
            files: Mutex::default(),
            answers: Mutex::default(),
            demands: Mutex::default(),
            git_root: Mutex::default(),
            released: Semaphore::new(0),
        });
        let (stop, stopped) = oneshot::channel();
        let (ca, shared) = (ca.clone(), Arc::clone(&state));
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                tokio::spawn(accept(TcpListener::from_std(listener).unwrap(), ca, shared));
                let _ = stopped.await;
            });
        });
        Self { port, state, _stop: stop }
    }

    /// The port, for both HTTP and HTTPS.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// `https://HOST:PORT`.
    pub fn origin(&self, host: &str) -> String {
        format!("https://{host}:{}", self.port)
    }

    /// Serves a file at `url`, whatever the scheme, the port and the query.
    pub fn put(&self, url: &str, content_type: &str, content: impl Into<Bytes>) {
        let url: http::Uri = url.parse().unwrap();
        let mut files = self.state.files.lock().unwrap();
        let of_host = files.entry(url.host().unwrap().into()).or_default();
        of_host.insert(url.path().into(), (content_type.into(), content.into()));
    }

    /// Gives this whole answer at `url`. If that has no query, it does so whatever the query.
    pub fn answer(&self, url: &str, head: http::response::Builder, body: impl Into<Bytes>) {
        let url: http::Uri = url.parse().unwrap();
        let key = format!("{}{}", url.host().unwrap(), url.path_and_query().unwrap());
        self.state.answers.lock().unwrap().insert(key, head.body(body.into()).unwrap());
    }

    /// From now on, `host` answers 401 unless `Authorization` is exactly this.
    pub fn demand(&self, host: &str, authorization: &str) {
        self.state.demands.lock().unwrap().insert(host.into(), authorization.into());
    }

    /// Undoes [`Site::demand`].
    pub fn stop_demanding(&self, host: &str) {
        self.state.demands.lock().unwrap().remove(host);
    }

    /// Lets one response that waits, or will wait, take its next step.
    pub fn release(&self) {
        self.state.released.add_permits(1);
    }

    /// Every request so far, in the order in which their heads arrived.
    pub fn requests(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    /// Those of them that name `host`, in TLS or in HTTP.
    pub fn requests_to(&self, host: &str) -> Vec<Seen> {
        let names = |seen: &Seen| seen.host == host || seen.sni.as_deref() == Some(host);
        self.requests().into_iter().filter(names).collect()
    }

    /// How many connections it has accepted.
    pub fn connections(&self) -> usize {
        self.state.connections.load(Ordering::SeqCst)
    }

    pub(crate) fn serve_git(&self, root: PathBuf) {
        *self.state.git_root.lock().unwrap() = Some(root);
    }
}

async fn accept(listener: TcpListener, ca: TestCa, state: Arc<State>) {
    loop {
        let (stream, _) = listener.accept().await.unwrap();
        let number = state.connections.fetch_add(1, Ordering::SeqCst);
        tokio::spawn(serve_connection(stream, number, ca.clone(), Arc::clone(&state)));
    }
}

async fn serve_connection(
    stream: TcpStream,
    number: usize,
    ca: TestCa,
    state: Arc<State>,
) -> io::Result<()> {
    const TLS_HANDSHAKE: [u8; 1] = [0x16];
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    if first != TLS_HANDSHAKE {
        return serve(stream, number, None, false, state).await;
    }
    let hello = tokio_rustls::LazyConfigAcceptor::new(Default::default(), stream).await?;
    let name = hello.client_hello().server_name().unwrap_or_default().to_owned();
    let offer: &[&str] = match name.split('.').next() {
        Some("h1") => &["http/1.1"],
        Some("h2") => &["h2"],
        _ => &["h2", "http/1.1"],
    };
    let stream = hello.into_stream(ca.server_config(offer)).await?;
    let h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    serve(stream, number, Some(name), h2, state).await
}

async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    connection: usize,
    sni: Option<String>,
    h2: bool,
    state: Arc<State>,
) -> io::Result<()> {
    let answer = move |request| routes::answer(request, connection, sni.clone(), state.clone());
    let (stream, service) = (TokioIo::new(stream), hyper::service::service_fn(answer));
    let served = if h2 {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_header_list_size(1 << 20).serve_connection(stream, service).await
    } else {
        http1::Builder::new().half_close(true).serve_connection(stream, service).await
    };
    served.map_err(io::Error::other)
}
