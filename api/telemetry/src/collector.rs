//! Sends batches of spans to the collector, from a thread of the SDK's own. Spans wait for that in
//! a queue of fixed size, and are dropped while it is full.

use std::net::IpAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use async_trait::async_trait;
use bytes::Bytes;
use caisson_model::{Error, Result};
use http::{Request, Response};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, RetryPolicy, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::trace::BatchSpanProcessor;
use reqwest::redirect::Policy;
use rustls::ClientConfig;
use tokio::runtime::Builder;

use crate::settings::Settings;

#[derive(Debug)]
struct Collector {
    client: reqwest::Client,
    is_failing: AtomicBool,
}

/// A process that soon ends must not send a batch again, or a collector that is down would delay
/// its exit.
pub fn connect(
    Settings { endpoint, timeout, .. }: Settings,
    mut tls: ClientConfig,
    is_daemon: bool,
) -> Result<BatchSpanProcessor> {
    tls.alpn_protocols.clear();
    let mut client = reqwest::Client::builder()
        .tls_backend_preconfigured(tls)
        .timeout(timeout)
        .redirect(Policy::none())
        // A connection ends with the runtime of its one batch.
        .pool_max_idle_per_host(0);
    let host = endpoint.host_str().unwrap_or_default().trim_matches(['[', ']']);
    if host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback()) {
        client = client.no_proxy();
    }
    let client = client.build().map_err(Error::invalid)?;
    let exporter = SpanExporter::builder()
        .with_http()
        .with_http_client(Collector { client, is_failing: false.into() })
        .with_protocol(Protocol::HttpBinary)
        .with_endpoint(endpoint)
        .with_timeout(timeout)
        .with_retry_policy(if is_daemon {
            RetryPolicy::recommended()
        } else {
            RetryPolicy::disabled()
        });
    Ok(BatchSpanProcessor::builder(exporter.build().map_err(Error::invalid)?).build())
}

#[async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let answer = self.send(request);
        let failure = match &answer {
            Ok(answer) if answer.status().is_success() => None,
            Ok(answer) => Some(format!("it answered {}", answer.status())),
            Err(error) => {
                let causes =
                    std::iter::successors(Some(&**error as &dyn std::error::Error), |it| {
                        it.source()
                    });
                causes.last().map(ToString::to_string)
            }
        };
        match (self.is_failing.swap(failure.is_some(), Relaxed), failure) {
            (false, Some(error)) => tracing::warn!(%error, "cannot send spans to the collector"),
            (true, None) => tracing::info!("the collector takes spans again"),
            _ => {}
        }
        answer
    }
}

impl Collector {
    /// This blocks. The answer's body is not read, so no collector can make it large.
    fn send(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let (request, runtime) =
            (request.try_into()?, Builder::new_current_thread().enable_all().build()?);
        let answer = runtime.block_on(async { self.client.execute(request).await });
        let answer = Response::from(answer.map_err(reqwest::Error::without_url)?);
        Ok(answer.map(|_| Bytes::new()))
    }
}
