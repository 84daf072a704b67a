//! Asks a token service, over TLS. The dialer judges its address as it does a sandbox's upstream's.

use bytes::Bytes;
use caisson_catalog::secrets::{SecretRecord, Source};
use caisson_egress::Dialer;
use caisson_model::Time;
use caisson_policy::Reason;
use caisson_tokens::{Answer, Request, github, oauth2, sts};
use http::StatusCode;
use http::header::{HOST, USER_AGENT};
use http_body_util::{BodyExt, Full, Limited};
use hyper_util::rt::TokioIo;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{self, CertificateError};

/// GitHub's answer describes each repository.
const MAX_ANSWER: usize = 4 << 20;

/// `rotated` is the refresh token that the service last gave.
pub(crate) async fn ask(
    dialer: &Dialer,
    record: &SecretRecord,
    for_key: bool,
    rotated: Option<&str>,
) -> Answer {
    type Reader = fn(StatusCode, &[u8], Time) -> Answer;
    let (request, read): (_, Reader) = match &record.source {
        Source::Oauth2(client) => {
            (oauth2::request(client, rotated), |status, body, _| oauth2::answer(status, body))
        }
        Source::GithubApp(app) => (github::request(app, Time::now()), github::answer),
        Source::Aws(keys) => (sts::request(keys, Time::now()), sts::answer),
        _ => return Err("it has no token service".into()).into(),
    };
    let request = match request {
        Ok(request) => request,
        Err(error) => return Err(error.to_string()).into(),
    };
    let service = request.endpoint.target.clone();
    let answer = match post(dialer, (record.private, for_key), request).await {
        Ok((status, body)) => read(status, &body, Time::now()),
        Err(what) => Err(what).into(),
    };
    let issued = answer.issued.map_err(|what| format!("its token service, {service}, {what}"));
    Answer { issued, ..answer }
}

/// It is sent once: a refresh token may be good for one use.
async fn post(
    dialer: &Dialer,
    (private, for_key): (bool, bool),
    Request { endpoint, headers, body }: Request,
) -> Result<(StatusCode, Bytes), String> {
    let request = http::Request::post(endpoint.path_and_query())
        .header(HOST, endpoint.authority())
        .header(USER_AGENT, concat!("caisson/", env!("CARGO_PKG_VERSION")));
    let request = headers.into_iter().fold(request, |it, (name, value)| it.header(name, value));
    let request = request.body(Full::<Bytes>::from(body)).map_err(|_| "cannot be sent that")?;

    let dialled = match for_key {
        true => dialer.dial_for_key(&endpoint.target, private, |_| Ok(())).await,
        false => dialer.dial(&endpoint.target, private).await,
    };
    let (stream, _) = dialled.map_err(|error| match error.reason {
        Reason::PrivateAddress => {
            "is not public; the operator can list it in [upstream.hosts], or give the secret \
             `private`"
                .into()
        }
        _ => format!("is out of reach ({error})"),
    })?;
    let host = endpoint.target.host.to_string().trim_matches(['[', ']']).to_owned();
    let name = host.try_into().map_err(|_| "has no name that TLS takes")?;
    let secured = TlsConnector::from(dialer.tls_config()).connect(name, stream).await;
    let secured =
        secured.map_err(|error| match error.get_ref().and_then(|it| it.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer)) => {
                "has a certificate that is not trusted; add its CA to upstream.ca_files"
            }
            Some(rustls::Error::InvalidCertificate(_)) => "has a certificate that is not valid",
            _ => "did not finish the TLS handshake",
        })?;

    let broken = |_| "gave no answer";
    let handshake = hyper::client::conn::http1::handshake(TokioIo::new(secured));
    let (mut sender, connection) = handshake.await.map_err(broken)?;
    let exchange = async move {
        let (head, body) = sender.send_request(request).await.map_err(broken)?.into_parts();
        let body = Limited::new(body, MAX_ANSWER).collect().await;
        Ok((head.status, body.map_err(|_| "broke its answer off, or made it too long")?.to_bytes()))
    };
    let serve = async {
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! {
        answer = exchange => answer,
        never = serve => never,
    }
}
