//! The HTTP API, without a socket.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::Request;
use caisson_service::{Authenticator, Caisson};
use serde_json::Value;
use tower::ServiceExt;

pub(crate) const OPERATOR_TOKEN: &str = "the-operators-token";

/// A client that sends the same headers with each call.
#[derive(Clone)]
pub struct Api {
    router: Router,
    headers: Vec<(&'static str, String)>,
}

/// An answer of the API.
#[derive(Debug)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Reply {
    /// 0 if the body broke off.
    pub status: u16,
    pub body: Vec<u8>,
}

impl Api {
    /// The operator's.
    pub fn new(caisson: &Caisson) -> Self {
        let authenticator = Authenticator::new(caisson.clone(), Some(OPERATOR_TOKEN.into()));
        let router = caisson_daemon::fronts(caisson, &authenticator.unwrap());
        Self { router, headers: Vec::new() }
            .with("authorization", format!("Bearer {OPERATOR_TOKEN}"))
    }

    /// The operator's, as a client of E2B.
    pub fn e2b(&self) -> Self {
        Self { router: self.router.clone(), headers: Vec::new() }.with("x-api-key", OPERATOR_TOKEN)
    }

    /// The same client with this header too, or with another value for it.
    pub fn with(&self, name: &'static str, value: impl Into<String>) -> Self {
        let others = self.headers.iter().filter(|(other, _)| *other != name).cloned();
        Self {
            router: self.router.clone(),
            headers: others.chain([(name, value.into())]).collect(),
        }
    }

    /// Sends a request.
    pub async fn call(&self, method: &str, path: &str, body: impl Into<Body>) -> Reply {
        let mut request = Request::builder().method(method).uri(path);
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        let response = self.router.clone().oneshot(request.body(body.into()).unwrap()).await;
        let (parts, body) = response.unwrap().into_parts();
        match to_bytes(body, usize::MAX).await {
            Ok(body) => Reply { status: parts.status.as_u16(), body: body.into() },
            Err(error) => Reply { status: 0, body: format!("it broke off: {error}").into() },
        }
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
