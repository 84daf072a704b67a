//! A sandbox's URLs, as its owner makes, lists and revokes them. They live in its record, so each ends
//! with it, and no fork or rollback brings one along.

use caisson_catalog::records::{SandboxRecord, UrlRecord};
use caisson_model::{
    Code, Error, NewUrl, Result, SandboxId, Time, UrlId, UrlInfo, check_seconds, random_hex,
};

use crate::caisson::Caisson;
use crate::sandbox::Sandbox;
use crate::url_domain::UrlDomain;

/// The parameter in which a private URL carries its ticket.
pub const TICKET_PARAMETER: &str = "caisson_ticket";
const MAX_URLS: usize = 64;

impl Caisson {
    /// None unless this is a daemon.
    pub fn url_domain(&self) -> Option<&UrlDomain> {
        self.shared.url_domain.as_ref()
    }

    pub(crate) fn check_may_have_urls(&self) -> Result<()> {
        match &self.caller.ceiling {
            Some(ceiling) if !ceiling.urls => Err(Error::new(
                Code::Forbidden,
                "a URL is above the key's ceiling; ask the operator for a key made with --urls",
            )),
            _ => Ok(()),
        }
    }

    /// What a browser brings first, and what it is given for that.
    pub(crate) async fn ticket_and_cookie(&self, url: &UrlRecord) -> Result<[String; 2]> {
        Ok([self.sign(&("ticket", &url.secret)).await?, self.sign(&("cookie", &url.secret)).await?])
    }
}

impl Sandbox {
    pub async fn create_url(&self, new: NewUrl) -> Result<UrlInfo> {
        let domain = self.domain()?;
        self.caisson.check_may_have_urls()?;
        check_seconds("ttl_seconds", new.ttl_seconds)?;
        if new.port == 0 {
            return Err(Error::invalid("`port` must be 1 to 65535"));
        }
        let url = UrlRecord {
            id: UrlId::random()?,
            secret: random_hex::<16>()?,
            port: new.port,
            public: new.public,
            content_security_policy: new.content_security_policy.unwrap_or(true),
            keep_host: new.keep_host.unwrap_or(domain.is_localhost()),
            created_at: Time::now(),
            expires_at: new.ttl_seconds.map(Time::after_seconds),
        };
        let (info, live) = (self.describe_url(&url).await?, self.live()?.clone());
        let kind = if url.public { "public" } else { "private" };
        let reach =
            if url.content_security_policy { "" } else { ", whose pages may reach any site" };
        let detail = format!("{}, {kind}, to port {}{reach}", url.id, url.port);
        let add = |record: &mut SandboxRecord| {
            if let Some(why) = why_closed(record) {
                return Err(Error::conflict(format!("the sandbox can have no URL, as {why}")));
            }
            record.urls.retain(|url| !url.has_expired());
            if record.urls.len() >= MAX_URLS {
                let message = format!("a sandbox has at most {MAX_URLS} URLs; revoke some");
                return Err(Error::new(Code::LimitReached, message));
            }
            record.urls.push(url);
            Ok(())
        };
        let open =
            async move |_| live.update(add).await.map(|_| live.note("url_opened", Some(detail)));
        self.caisson.detach(open).await.map(|()| info)
    }

    /// Those that have not ended, oldest first.
    pub async fn urls(&self) -> Result<Vec<UrlInfo>> {
        let (record, mut urls) = (self.record()?, Vec::new());
        for url in open_urls(&record) {
            urls.push(self.describe_url(url).await?);
        }
        Ok(urls)
    }

    /// Ends a URL, and the connections that it has open.
    pub async fn revoke_url(&self, id: &str) -> Result<()> {
        let (wanted, live, id) = (id.to_owned(), self.live()?.clone(), id.to_owned());
        let remove = move |record: &mut SandboxRecord| {
            let place = record.urls.iter().position(|url| *url.id == *wanted);
            record.urls.remove(place.ok_or_else(|| Error::not_found("URL", &wanted))?);
            Ok(())
        };
        let revoke =
            async move |_| live.update(remove).await.map(|_| live.note("url_revoked", Some(id)));
        self.caisson.detach(revoke).await
    }

    async fn describe_url(&self, url: &UrlRecord) -> Result<UrlInfo> {
        let (domain, [ticket, _]) = (self.domain()?, self.caisson.ticket_and_cookie(url).await?);
        // The sandbox's id tells any host of a fleet where to look.
        let label = format!("{}-{}", url.secret, self.id.trim_start_matches(SandboxId::PREFIX));
        let query =
            if url.public { String::new() } else { format!("?{TICKET_PARAMETER}={ticket}") };
        Ok(UrlInfo {
            id: url.id.clone(),
            url: format!("{}://{label}.{}/{query}", domain.scheme(), domain.authority()),
            port: url.port,
            public: url.public,
            content_security_policy: url.content_security_policy,
            created_at: url.created_at,
            expires_at: url.expires_at,
        })
    }

    fn domain(&self) -> Result<&UrlDomain> {
        let message = "only a daemon serves URLs; start one with `caisson serve`";
        self.caisson.url_domain().ok_or_else(|| Error::new(Code::Unsupported, message))
    }
}

/// A viewer's browser has the whole internet, so what ends a sandbox's network ends its URLs too.
pub(crate) fn why_closed(record: &SandboxRecord) -> Option<&'static str> {
    let tainted = record.info.tainted.then_some("it is tainted, and a URL is a way out");
    tainted.or(record.revoked.then_some("its key is revoked"))
}

pub(crate) fn open_urls(record: &SandboxRecord) -> impl Iterator<Item = &UrlRecord> {
    record.urls.iter().filter(|url| why_closed(record).is_none() && !url.has_expired())
}
