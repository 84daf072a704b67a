//! Shares a grant of container images out among the registries that it names.
//!
//! Each registry has its own repositories, login, token service and download hosts, so each is
//! expanded as a grant of its own.

use std::collections::BTreeSet;

use regex_lite::Regex;
use serde::{Deserialize, Serialize};

use super::{Registry, Site};
use crate::authoring::limits::MAX_LIST;
use crate::authoring::spec::table::{Table, tables};
use crate::text::shown;
use crate::url::Url;
use crate::{GrantSpec, PolicyError, Target};

/// A registry whose other hosts are known.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(remote = "Self")]
pub(super) struct PublicRegistry {
    url: String,
    /// Other hosts by which images' names call it.
    #[serde(default)]
    aliases: Vec<String>,
    /// Where a name with no slash is.
    namespace: Option<String>,
    token_service: Option<String>,
    #[serde(default)]
    downloads: Vec<String>,
}

/// What a grant allows on one registry.
pub(super) struct Share {
    pub index: Site,
    pub token_services: Vec<Site>,
    pub downloads: Vec<Site>,
    /// A regular expression for its repositories.
    pub repositories: String,
    /// Whether the grant's `secret` is for this registry.
    pub has_secret: bool,
}

/// `chosen` is the grant's own registry, or the host's. `any` is the expression for any name.
pub(super) fn shares(
    grant: &GrantSpec,
    chosen: &Registry,
    public: &[PublicRegistry],
    any: &str,
) -> Result<Vec<Share>, PolicyError> {
    let url = Url::parse(&chosen.indexes[0].url)?;
    let known = public.iter().position(|it| it.is_called(&url.target));
    let own = || PublicRegistry { url: url.origin(), ..PublicRegistry::default() };
    let mut registries = vec![known.map_or_else(own, |index| public[index].clone())];
    if known == Some(0) && grant.url.is_none() {
        registries.extend_from_slice(&public[1..]);
    }

    let path = url.rest.path().trim_matches('/');
    let path = path.strip_prefix("v2/").unwrap_or(if path == "v2" { "" } else { path });
    let mut names = vec![Vec::new(); registries.len()];
    match &grant.packages {
        Some(packages) if packages.is_empty() || packages.len() > MAX_LIST => {
            let message = format!("`packages` takes 1 to {MAX_LIST} names; leave it out for all");
            return Err(PolicyError::new(message));
        }
        Some(packages) => {
            for package in packages {
                let (index, name) = place(package, &registries, path)?;
                names[index].push(pattern(&name, any)?);
            }
        }
        None if path.is_empty() => names.fill(vec![any.to_owned()]),
        None => names[0] = vec![pattern(path, any)?, pattern(&format!("{path}/*"), any)?],
    }
    let named = names.iter().filter(|names| !names.is_empty()).count();
    if grant.secret.is_some() && grant.packages.is_some() && named > 1 {
        return Err(PolicyError::new(
            "`secret` is one registry's login, and `packages` names images of several; \
             write a grant for each registry",
        ));
    }

    let mut shares = Vec::new();
    for (index, (registry, names)) in registries.into_iter().zip(names).enumerate() {
        let mut share = Share {
            index: Site::new(&registry.url),
            token_services: vec![Site::new(registry.token_service.unwrap_or(registry.url))],
            downloads: registry.downloads.iter().map(Site::new).collect(),
            repositories: format!("(?:{})", names.join("|")),
            has_secret: shares.is_empty(),
        };
        if index == 0 {
            share.index.credential.clone_from(&chosen.indexes[0].credential);
            share.downloads.extend(chosen.downloads.iter().map(|it| Site::new(&it.url)));
            if let Some(url) = &grant.token_service {
                share.token_services = vec![Site::new(url)];
            } else if grant.url.is_none() {
                // `[registries]` has one list for all of a registry's other hosts.
                share.token_services.extend(chosen.downloads.iter().map(|it| Site::new(&it.url)));
            }
        }
        shares.extend((!names.is_empty()).then_some(share));
    }
    Ok(shares)
}

/// The registry that has `package`, and its whole name there. As in Docker, a first part with a
/// dot or a colon is a host. Any other name is on the first registry, below `path`.
fn place(
    package: &str,
    registries: &[PublicRegistry],
    path: &str,
) -> Result<(usize, String), PolicyError> {
    let (index, name) = match package.split_once('/') {
        Some((host, name)) if host.contains(['.', ':']) => {
            let has_host = |registry: &PublicRegistry| {
                let scheme = registry.url.split("://").next().unwrap_or_default();
                let url = Url::parse(&format!("{scheme}://{host}"));
                url.is_ok_and(|url| registry.is_called(&url.target))
            };
            let index = registries.iter().position(has_host).ok_or_else(|| {
                PolicyError::new(format!(
                    "`{}` is on a registry that this grant does not cover; add a grant with \
                     url = \"https://{}\" for it",
                    shown(package),
                    shown(host)
                ))
            })?;
            (index, name.to_owned())
        }
        _ if path.is_empty() => (0, package.to_owned()),
        _ => (0, format!("{path}/{package}")),
    };
    Ok(match &registries[index].namespace {
        Some(namespace) if !name.contains('/') && name != "*" => {
            (index, format!("{namespace}/{name}"))
        }
        _ => (index, name),
    })
}

/// An expression for `NAME`, for all below it as `NAME/*`, or for all as `*`.
fn pattern(name: &str, any: &str) -> Result<String, PolicyError> {
    let (stem, rest) = match name.strip_suffix("/*") {
        _ if name == "*" => return Ok(any.to_owned()),
        Some(stem) => (stem, format!("/(?:{any})")),
        None => (name, String::new()),
    };
    let is_plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'_' | b'-');
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric()) && part.bytes().all(is_plain)
    };
    match stem.split('/').all(is_part) {
        true => Ok(regex_lite::escape(stem) + &rest),
        false => Err(PolicyError::new(format!(
            "`{}` is not a repository's name; write it in lower case with no tag or digest, \
             as in `acme/app`, or `acme/*` for all below `acme`",
            shown(name)
        ))),
    }
}

/// `repository` on the registry at `target`, as `packages` names it.
pub(super) fn full_name(target: &Target, repository: &str) -> String {
    let host = target.to_string();
    format!("{}/{repository}", host.strip_suffix(":443").unwrap_or(&host))
}

/// Those of the full names `seen` that `grant` covers. The host's own registry is not known here,
/// so none of its names are among them.
pub(super) fn among(
    grant: &GrantSpec,
    public: &[PublicRegistry],
    seen: BTreeSet<String>,
) -> Vec<String> {
    let Some(url) = grant.url.as_ref().or(public.first().map(|it| &it.url)) else {
        return Vec::new();
    };
    let chosen = Registry { indexes: vec![Site::new(url)], downloads: Vec::new() };
    let shares = shares(grant, &chosen, public, "[a-z0-9._/-]+").unwrap_or_default();
    let covered = shares.iter().filter_map(|share| {
        let host = regex_lite::escape(&full_name(&Url::parse(&share.index.url).ok()?.target, ""));
        Some((Regex::new(&format!("^{host}{}$", share.repositories)).ok()?, share.has_secret))
    });
    let covered: Vec<_> = covered.collect();
    let share_of = |name: &String| covered.iter().find(|(names, _)| names.is_match(name));
    // The secret must stay with its registry.
    if grant.secret.is_some() && seen.iter().filter_map(share_of).any(|(_, has_secret)| !has_secret)
    {
        return Vec::new();
    }
    seen.into_iter().filter(|name| share_of(name).is_some()).collect()
}

impl PublicRegistry {
    fn is_called(&self, target: &Target) -> bool {
        let aliases = self.aliases.iter().map(|alias| format!("https://{alias}"));
        let mut urls = aliases.chain([self.url.clone()]);
        urls.any(|url| Url::parse(&url).is_ok_and(|url| url.target == *target))
    }
}

impl Table for PublicRegistry {
    const EXPECTED: &'static str = "a table with a registry's `url`";

    fn finish(self) -> Result<Self, PolicyError> {
        Site::new(&self.url).check().map(|()| self)
    }
}

tables!(PublicRegistry);
