//! Passes one request on to a server in a guest, and a switch of protocols with it.

use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::Response;
use caisson_model::{Code, Error, Result};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncRead, AsyncWrite, copy_bidirectional};
use tokio_util::sync::CancellationToken;

/// The fields in which a login proxy in front of the daemon, or a viewer, shows who is calling.
pub(crate) const VIEWERS_CREDENTIALS: &[&str] = &[
    "proxy-authorization",
    "caisson-ticket",
    "e2b-traffic-access-token",
    "cf-access-client-secret",
    "cf-access-jwt-assertion",
    "cf-access-token",
    "x-amzn-oidc-accesstoken",
    "x-amzn-oidc-data",
    "x-auth-request-access-token",
    "x-forwarded-access-token",
    "x-forwarded-authorization",
    "x-goog-iap-jwt-assertion",
    "x-pomerium-jwt-assertion",
];

/// Gives the server's answer. Whatever is still open ends when `until` does.
pub(crate) async fn exchange(
    mut request: Request,
    stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
    until: impl Future<Output = ()> + Send + 'static,
) -> Result<Response> {
    let failed = |error| {
        Error::new(Code::UpstreamFailed, format!("the server in the guest failed: {error}"))
    };
    let caller = hyper::upgrade::on(&mut request);
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(stream)).await.map_err(failed)?;
    // A body that ends with its connection must not look whole if that was cut.
    let (cut, (switch, switched)) = (CancellationToken::new(), tokio::sync::oneshot::channel());
    let is_cut = cut.clone();
    tokio::spawn(async move {
        let carry = async {
            let _ = connection.with_upgrades().await;
            if let Ok::<(OnUpgrade, OnUpgrade), _>((caller, guest)) = switched.await
                && let Ok((caller, guest)) = tokio::try_join!(caller, guest)
            {
                let _ =
                    copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(guest)).await;
            }
        };
        let mut carry = std::pin::pin!(carry);
        tokio::select! {
            biased;
            () = until => cut.cancel(),
            () = &mut carry => {}
        }
    });
    let mut response = sender.send_request(request).await.map_err(failed)?;
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let _ = switch.send((caller, hyper::upgrade::on(&mut response)));
    }
    Ok(response.map(|body| crate::revocable::until(&is_cut, Body::new(body))))
}

pub(crate) fn remove(fields: &mut HeaderMap, names: &[&str]) {
    for name in names {
        fields.remove(*name);
    }
}

/// The same body, less these of its trailers.
pub(crate) fn without_trailers(body: Body, lists: &'static [&[&str]]) -> Body {
    Body::new(body.map_frame(move |mut frame| {
        if let Some(trailers) = frame.trailers_mut() {
            lists.iter().for_each(|names| remove(trailers, names));
        }
        frame
    }))
}
