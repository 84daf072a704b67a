//! Logs in to a container registry for the guest, which sees neither a challenge nor a token.
//!
//! A token is as good as the login at many registries, whatever its scope says. So the gateway asks
//! for it, keeps it, and masks it in what comes back.

use std::future::poll_fn;
use std::rc::Rc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use caisson_policy::{Attempt, Challenge, Facts, Reason, Secret, TokenRequest};
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Request, Response, StatusCode};
use serde::Deserialize;

use super::head::{self, Checked};
use super::send::{Credential, send};
use super::{Connection, Upload};
use crate::body::Received;
use crate::exchange::{Exchange, Subject};
use crate::fault::Fault;
use crate::upstream::{Client, Clients};
use crate::{limits, trace};

/// What the protocol gives a token that states no life, and the least that one has.
const SHORTEST_LIFE: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(3600);

/// The registry's last answer to a request.
pub(super) struct Answer {
    pub client: Client,
    pub response: Response<Received>,
    /// The token that the request carried, if a login bought it.
    pub token: Option<Secret>,
}

/// Sends the request, and once more if the registry challenges it.
pub(super) async fn pull(
    connection: &Connection,
    exchange: &Exchange,
    checked: &Checked,
    head: Parts,
) -> Result<Answer, Fault> {
    // A new policy or secret brings a new cache, which must get nothing that the old one bought.
    let (logins, permit) = (exchange.core.logins.borrow().clone(), exchange.permit());
    let repository = TokenRequest::repository_in(head.uri.path());
    let has_login = !permit.injections().is_empty();
    let ask = async |credential: &Credential| {
        let request = Request::from_parts(head.clone(), Upload::default());
        let (client, response) =
            send(&connection.clients, exchange, checked, request, credential).await?;
        let token = match credential {
            Credential::Token(token) if has_login => Some(token.clone()),
            _ => None,
        };
        Ok::<_, Fault>(Answer { client, response, token })
    };
    let meet = async |challenge: Option<Challenge>| match (challenge, repository) {
        (Some(Challenge::Basic), Some(_)) if has_login => Ok(Credential::Injected),
        (Some(Challenge::Bearer { realm, service, .. }), Some(repository)) => {
            let request = TokenRequest::new(&permit, repository, &realm, service.as_deref())?;
            let Some((token, life)) = fetch_token(connection, request).await? else {
                return Ok(Credential::None);
            };
            logins.keep_token(&permit, repository, token.clone(), Instant::now() + life);
            Ok::<_, Fault>(Credential::Token(token))
        }
        _ => Ok(Credential::None),
    };

    // Some registries challenge only `/v2/`, and tell a stranger that a repository does not exist.
    let (first, met) = match repository.and_then(|it| logins.token(&permit, it, Instant::now())) {
        Some(token) => (Credential::Token(token), None),
        None => {
            let known = logins.challenge(&exchange.target);
            (meet(known.clone()).await?, known)
        }
    };
    let mut answer = ask(&first).await?;
    if answer.response.status() == StatusCode::UNAUTHORIZED
        && let Some(challenge) = Challenge::of(answer.response.headers()).map(without_scopes)
        && met.as_ref() != Some(&challenge)
    {
        logins.keep_challenge(&exchange.target, challenge.clone());
        let second = meet(Some(challenge)).await?;
        if !matches!(second, Credential::None) {
            if read(answer.response.body_mut()).await.is_some() {
                connection.clients.put_back(answer.client);
            }
            exchange.pay(head::size(&head)).await?;
            exchange.note_sent(head::size(&head));
            answer = ask(&second).await?;
        }
    }

    let response = &mut answer.response;
    response.headers_mut().remove(header::WWW_AUTHENTICATE);
    if head.uri.path() == "/v2/" && response.status() == StatusCode::UNAUTHORIZED {
        // A client asks this to learn how to log in, and it has no need to.
        read(response.body_mut()).await;
        (*response.status_mut(), *response.body_mut()) = (StatusCode::OK, Received::Empty);
    }
    Ok(answer)
}

/// The gateway writes the scope itself.
fn without_scopes(mut challenge: Challenge) -> Challenge {
    if let Challenge::Bearer { scopes, .. } = &mut challenge {
        *scopes = Vec::new();
    }
    challenge
}

/// Where the next page of a list is, which a client follows as it would a redirect.
pub(super) fn next_page(headers: &http::HeaderMap) -> Option<HeaderValue> {
    let (url, rest) =
        headers.get(header::LINK)?.to_str().ok()?.strip_prefix('<')?.split_once('>')?;
    url.parse().ok().filter(|_| rest.split(',').next().is_some_and(|it| it.contains("next")))
}

/// A token and its life, or `None` if the service refuses. The request is judged, paid for and
/// traced as the guest's own are.
async fn fetch_token(
    connection: &Connection,
    request: TokenRequest,
) -> Result<Option<(Secret, Duration)>, Fault> {
    let (core, asked) = (&connection.origin.core, request.head());
    let permit = core.policy.borrow().judge_token(&request, core.tainted.get())?;
    let facts = Facts {
        host: Some(asked.target.host.to_string()),
        port: Some(asked.target.port),
        protocol: Some(if asked.secure { "https" } else { "http" }.into()),
        method: Some(asked.method.to_string()),
        path: Some(asked.uri.path().into()),
        ..Facts::default()
    };
    let record = trace::record(Attempt::Request, connection.origin.tag, facts);
    let clients = Clients::new(core.clone(), asked.secure, connection.flow.buffer);
    let checked = Checked::own(asked.target, asked.secure);
    let (mut head, ()) = Request::new(()).into_parts();
    head.uri = asked.uri.clone();
    permit.rewrite(&mut head);
    let exchange = Exchange::open(core, permit, Subject::Token(Box::new(request)), record);
    exchange.watch(exchange_token(&clients, &exchange, &checked, head)).await
}

async fn exchange_token(
    clients: &Clients,
    exchange: &Rc<Exchange>,
    checked: &Checked,
    head: Parts,
) -> Result<Option<(Secret, Duration)>, Fault> {
    #[derive(Deserialize)]
    struct Issued {
        token: Option<String>,
        access_token: Option<String>,
        expires_in: Option<serde_json::Value>,
    }

    let (size, service) = (head::size(&head), &exchange.target);
    exchange.begin(size + service.host.to_string().len()).await?;
    let request = Request::from_parts(head, Upload::default());
    let (client, mut response) =
        send(clients, exchange, checked, request, &Credential::Injected).await?;
    let status = response.status();
    exchange.note_sent(size);
    exchange.note(|facts| facts.status = Some(status.as_u16()));
    let failed = |what: &str| {
        Fault::failed(Reason::UpstreamFailed, format!("the token service at {service} {what}"))
    };
    match status.as_u16() {
        200 => {}
        400..=404 => return Ok(None),
        _ => return Err(failed(&format!("answered {status}"))),
    }
    let body = read(response.body_mut()).await;
    let body = body.ok_or_else(|| failed("broke its answer off, or made it too long"))?;
    exchange.note_received(body.len());
    clients.put_back(client);
    let issued = serde_json::from_slice(&body).map_err(|_| failed("gave no token"))?;
    let Issued { token, access_token, expires_in } = issued;
    let is_usable = |token: &String| {
        (1..=limits::TOKEN_BYTES).contains(&token.len())
            && token.bytes().all(|byte| byte.is_ascii_graphic())
    };
    let token = [token, access_token].into_iter().flatten().find(is_usable);
    let life = Duration::from_secs(expires_in.and_then(|it| it.as_u64()).unwrap_or(0));
    let token = Secret::new(token.ok_or_else(|| failed("gave no token"))?);
    Ok(Some((token, life.clamp(SHORTEST_LIFE, LONGEST_LIFE))))
}

/// All of a short body.
async fn read(body: &mut Received) -> Option<Bytes> {
    let mut whole = Vec::new();
    while let Some(frame) = poll_fn(|cx| body.poll_frame(cx)).await.ok()? {
        let piece = frame.into_data().unwrap_or_default();
        if whole.len() + piece.len() > limits::TOKEN_ANSWER_BYTES {
            return None;
        }
        whole.extend_from_slice(&piece);
    }
    Some(whole.into())
}
