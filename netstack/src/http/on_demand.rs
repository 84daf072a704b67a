//! Credentials that the daemon makes when they are needed: short-lived tokens, and signatures.

use bytes::Bytes;
use caisson_policy::{CredentialRequest, Reason, Unsigned};
use http::request::Parts;
use http::{HeaderName, HeaderValue};

use crate::exchange::Exchange;
use crate::fault::Fault;
use crate::limits;
use crate::mask::Masks;

/// Gets the present token of each secret that goes to this host. One that this request does not
/// carry must still be masked in its response.
pub(super) async fn fetch_tokens(exchange: &Exchange) -> Result<(), Fault> {
    let (core, target) = (&exchange.core, &exchange.target);
    let wanted = core.secrets.borrow().tokens_for(&core.policy.borrow(), &target.host);
    for secret in wanted {
        let asked =
            CredentialRequest { secret: secret.clone(), target: target.clone(), unsigned: None };
        match core.daemon.credential(asked).await.map(|mut it| it.secrets.pop()) {
            Ok(token) => core.secrets.borrow_mut().set_token(&core.policy.borrow(), secret, token),
            Err(error) if exchange.permit().injections().iter().any(|it| it.secret() == secret) => {
                return Err(error.into());
            }
            Err(_) => {}
        }
    }
    Ok(())
}

/// Has the daemon judge and sign the request, and masks the signature in its response.
pub(super) async fn sign(
    exchange: &Exchange,
    secret: &str,
    (head, names_port, body): (&mut Parts, bool, Option<Bytes>),
    masks: &mut Masks,
) -> Result<(), Fault> {
    let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into();
    let body = body.as_deref();
    let short = body.filter(|body| body.len() <= limits::SHOWN_BODY_BYTES);
    let digest = |body| ring::digest::digest(&ring::digest::SHA256, body).as_ref().try_into().ok();
    let unsigned = Some(Unsigned {
        method: head.method.to_string(),
        uri: head.uri.to_string(),
        names_port,
        headers: head.headers.iter().map(|(name, value)| (name.to_string(), text(value))).collect(),
        digest: body.and_then(digest),
        body: short.and_then(|body| str::from_utf8(body).ok()).map(Into::into),
    });
    let (secret, target) = (secret.into(), exchange.target.clone());
    let signed = exchange.core.daemon.credential(CredentialRequest { secret, target, unsigned });
    let signed = signed.await?;
    head.headers.remove("x-amz-security-token");
    for (name, value) in signed.headers {
        let header = HeaderName::try_from(name).ok().zip(value.0.expose().parse().ok());
        let unusable =
            || Fault::failed(Reason::SecretUnavailable, "no header can hold the signature");
        let (name, mut value): (_, HeaderValue) = header.ok_or_else(unusable)?;
        value.set_sensitive(true);
        head.headers.insert(name, value);
    }
    signed.secrets.iter().for_each(|secret| masks.add(&secret.0));
    Ok(())
}
