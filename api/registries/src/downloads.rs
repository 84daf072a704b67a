//! Asks an index where it keeps its files.

use std::time::Duration;

use caisson_egress::Dialer;
use regex_lite::Regex;
use url::Url;

use crate::fetch::{MayNeedLogin, Page, get};
use crate::registry_url::RegistryUrl;

/// The longest that finding one index's download hosts takes.
const DISCOVERY_TIMEOUT: Duration = Duration::from_secs(20);
/// Download hosts that are taken from one index.
const MAX_HOSTS: usize = 8;

const NO_PROJECT: MayNeedLogin = MayNeedLogin("it lists no project");

/// Why an index's download hosts are not known.
#[derive(Clone)]
pub(crate) struct DiscoveryError {
    pub why: String,
    /// A credential might have changed its answer.
    pub may_need_login: bool,
}

impl From<String> for DiscoveryError {
    fn from(why: String) -> Self {
        Self { why, may_need_login: false }
    }
}

type Failure = Box<dyn std::error::Error + Send + Sync>;

/// The places that `tool`'s `index` sends clients to for files. `package` is one that it should have.
pub(crate) async fn discover(
    dialer: &Dialer,
    tool: &str,
    index: &RegistryUrl,
    package: Option<&str>,
) -> Result<Vec<RegistryUrl>, DiscoveryError> {
    let urls = async {
        match tool {
            "cargo" => cargo(dialer, index).await.map(|url| vec![url]),
            "pip" => pip(dialer, index, package).await,
            _ => Ok(Vec::new()),
        }
    };
    let urls = tokio::time::timeout(DISCOVERY_TIMEOUT, urls).await;
    let urls = urls.map_err(|_| format!("no answer in {DISCOVERY_TIMEOUT:?}"))?;
    let urls = urls.map_err(|it| DiscoveryError {
        why: it.to_string(),
        may_need_login: it.is::<MayNeedLogin>(),
    })?;
    Ok(urls.into_iter().filter_map(RegistryUrl::discovered).collect())
}

async fn cargo(dialer: &Dialer, index: &RegistryUrl) -> Result<Url, Failure> {
    let page = get(dialer, index, index.url.join("config.json")?).await?;
    let page = page.ok_or(MayNeedLogin("it has no config.json, so it is not a sparse index"))?;
    let config: serde_json::Value = serde_json::from_str(&page.text)?;
    let template = config["dl"].as_str().ok_or("its config.json has no `dl`")?;
    // Keep the folders that come before any marker, such as `{crate}`.
    let fixed = match template.split_once('{') {
        Some((start, _)) => start.rsplit_once('/').map_or(start, |(folders, _)| folders),
        None => template,
    };
    Ok(Url::parse(fixed)?)
}

async fn pip(
    dialer: &Dialer,
    index: &RegistryUrl,
    package: Option<&str>,
) -> Result<Vec<Url>, Failure> {
    // Every mirror has pip itself. A private index may not, but it lists what it has at its top.
    for project in package.into_iter().chain(["pip"]) {
        let url =
            index.url.join(&format!("{}/", project.to_lowercase().replace(['_', '.'], "-")))?;
        if let Some(page) = get(dialer, index, url).await? {
            return file_hosts(&page, index);
        }
    }
    let top = get(dialer, index, index.url.clone()).await?.ok_or(NO_PROJECT)?;
    let below = |link: &Url| link != &index.url && link.as_str().starts_with(index.url.as_str());
    let first = links(&top)?.into_iter().find(below).ok_or(NO_PROJECT)?;
    file_hosts(&get(dialer, index, first).await?.ok_or("its first project has no page")?, index)
}

/// The other hosts that `page` links to for a wheel or a source archive.
fn file_hosts(page: &Page, index: &RegistryUrl) -> Result<Vec<Url>, Failure> {
    let mut hosts = Vec::new();
    for link in links(page)? {
        if [".whl", ".tar.gz", ".zip"].iter().any(|suffix| link.path().ends_with(suffix))
            && link.origin() != index.url.origin()
            && let Ok(top) = link.join("/")
            && !hosts.contains(&top)
            && hosts.len() < MAX_HOSTS
        {
            hosts.push(top);
        }
    }
    Ok(hosts)
}

/// The links of a page in HTML or JSON, which may be cut short.
fn links(page: &Page) -> Result<Vec<Url>, Failure> {
    let link = Regex::new(r#"(?i)(?:href\s*=|"url"\s*:)\s*["']?([^"'\s>]+)["'\s>]"#)?;
    let found = link.captures_iter(&page.text);
    Ok(found.flat_map(|found| page.url.join(&found[1].replace("\\/", "/"))).collect())
}
