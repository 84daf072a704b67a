//! What a host name under the URLs' domain leads to, and who may go there. A viewer has no key.
//!
//! | label | is |
//! | --- | --- |
//! | `SECRET-SANDBOX` | a URL. A private one needs its ticket, or the cookie that it gives for that. |
//! | `PORT-sbx_SANDBOX` | E2B's `get_host`. It holds no secret, and so needs the traffic token. |

use std::sync::Arc;

use caisson_catalog::records::{SandboxRecord, UrlRecord};
use caisson_model::text::clip;
use caisson_model::{Code, Error, Event, EventKind, Result, SandboxId, Time};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::auth::Authenticator;
use crate::caisson::Caisson;
use crate::signing::is_same_secret;
use crate::urls::{open_urls, why_closed};

const MAX_TRACED_REQUEST: usize = 512;

/// A server in a guest, to which a viewer has been let in.
#[derive(Clone)]
pub struct Site {
    /// The operator's handle.
    caisson: Caisson,
    pub sandbox: SandboxId,
    port: u16,
    /// None for E2B's.
    url: Option<Arc<UrlRecord>>,
    /// What the server is told that it is called, unless that is the name that the viewer gave.
    pub host: Option<String>,
    pub is_public: bool,
    pub content_security_policy: bool,
    /// The cookie to give, as the viewer has brought the ticket.
    pub new_cookie: Option<String>,
}

/// What a viewer has brought.
#[derive(Default)]
pub struct Proofs<'a> {
    pub ticket: Option<&'a str>,
    /// A page on a sibling name can add its own under the same name.
    pub cookies: Vec<&'a str>,
    /// A ticket, or E2B's traffic token, in a header.
    pub token: Option<&'a str>,
}

impl Authenticator {
    /// Every refusal is the same `NotFound`. Nothing is woken or moved for one.
    pub async fn site(&self, label: &str, proofs: Proofs<'_>) -> Result<Site> {
        let (first, rest) = label.split_once('-').ok_or_else(not_found)?;
        // A certificate's wildcard covers no `_`, so a `-` may stand for it.
        let of_e2b = rest.strip_prefix("sbx_").or(rest.strip_prefix("sbx-"));
        let sandbox = SandboxId::from(format!("{}{}", SandboxId::PREFIX, of_e2b.unwrap_or(rest)));
        let caisson = self.operator().clone();
        let record = caisson.sandbox(&sandbox).await.and_then(|found| found.record());
        let record =
            record.map_err(|it| if it.code() == Code::Unavailable { it } else { not_found() })?;
        let keeps_host = caisson.url_domain().is_some_and(|domain| domain.is_localhost());
        let mut site = Site {
            content_security_policy: caisson.config().e2b.content_security_policy.unwrap_or(true),
            caisson,
            sandbox,
            port: first.parse().unwrap_or(0),
            url: None,
            host: None,
            is_public: record.e2b.urls.is_public,
            new_cookie: None,
        };
        let is_admitted = match of_e2b {
            Some(_) => {
                let mask = record.e2b.urls.masked_host.as_deref();
                let mask = mask.or((!keeps_host).then_some("localhost:${PORT}"));
                site.host = mask.map(|mask| mask.replace("${PORT}", &site.port.to_string()));
                site.is_public || self.has_traffic_token(&site.sandbox, proofs.token).await?
            }
            None => {
                let url = open_urls(&record).find(|url| is_same_secret(first, &url.secret));
                site.admit_to(url.ok_or_else(not_found)?, &proofs).await?
            }
        };
        if is_admitted && site.is_open(&record) { Ok(site) } else { Err(not_found()) }
    }

    async fn has_traffic_token(&self, sandbox: &SandboxId, token: Option<&str>) -> Result<bool> {
        let Some(token) = token else { return Ok(false) };
        match self.traffic_token_holder(sandbox, token).await {
            Err(error) if error.code() == Code::Unavailable => Err(error),
            holder => Ok(holder.is_ok_and(|holder| holder.check_may_have_urls().is_ok())),
        }
    }
}

impl Site {
    async fn admit_to(&mut self, url: &UrlRecord, proofs: &Proofs<'_>) -> Result<bool> {
        (self.port, self.is_public, self.url) = (url.port, url.public, Some(url.clone().into()));
        self.host = (!url.keep_host).then(|| format!("localhost:{}", url.port));
        self.content_security_policy = url.content_security_policy;
        if url.public {
            return Ok(true);
        }
        let [ticket, cookie] = self.caisson.ticket_and_cookie(url).await?;
        if let Some(given) = proofs.ticket {
            self.new_cookie = Some(cookie);
            return Ok(is_same_secret(given, &ticket));
        }
        Ok(proofs.cookies.iter().any(|given| is_same_secret(given, &cookie))
            || proofs.token.is_some_and(|given| is_same_secret(given, &ticket)))
    }

    fn is_open(&self, record: &SandboxRecord) -> bool {
        match &self.url {
            Some(url) => open_urls(record).any(|open| open.id == url.id),
            None => self.port > 0 && why_closed(record).is_none() && !record.e2b.urls.is_closed,
        }
    }

    pub fn caisson(&self) -> &Caisson {
        &self.caisson
    }

    /// Traces `request`, and connects to the server for it, on the host that holds the sandbox. The
    /// future ends when the URL does, and must then end the connection.
    pub async fn connect(
        &self,
        request: &str,
    ) -> Result<(
        impl AsyncRead + AsyncWrite + Send + Unpin + use<>,
        impl Future<Output = ()> + use<>,
    )> {
        let sandbox = self.caisson.sandbox(&self.sandbox).await?;
        let (live, site) = (sandbox.live()?.clone(), self.clone());
        if !self.is_open(&*live.record()?) {
            return Err(not_found());
        }
        let busy = |_| Error::new(Code::LimitReached, "the sandbox has too many connections open");
        let place = live.url_connections.clone().try_acquire_owned().map_err(busy)?;
        if self.url.is_none() {
            sandbox.e2b_admit().await?.map_err(|why| Error::new(Code::UpstreamFailed, why))?;
        }
        let through = self.url.as_ref().map_or("get_host", |url| &url.id);
        let request = clip(request.into(), MAX_TRACED_REQUEST);
        let detail = format!("{request} to port {} through {through}", self.port);
        live.trace_arrival(Event::note(EventKind::Lifecycle, "url_request", Some(detail)))?;
        let stream = sandbox.open_port(self.port).await?;
        // A wake takes time, in which a taint may have come.
        if !self.is_open(&*live.record()?) {
            return Err(not_found());
        }
        let ended = async move {
            let (_place, end) = (place, site.url.as_ref().and_then(|url| url.expires_at));
            let closed = live.wait_until(|record| !site.is_open(record));
            match end {
                Some(end) => drop(tokio::time::timeout(end.since(Time::now()), closed).await),
                None => closed.await,
            }
        };
        Ok((stream, ended))
    }
}

fn not_found() -> Error {
    Error::new(Code::NotFound, "not found")
}
