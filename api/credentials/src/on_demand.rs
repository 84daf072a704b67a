//! Answers a gateway that asks for a token or a signature. Its VMM may have been taken over, so each
//! is judged here, by the policy and by the secret's own bounds.

use std::sync::Arc;

use caisson_catalog::secrets::{Source, Token};
use caisson_model::{Code, Error, Owner, Result, Time};
use caisson_policy::{
    Credential, CredentialRequest, DialError, Host, HostPattern, Injection, Policy, Reason,
    Revealed, Secret, SigningPermit, Unsigned, is_s3,
};
use caisson_tokens::sigv4::{self, Key, Payload, Signable};

use crate::found::Found;
use crate::store::Store;

/// More than a gateway sends of a request that is to be signed.
const MAX_UNSIGNED: usize = 512 << 10;

pub(crate) async fn supply(
    store: &Arc<Store>,
    owner: &Owner,
    (policy, tainted): (&Policy, bool),
    asked: &CredentialRequest,
) -> Result<Credential, DialError> {
    let name = &asked.secret;
    let mut forms = policy.injection_forms().filter(|(hosts, injection)| {
        let goes = matches!(&asked.target.host, Host::Name(host) if hosts.matches(host));
        goes && injection.secret() == name && injection.sigv4().is_none()
    });
    let weight = asked.unsigned.as_ref().map_or(0, weight);
    let permit = match asked.unsigned {
        Some(_) if weight <= MAX_UNSIGNED => Some(policy.judge_signature(asked, tainted)?),
        _ => None,
    };
    let injection = match (&permit, &asked.unsigned) {
        (Some(permit), _) => Some(&permit.injection),
        (None, None) => forms.next().map(|(_, injection)| injection),
        (None, Some(_)) => None,
    };
    let (Some(injection), Host::Name(host)) = (injection, &asked.target.host) else {
        let message = format!("no rule sends that secret to {} in this way", asked.target);
        return Err(DialError { reason: Reason::SecretUnavailable, message });
    };

    let made = async {
        let host = HostPattern::Exact(host.clone());
        let (found, token) = match obtain(store, owner, (&host, injection), weight).await {
            // It was replaced meanwhile.
            Err(error) if error.code() == Code::Conflict => {
                store.forget();
                obtain(store, owner, (&host, injection), weight).await?
            }
            other => other?,
        };
        match &permit {
            Some(permit) => sign(permit, &found.record.source, token.as_ref()),
            None => Ok(Credential {
                secrets: token.into_iter().map(|token| revealed(token.value)).collect(),
                headers: Vec::new(),
            }),
        }
    };
    made.await.map_err(|error| {
        // These may name the host's files and servers.
        let is_inner = matches!(error.code(), Code::Internal | Code::Unavailable | Code::Corrupt);
        if is_inner {
            tracing::warn!(secret = name, %error, "cannot read or renew a secret");
        }
        let cause = if is_inner { "caisson's store is failing".into() } else { error.to_string() };
        let message = format!("the secret `{name}` is not available: {cause}");
        DialError { reason: Reason::SecretUnavailable, message }
    })
}

/// The secret, and its token unless it is a key that signs by itself.
async fn obtain(
    store: &Arc<Store>,
    owner: &Owner,
    (host, injection): (&HostPattern, &Injection),
    weight: usize,
) -> Result<(Arc<Found>, Option<Token>)> {
    let found = store.recall(owner, injection.secret()).await?;
    let found = found.ok_or_else(|| Error::policy("it is not set"))?;
    found.check(host, injection)?;
    let token = match &found.record.source {
        Source::Aws(keys) if keys.role_arn.is_none() => None,
        Source::Value(_) | Source::File(_) | Source::Env(_) => {
            return Err(Error::policy("it has just been replaced; try again"));
        }
        _ => {
            let _room = found.renewer.admit(weight)?;
            Some(found.renewer.token().await?)
        }
    };
    Ok((found, token))
}

fn sign(permit: &SigningPermit, source: &Source, token: Option<&Token>) -> Result<Credential> {
    let key = match (source, token) {
        (_, Some(Token { value, key: Some((id, secret)), .. })) => {
            Key { id, secret, session_token: Some(value) }
        }
        (Source::Aws(keys), None) => keys.into(),
        _ => return Err(Error::policy("it holds no AWS keys")),
    };
    let request = permit.request;
    let whole = Payload::Whole(request.body.as_deref().unwrap_or_default().as_bytes());
    let signable = Signable {
        service: &permit.scope.service,
        region: &permit.scope.region,
        method: &request.method,
        authority: &permit.authority,
        path_and_query: &request.uri,
        headers: permit.headers.clone(),
        payload: permit.digest.as_deref().map_or(whole, Payload::Digest),
    };
    let mut headers = sigv4::sign(&signable, &key, Time::now())?;
    let signature = headers.iter().filter_map(|(_, value)| value.split_once(" Signature="));
    let secrets = signature.map(|(_, signature)| signature).chain(key.session_token);
    let secrets = secrets.map(|secret| revealed(secret.into())).collect();
    // An echo could not be masked if it were compressed. S3 gives an object as it was stored.
    headers.extend((!is_s3(signable.service)).then(|| ("accept-encoding", "identity".into())));
    let headers = headers.into_iter().map(|(name, value)| (name.into(), revealed(value)));
    Ok(Credential { secrets, headers: headers.collect() })
}

fn revealed(value: String) -> Revealed {
    Revealed(Secret::new(value))
}

/// About the memory that it takes.
fn weight(request: &Unsigned) -> usize {
    let headers = request.headers.iter().map(|it| it.0.len() + it.1.len() + size_of_val(it));
    let body = request.body.as_ref().map_or(0, String::len);
    request.method.len() + request.uri.len() + body + headers.sum::<usize>()
}
