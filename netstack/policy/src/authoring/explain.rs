//! Answers "would this pass, and by which rule?" with the gateway's own verdict.

use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, Uri, header};
use serde::{Deserialize, Serialize};

use super::looks_private;
use crate::spec::given;
use crate::text::shown;
use crate::url::Url;
use crate::{
    Denial, Host, Inspected, Inspection, Passage, Permit, Policy, PolicyError, Reason, RequestHead,
    Verdict,
};

/// The verdict on one request.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(utoipa::ToSchema))]
#[non_exhaustive]
pub struct Explanation {
    /// Whether it would pass.
    pub verdict: Verdict,
    /// Why not, as the trace would say it.
    pub reason: Option<Reason>,
    /// The rule that decided, or that came nearest.
    pub rule: Option<String>,
    /// What would be done to the request, or what would allow it.
    pub detail: String,
}

/// A request's body, which is taken to be sent as `application/json`.
#[derive(Clone, Copy)]
pub struct Body<'a> {
    /// `None` if it is not known, which for a GET means that there is none.
    pub bytes: Option<&'a [u8]>,
    /// What judges it by `json`, `mcp` and `graphql`.
    pub judge: fn(&Inspection, &[u8]) -> Inspected,
}

/// Judges a request for `url`. With no scheme that is `https`; `ws` and `wss` ask for a WebSocket;
/// any other, as in `tcp://db.internal:5432`, asks only for the connection.
///
/// No name is resolved and no budget is consulted.
pub fn explain(
    policy: &Policy,
    url: &str,
    method: &str,
    tainted: bool,
) -> Result<Explanation, PolicyError> {
    explain_body(policy, url, method, tainted, None)
}

/// Like [`explain`], and judges the request's `body` too.
pub fn explain_body(
    policy: &Policy,
    url: &str,
    method: &str,
    tainted: bool,
    body: Option<Body<'_>>,
) -> Result<Explanation, PolicyError> {
    let method =
        Method::from_bytes(method.trim().to_ascii_uppercase().as_bytes()).map_err(|_| {
            PolicyError::new(format!("`{}` is not a method, such as GET", shown(method)))
        })?;
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("https", url.trim()));
    let scheme = scheme.to_ascii_lowercase();
    let websocket = matches!(&*scheme, "ws" | "wss");
    let is_http = websocket || matches!(&*scheme, "http" | "https");
    let plain = matches!(&*scheme, "http" | "ws");
    let url = Url::parse(&format!("{}://{rest}", if plain { "http" } else { "https" }))?;
    let uri = Uri::from(url.rest.clone());
    let head = RequestHead {
        target: &url.target,
        secure: url.secure,
        method: &method,
        uri: &uri,
        headers: &HeaderMap::new(),
        websocket,
    };
    Ok(match allowed(policy, &head, body, is_http, tainted) {
        Ok((permit, detail)) => Explanation {
            verdict: Verdict::Allow,
            reason: None,
            rule: Some(permit.rule().to_owned()),
            detail: format!("{} allows {detail}", shown(permit.rule())),
        },
        Err(Denial { reason, detail, rule }) => {
            Explanation { verdict: Verdict::Deny, reason: Some(reason), rule, detail }
        }
    })
}

fn allowed(
    policy: &Policy,
    head: &RequestHead<'_>,
    body: Option<Body<'_>>,
    is_http: bool,
    tainted: bool,
) -> Result<(Permit, String), Denial> {
    let target = head.target;
    let unread = |mode| {
        format!(
            "the connection in `{mode}` mode: no request is read, so it is open to domain fronting"
        )
    };
    let wrong_protocol = |detail| Denial { reason: Reason::ProtocolNotAllowed, detail, rule: None };
    let (permit, mut detail) = match policy.judge_connection(target, tainted)? {
        Passage::Http if is_http => {
            let permit = policy.judge(head, tainted)?;
            let detail = describe_permit(&permit, head) + &judge_body(&permit, head, body)?;
            (permit, detail)
        }
        Passage::Http => {
            let detail = format!("{target} carries only HTTP; for more, set mode = \"tcp\"");
            return Err(wrong_protocol(detail));
        }
        Passage::Tls(_) if !head.secure => {
            return Err(wrong_protocol(format!("{target} carries only TLS; use https://")));
        }
        Passage::Tls(permit) => (permit, unread("tls")),
        Passage::Tcp(permit) => (permit, unread("tcp")),
    };
    if matches!(target.host, Host::Address(address) if looks_private(address)) && !permit.private()
    {
        return Err(Denial {
            reason: Reason::PrivateAddress,
            detail: format!(
                "{target} is not public; add private = true to {}",
                shown(permit.rule())
            ),
            rule: Some(permit.rule().to_owned()),
        });
    }
    if let Some((rule, seconds)) = permit.asks() {
        detail += &format!("; {} first waits up to {seconds} s for an approval", shown(rule));
    }
    if permit.taints() {
        detail += "; the response taints the sandbox";
    }
    Ok((permit, detail))
}

/// What there is to add about the body, if it passes.
fn judge_body(
    permit: &Permit,
    head: &RequestHead<'_>,
    body: Option<Body<'_>>,
) -> Result<String, Denial> {
    let bytes = body.and_then(|it| it.bytes.or((head.method == Method::GET).then_some(&[])));
    permit.check_length(bytes.unwrap_or_default().len() as u64)?;
    let rules: Vec<_> = permit.content_rules().collect();
    let Some((Body { judge, .. }, bytes)) = body.zip(bytes).filter(|_| !rules.is_empty()) else {
        let fields = rules.iter().flat_map(|it| {
            given([
                ("`json`", it.json.is_some()),
                ("`mcp`", it.mcp.is_some()),
                ("`graphql`", it.graphql.is_some()),
            ])
        });
        return Ok(match fields.collect::<Vec<_>>().join(" and ") {
            fields if fields.is_empty() => fields,
            fields => format!("; its body must still pass {fields}, so give one to have it judged"),
        });
    };
    let (mut sent, ()): (Parts, _) = http::Request::new(()).into_parts();
    (sent.method, sent.uri) = (head.method.clone(), head.uri.clone());
    sent.headers.insert(header::CONTENT_TYPE, HeaderValue::from_static("application/json"));
    permit.rewrite(&mut sent);
    let verdict = judge(&Inspection::new(rules, &sent, bytes.len()), bytes);
    let named = verdict.subject.map(|it| format!("; it names {}", shown(&it)));
    verdict.denial.map_or(Ok(named.unwrap_or_default()), Err)
}

fn describe_permit(permit: &Permit, head: &RequestHead<'_>) -> String {
    let (mut sent, ()) = http::Request::new(()).into_parts();
    sent.uri = head.uri.clone();
    permit.rewrite(&mut sent);
    let spec = permit.spec();
    let mut facts = vec!["the request".to_owned()];
    if sent.uri != *head.uri {
        facts.push(format!("it is sent as {}", shown(&sent.uri.to_string())));
    }
    facts.extend(spec.headers.as_ref().map(|_| "headers that it does not list are dropped".into()));
    facts.extend(spec.max_body.map(|most| format!("the body may have at most {most} bytes")));
    facts.extend(spec.push.as_ref().map(|refs| format!("it may push {}", shown(&refs.join(", ")))));
    let injections = permit.injections().iter();
    facts.extend(injections.map(|it| {
        let use_made = if it.sigv4().is_some() { "signs it" } else { "is added" };
        format!("the secret `{}` {use_made}", shown(it.secret()))
    }));
    facts.join("; ")
}
