//! The HTTP API, without a socket.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use caisson_service::{Authenticator, Caisson};
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

pub(crate) const OPERATOR_TOKEN: &str = "the-operators-token";

/// A client that sends the same headers with each call.
#[derive(Clone)]
pub struct Api {
    router: Router,
    headers: Vec<(&'static str, String)>,
    /// Breaks each call off, as the daemon's exit does.
    pub(crate) exited: CancellationToken,
}

/// An answer of the API.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Reply {
    /// 0 if it broke off.
    pub status: u16,
    pub body: Vec<u8>,
}

impl Api {
    /// The operator's.
    pub fn new(caisson: &Caisson) -> Self {
        let authenticator = Authenticator::new(caisson.clone(), Some(OPERATOR_TOKEN.into()));
        let router = caisson_daemon::fronts(caisson, &authenticator.unwrap());
        Self { router, headers: Vec::new(), exited: CancellationToken::new() }
            .with("authorization", format!("Bearer {OPERATOR_TOKEN}"))
    }

    /// The operator's, as a client of E2B.
    pub fn e2b(&self) -> Self {
        Self { headers: Vec::new(), ..self.clone() }.with("x-api-key", OPERATOR_TOKEN)
    }

    /// The same client with this header too, or with another value for it.
    pub fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let others = self.headers.iter().filter(|(other, _)| *other != name).cloned();
        Self { headers: others.chain([(name, value.into())]).collect(), ..self.clone() }
    }

    /// Sends a request.
    pub async fn call(&self, method: &str, path: &str, body: impl Into<Body>) -> Reply {
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let call = async {
            let response = self.router.clone().oneshot(request.body(body.into()).unwrap()).await;
            let (parts, body) = response.unwrap().into_parts();
            let body = to_bytes(body, usize::MAX).await.ok()?;
            Some(Reply { status: parts.status.as_u16(), body: body.into() })
        };
        let reply = self.exited.run_until_cancelled(call).await.flatten();
        reply.unwrap_or_else(|| Reply { status: 0, body: "it broke off".into() })
    }

    /// Sends a `GET`.
    pub async fn get(&self, path: &str) -> Reply {
        self.call("GET", path, ()).await
    }

    /// Sends a `POST`.
    pub async fn post(&self, path: &str, body: Value) -> Reply {
        self.call("POST", path, body.to_string()).await
    }
}

impl Reply {
    /// The body, if the status is this one.
    #[track_caller]
    pub fn bytes(self, status: u16) -> Vec<u8> {
        assert_eq!(self.status, status, "{}", String::from_utf8_lossy(&self.body));
        self.body
    }

    /// The same, as JSON.
    #[track_caller]
    pub fn json(self, status: u16) -> Value {
        serde_json::from_slice(&self.bytes(status)).unwrap()
    }

    /// Checks that this is a problem with this status, whose detail has these words.
    #[track_caller]
    pub fn problem(self, status: u16, words: &str) {
        let problem = self.json(status);
        assert!(problem["detail"].as_str().unwrap().contains(words), "{words:?} in {problem}");
    }
}
