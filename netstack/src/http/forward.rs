//! One request, from the verdict to the head of its response.

use std::rc::Rc;
use std::time::Instant;

use caisson_policy::{Attempt, Facts, MAX_PUSH_START, Permit, Reason, RequestHead, is_s3};
use http::header::{self, HeaderValue};
use http::request::Parts;
use http::{Method, Request, Response, StatusCode, Version};

use super::download::{self, Download, RequestContext};
use super::head::{self, Checked};
use super::refusal::{self, Form};
use super::registry::{self, Answer};
use super::send::{Credential, send};
use super::source::Source;
use super::{Connection, Upload, content, on_demand, websocket};
use crate::admit::Origin;
use crate::exchange::{Exchange, Subject};
use crate::fault::Fault;
use crate::mask::range;
use crate::{limits, trace};

/// `is_ambiguous` says that the request came with two kinds of framing.
pub(super) async fn respond(
    connection: Rc<Connection>,
    mut head: Parts,
    mut body: Source,
    is_ambiguous: bool,
) -> Response<Download> {
    let (form, version) = (Form::wanted_by(&head.headers), head.version);
    let (origin, expected_continue) = (&connection.origin, body.expects_continue);
    let (method, path) = (Some(head.method.to_string()), Some(head.uri.path().to_owned()));
    let facts = Facts { method, path, ..origin.facts(connection.scheme()) };
    let mut record = trace::record(Attempt::Request, origin.tag, facts);

    let fault = match judge(&connection, &mut head, &body, is_ambiguous) {
        Ok((checked, permit, subject)) => {
            let exchange = Exchange::open(&origin.core, permit, subject, record);
            connection.latest.replace(Rc::downgrade(&exchange));
            match exchange.watch(forward(&connection, &exchange, &checked, head, body)).await {
                Ok(response) => return response,
                Err(fault) => {
                    exchange.report();
                    fault
                }
            }
        }
        Err(fault) => {
            body.should_drain &= connection.is_http2 || fault.reason != Reason::BadRequest;
            trace::set_fault(&mut record, &fault);
            origin.core.trace.push(record);
            fault
        }
    };
    let mut response = refusal::response(&fault, form);
    if (fault.reason == Reason::BadRequest || expected_continue) && version != Version::HTTP_2 {
        // Where this request ends, and the next begins, is in doubt.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
    }
    response
}

fn judge(
    connection: &Connection,
    head: &mut Parts,
    body: &Source,
    is_ambiguous: bool,
) -> Result<(Checked, Permit, Subject), Fault> {
    let Origin { core, target, .. } = &connection.origin;
    if is_ambiguous {
        return Err(Fault::denied(
            Reason::BadRequest,
            "the request has both Content-Length and Transfer-Encoding",
        ));
    }
    let checked = head::check(head, target, connection.scheme())?;
    if checked.websocket && !body.is_over() {
        return Err(Fault::denied(Reason::BadRequest, "a request for a WebSocket has no body"));
    }
    if let Some(length @ 1..) = body.length {
        // `Connection` may have named it, and the policy judges it.
        head.headers.insert(header::CONTENT_LENGTH, length.into());
    }
    let (Parts { method, uri, headers, .. }, secure, websocket) =
        (&*head, connection.secure, checked.websocket);
    let request = RequestHead { target, secure, method, uri, headers, websocket };
    let (policy, tainted) = (core.policy.borrow(), core.tainted.get());
    let permit = core.redirects.borrow().judge(&policy, &request, tainted, Instant::now())?;
    if core.exchanges.count() >= limits::REQUESTS {
        return Err(Fault::limit(limits::REQUESTS, "requests and tunnels under way"));
    }
    let (method, uri, headers) = (method.clone(), uri.clone(), headers.clone());
    Ok((checked, permit, Subject::Request { secure, method, uri, headers, websocket }))
}

async fn forward(
    connection: &Rc<Connection>,
    exchange: &Rc<Exchange>,
    checked: &Checked,
    mut head: Parts,
    mut body: Source,
) -> Result<Response<Download>, Fault> {
    let (core, permit) = (&exchange.core, exchange.permit());
    head.extensions.clear();
    permit.rewrite(&mut head);
    let signer = permit.injections().iter().find_map(|it| Some((it.secret(), it.sigv4()?)));
    let (mut filter, mut signed_body) = (None, None);
    let needs_all = permit.reads_content() || signer.is_some_and(|(_, it)| !is_s3(&it.service));
    if needs_all || permit.reads_push() {
        let enough = if needs_all { usize::MAX } else { MAX_PUSH_START };
        let held = Box::pin(content::hold(exchange, &mut body, enough)).await?;
        if permit.reads_content() || permit.reads_push() {
            filter = Box::pin(content::judge(exchange, &mut head, &held)).await?;
        }
        signed_body = signer.and(needs_all.then_some(held));
    }
    let head_size = head::size(&head) + exchange.target.host.to_string().len();
    let length = body.length.map_or(0, |it| usize::try_from(it).unwrap_or(usize::MAX));
    exchange.begin(head_size.saturating_add(length)).await?;
    let mut upload = Upload::start(exchange, body).await?;
    if exchange.is_held.get() {
        let scheme = connection.scheme();
        let protocol = if checked.websocket { scheme.replace("http", "ws") } else { scheme.into() };
        let request = Box::pin(upload.show(&head)).await?;
        Box::pin(exchange.await_approval(&protocol, Some(request))).await?;
    }

    if core.secrets.borrow().has_on_demand() {
        Box::pin(on_demand::fetch_tokens(exchange)).await?;
    }
    let mut masks = core.secrets.borrow_mut().masks(&exchange.target.host, exchange.masked.clone());
    let mut range = None;
    if !masks.is_empty() {
        if head.method == Method::TRACE {
            return Err(Fault::denied(
                Reason::MethodNotAllowed,
                "TRACE is refused on a host that gets a secret",
            ));
        }
        let (headers, identity) = (&mut head.headers, HeaderValue::from_static("identity"));
        headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        if let Some(offer) = headers.get_mut("grpc-accept-encoding") {
            offer.clone_from(&identity);
        }
        headers.insert(header::ACCEPT_ENCODING, identity);
        let token = if permit.registry_login() { limits::TOKEN_BYTES } else { 0 };
        let margin = masks.longest().max(token) as u64;
        range = range::widen(&mut head, margin).map(|wanted| (wanted, margin));
    }
    if let Some((secret, _)) = signer {
        let request = (&mut head, checked.names_port, signed_body);
        Box::pin(on_demand::sign(exchange, secret, request, &mut masks)).await?;
    }
    let is_head = head.method == Method::HEAD;
    let (client, mut response) = if permit.registry_login() {
        // Its rule allows no body.
        drop(upload);
        let Answer { client, response, token } =
            Box::pin(registry::pull(connection, exchange, checked, head)).await?;
        token.iter().for_each(|token| masks.add(token));
        (client, response)
    } else {
        let request = Request::from_parts(head, upload);
        send(&connection.clients, exchange, checked, request, &Credential::Injected).await?
    };
    exchange.note_sent(head_size);
    exchange.note(|facts| facts.status = Some(response.status().as_u16()));
    exchange.taint().await?;

    filter.map_or(Ok(()), |socket| content::filter(socket, &mut response))?;
    let had_secret = !permit.injections().is_empty();
    let (connection, exchange) = (connection.clone(), exchange.clone());
    let asked = RequestContext { connection, exchange, masks, had_secret, range, is_head };
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        return websocket::switch(asked, client, response, checked.websocket);
    }
    let response = download::relay(asked, client, response)?;
    if response.status().is_redirection()
        && let Some(location) = response.headers().get(header::LOCATION)
    {
        core.redirects.borrow_mut().note(&permit, location, Instant::now());
    } else if permit.follows_redirects()
        && let Some(page) = registry::next_page(response.headers())
    {
        core.redirects.borrow_mut().note(&permit, &page, Instant::now());
    }
    Ok(response)
}
