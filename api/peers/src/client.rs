//! HTTP/1.1 to peers, on connections that are kept for the next request.

use std::time::Duration;

use axum::body::Body;
use caisson_model::{Code, Error};
use futures_util::future::BoxFuture;
use http::{Request, Response, Uri, Version};
use hyper_util::client::legacy;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;

use crate::connector::Connector;
use crate::transport::{SendError, Transport};

/// Well under the server's 120 s, so that no request meets a connection that is being closed.
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_IDLE_PER_PEER: usize = 64;

#[derive(Debug)]
pub(crate) struct Client(legacy::Client<Connector, Body>);

impl Client {
    pub fn new(tls: ClientConfig) -> Self {
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_timer(TokioTimer::new()).pool_idle_timeout(IDLE_TIMEOUT);
        Self(builder.pool_max_idle_per_host(MAX_IDLE_PER_PEER).build(Connector::new(tls)))
    }
}

impl Transport for Client {
    fn send(
        &self,
        address: &str,
        mut request: Request<Body>,
    ) -> BoxFuture<'static, Result<Response<Body>, SendError>> {
        let (client, address) = (self.0.clone(), address.to_owned());
        Box::pin(async move {
            let path = request.uri().path_and_query().map_or("/", |path| path.as_str());
            let uri = Uri::builder().scheme("https").authority(&*address).path_and_query(path);
            *request.uri_mut() =
                uri.build().map_err(|error| SendError::NotSent(unavailable(&address, &error)))?;
            *request.version_mut() = Version::HTTP_11;
            // It tries another connection only for a request of which nothing was written.
            match client.request(request).await {
                Ok(response) => Ok(response.map(Body::new)),
                Err(error) if error.is_connect() => {
                    Err(SendError::NotSent(unavailable(&address, &error)))
                }
                Err(error) => Err(SendError::Broken(unavailable(&address, &error))),
            }
        })
    }
}

fn unavailable(address: &str, mut cause: &dyn std::error::Error) -> Error {
    while let Some(source) = cause.source() {
        cause = source;
    }
    Error::new(Code::Unavailable, format!("the host at {address} did not answer: {cause}"))
}
