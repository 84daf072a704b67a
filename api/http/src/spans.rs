//! Gives each call a span, under its caller's `traceparent`.

use std::time::SystemTime;

use axum::extract::{MatchedPath, Request, State};
use axum::http::{HeaderMap, HeaderValue};
use axum::middleware::Next;
use axum::response::Response;
use caisson_model::Error;
use caisson_telemetry::{Answer, Call, Span, TRACEPARENT, Telemetry, TraceParent, within};

/// Ends its span when it is dropped, which it also is if the caller goes away.
struct Open {
    telemetry: Telemetry,
    span: Span,
    call: Call,
}

/// The span lasts until the head of the answer, so a stream that is open for days does not hold it.
pub async fn record(
    State(telemetry): State<Telemetry>,
    mut request: Request,
    next: Next,
) -> Response {
    let parent = parent(request.headers());
    let Some(span) = telemetry.begin(parent).filter(|_| request.uri().path() != "/metrics") else {
        return next.run(request).await;
    };
    // A host to which the request is passed on puts its span under this one.
    let (own, headers) = (HeaderValue::try_from(span.own.to_string()), request.headers_mut());
    own.map(|own| headers.insert(TRACEPARENT, own)).ok();
    if parent.is_none() {
        headers.remove("tracestate");
    }

    let route = request.extensions().get::<MatchedPath>().map(|route| route.as_str().to_owned());
    let sandbox = route.as_deref().and_then(|route| sandbox(route, request.uri().path()));
    let (method, started) = (request.method().clone(), SystemTime::now());
    let mut open =
        Open { telemetry, span, call: Call { method, route, sandbox, started, answer: None } };
    let response = within(Some(span.own), next.run(request)).await;
    let code = response.extensions().get().map(Error::code);
    open.call.answer = Some(Answer { status: response.status().as_u16(), code });
    response
}

/// Two such headers count as none.
fn parent(headers: &HeaderMap) -> Option<TraceParent> {
    let mut all = headers.get_all(TRACEPARENT).iter();
    TraceParent::parse(all.next().filter(|_| all.next().is_none())?.to_str().ok()?)
}

fn sandbox(route: &str, path: &str) -> Option<String> {
    let (before, _) = route.split_once("{id}").filter(|(it, _)| it.ends_with("/sandboxes/"))?;
    path.strip_prefix(before)?.split('/').next().map(Into::into)
}

impl Drop for Open {
    fn drop(&mut self) {
        self.telemetry.end_call(self.span, &self.call);
    }
}
