//! How a request gets to a peer.

use std::fmt::Debug;

use axum::body::Body;
use caisson_model::Error;
use futures_util::future::BoxFuture;
use http::{Request, Response};

/// Carries requests to other hosts.
pub trait Transport: Send + Sync + Debug {
    /// Sends `request`, whose URI is only a path and a query, to the host at `HOST:PORT`. Both
    /// bodies stream, and the wait for the answer has no time-out. `hyper::upgrade::on` takes over
    /// the connection of a 101.
    fn send(
        &self,
        address: &str,
        request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, SendError>>;
}

/// Why a peer gave no answer.
#[derive(Debug)]
pub enum SendError {
    /// The peer saw nothing of the request.
    NotSent(Error),
    /// The peer may have carried it out.
    Broken(Error),
}

impl From<SendError> for Error {
    fn from((SendError::NotSent(error) | SendError::Broken(error)): SendError) -> Self {
        error
    }
}
