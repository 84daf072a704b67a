//! Writes a policy's grants out as rules, with what sets each tool up in the guest.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::de::DeserializeOwned;
use toml::Value;

use super::definition::{Definition, Kind};
use super::template::Variables;
use super::{Grants, Registries, Registry, Site, oci, service};
use crate::authoring::spec::table::Table;
use crate::authoring::{admission, is_guest_loopback};
use crate::url::Url;
use crate::{GrantSpec, Host, InjectSpec, Policy, PolicyError, PolicySpec, RuleSpec};

/// A policy without grants, and what they need in the guest.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Expansion {
    /// The same policy in plain rules. Those of a grant follow `allow`, and are named for it.
    pub policy: PolicySpec,
    /// Variables for each command.
    pub env: BTreeMap<String, String>,
    /// The text of each file to write, by its absolute path. Its folder may not exist yet.
    pub files: BTreeMap<String, String>,
}

/// Expands the grants of `spec`, and checks the result as a new policy: beyond what
/// [`Policy::compile`] refuses, a rule that would not restrict as it says is an error. Where two
/// grants would set one variable or file, the later wins.
pub fn expand(
    spec: &PolicySpec,
    grants: &Grants,
    registries: &Registries,
) -> Result<Expansion, PolicyError> {
    let policy = PolicySpec { grants: Vec::new(), ..spec.clone() };
    let mut expansion = Expansion { policy, ..Expansion::default() };
    let last = expansion.policy.take_last_asking();
    for (index, grant) in spec.grants.iter().enumerate() {
        let name = format!("grants[{index}]");
        let start = expansion.policy.allow.len();
        ResolvedGrant::all(grant, grants, registries)
            .and_then(|all| all.iter().try_for_each(|it| it.add_to(&mut expansion, &name, start)))
            .map_err(|error| error.at(&name))?;
    }
    expansion.policy.allow.extend(last.map(|rule| {
        let name = rule.name.clone().unwrap_or_else(|| format!("allow[{}]", spec.allow.len() - 1));
        RuleSpec { name: Some(name), ..rule }
    }));
    admission::admit(&Policy::compile(&expansion.policy)?, &spec.grants, 0)?;
    Ok(expansion)
}

fn refuse<T>(message: impl Into<String>) -> Result<T, PolicyError> {
    Err(PolicyError::new(message))
}

/// One grant, with its definition and its URLs.
struct ResolvedGrant<'a> {
    grant: GrantSpec,
    definition: &'a Definition,
    /// Never empty.
    indexes: Vec<ParsedSite>,
    downloads: Vec<ParsedSite>,
    token_services: Vec<ParsedSite>,
    /// For a container registry, the expression that takes the place of the grant's `packages`.
    repositories: Option<String>,
}

/// A [`Site`], parsed.
struct ParsedSite {
    url: Url,
    /// With no final slash.
    path: String,
    site: Site,
    /// It stands for the names below its host.
    is_wildcard: bool,
}

impl<'a> ResolvedGrant<'a> {
    /// One, or for container images one for each registry.
    fn all(
        grant: &GrantSpec,
        grants: &'a Grants,
        found: &Registries,
    ) -> Result<Vec<Self>, PolicyError> {
        let mut grant = grant.clone().finish()?;
        let (tool, definition) = grants.get(&grant.tool)?;
        service::check_fields(&grant, definition)?;
        check_fields(&grant, definition)?;
        grant.url = grant.url.or_else(|| definition.default_url.clone());
        let registry = match (&grant.url, found.get(tool)) {
            (Some(url), _) => Registry {
                indexes: vec![Site::new(url)],
                downloads: grant.downloads.iter().map(Site::new).collect(),
            },
            (None, Some(registry)) if !registry.indexes.is_empty() => registry.clone(),
            (None, _) => {
                return refuse(format!(
                    "no registry is known for {tool}; add {tool} = [\"https://HOST/PATH/\"] \
                     under [registries] in the configuration"
                ));
            }
        };
        if let Some(budget) = &mut grant.budget {
            let index = Url::parse(&registry.indexes[0].url)?;
            budget.account.get_or_insert_with(|| format!("{tool} {index}"));
        }
        if definition.kind != Kind::Oci {
            return Ok(vec![Self::new(grant, definition, registry)?]);
        }
        let any = definition.package.as_ref().map(|it| it.pattern(None)).unwrap_or_default();
        let shares = oci::shares(&grant, &registry, &definition.public, &any)?;
        shares.into_iter().map(|share| Self::of_share(&grant, definition, share)).collect()
    }

    fn of_share(
        grant: &GrantSpec,
        definition: &'a Definition,
        share: oci::Share,
    ) -> Result<Self, PolicyError> {
        let secret = grant.secret.clone().filter(|_| share.has_secret);
        let registry = Registry { indexes: vec![share.index], downloads: share.downloads };
        let mut resolved = Self::new(GrantSpec { secret, ..grant.clone() }, definition, registry)?;
        resolved.repositories = Some(share.repositories);
        resolved.downloads.iter_mut().for_each(|parsed| parsed.site.credential = None);
        for site in share.token_services {
            let credential = resolved.indexes[0].site.credential.clone();
            let parsed = ParsedSite::new(Site { credential, ..site }, Kind::Registry)?;
            resolved.token_services.push(parsed);
        }
        Ok(resolved)
    }

    fn new(
        grant: GrantSpec,
        definition: &'a Definition,
        registry: Registry,
    ) -> Result<Self, PolicyError> {
        let parse_all = |sites: Vec<Site>, kind| -> Result<Vec<_>, _> {
            sites.into_iter().map(|site| ParsedSite::new(site, kind)).collect()
        };
        // As with a container registry, a host that serves only redirects may be a wildcard.
        let downloads_kind =
            if definition.only_redirects_to_downloads() { Kind::Oci } else { definition.kind };
        let (mut indexes, mut downloads) = (
            parse_all(registry.indexes, definition.kind)?,
            parse_all(registry.downloads, downloads_kind)?,
        );
        if let Some(secret) = &grant.secret {
            let secret = secret.clone();
            indexes[0].site.credential = Some(match grant.basic_user.clone() {
                basic_user @ Some(_) => InjectSpec { secret, basic_user, ..InjectSpec::default() },
                None => {
                    let mut fields = definition.credential.clone();
                    fields.insert("secret".to_owned(), secret.into());
                    from_table(fields)?
                }
            });
        }
        // As with the tools themselves, an index's credential goes to its own host and no other.
        for parsed in downloads.iter_mut().filter(|parsed| parsed.site.credential.is_none()) {
            let index = indexes.iter().find(|index| index.url.origin() == parsed.url.origin());
            parsed.site.credential = index.and_then(|index| index.site.credential.clone());
        }
        Ok(Self {
            grant,
            definition,
            indexes,
            downloads,
            token_services: Vec::new(),
            repositories: None,
        })
    }

    /// `start` is where the grant's rules begin.
    fn add_to(
        &self,
        expansion: &mut Expansion,
        name: &str,
        start: usize,
    ) -> Result<(), PolicyError> {
        let variables = self.variables();
        for template in &self.definition.rule {
            let mut fields = self.definition.every_rule.clone();
            fields.extend(template.clone());
            let sites = match fields.remove("on").as_ref().and_then(Value::as_str) {
                Some("index") => &self.indexes,
                Some("downloads") => &self.downloads,
                Some("token_service") => {
                    let registry = self.indexes[0].url.target.to_string();
                    fields.insert("tokens_for".to_owned(), registry.into());
                    &self.token_services
                }
                _ => return refuse("each of its rules needs on = \"index\" or on = \"downloads\""),
            };
            if let Some(when) = fields.remove("when")
                && variables.get(when.as_str().unwrap_or_default())?.is_empty()
            {
                continue;
            }
            for parsed in sites {
                let rule = self.rule(fields.clone(), parsed, &variables, name)?;
                if !expansion.policy.allow[start..].contains(&rule) {
                    expansion.policy.allow.push(rule);
                }
            }
        }
        for (variable, text) in &self.definition.env {
            let value = variables.fill(text)?;
            if !value.is_empty() {
                expansion.env.insert(variable.clone(), value);
            }
        }
        for file in &self.definition.file {
            if file.when.as_ref().map(|when| variables.get(when)).transpose()? != Some("") {
                expansion.files.insert(file.path.clone(), variables.fill(&file.text)?);
            }
        }
        Ok(())
    }

    fn variables(&self) -> Variables {
        let base = |parsed: &ParsedSite| format!("{}{}", parsed.url.origin(), parsed.path);
        let extra: Vec<_> = self.indexes[1..].iter().map(|parsed| parsed.url.to_string()).collect();
        let plain = self.indexes.iter().chain(&self.downloads).filter(|parsed| !parsed.url.secure);
        let plain: Vec<_> = plain.map(|parsed| parsed.url.target.host.to_string()).collect();
        let sources: Vec<_> =
            self.indexes.iter().flat_map(|it| it.site.source.as_deref()).collect();
        let (parent, _) = self.indexes[0].path.rsplit_once('/').unwrap_or_default();
        let variables = Variables::new(&self.grant.push)
            .with_lists(service::lists(&self.grant, self.definition), &self.grant.features)
            .with("models", service::models(&self.grant))
            .with("index", base(&self.indexes[0]))
            .with("index_parent", format!("{}{parent}", self.indexes[0].url.origin()))
            .with("index_url", self.indexes[0].url.to_string())
            .with("extra_indexes", extra.join(" "))
            .with("plain_hosts", plain.join(" "))
            .with("sources", sources.join("\n"));
        if let Some(repositories) = &self.repositories {
            return variables.with("package", repositories.clone());
        }
        let Some(package) = &self.definition.package else { return variables };
        let names = |part: fn(&str) -> &str| {
            let names = self.grant.packages.as_ref();
            let names: Option<Vec<_>> = names.map(|all| all.iter().map(|it| part(it)).collect());
            package.pattern(names.as_deref())
        };
        variables
            .with("package", names(|name| name))
            .with("parents", package.parents(self.grant.packages.as_deref().unwrap_or_default()))
            .with("unscoped", names(|name| name.rsplit('/').next().unwrap_or(name)))
    }

    fn rule(
        &self,
        mut fields: toml::Table,
        parsed: &ParsedSite,
        variables: &Variables,
        name: &str,
    ) -> Result<RuleSpec, PolicyError> {
        let decoded = percent_decode_str(&parsed.path).decode_utf8_lossy();
        let in_pattern = variables.clone().with("path", regex_lite::escape(&decoded));
        let in_glob = variables.clone().with("path", parsed.path.replace('*', "%2A"));
        for (key, value) in &mut fields {
            if key == "path_pattern" { &in_pattern } else { &in_glob }.fill_value(value)?;
        }
        let star = if parsed.is_wildcard { "*." } else { "" };
        fields.insert("host".to_owned(), format!("{star}{}", parsed.url.target.host).into());
        fields.insert("name".to_owned(), name.into());
        fields.insert("ports".to_owned(), vec![i64::from(parsed.url.target.port)].into());
        if parsed.site.credential.is_some() && !parsed.url.secure {
            return refuse(format!(
                "a credential is sent only over TLS, and {} is plain HTTP; use https://",
                parsed.url
            ));
        }
        let rule: RuleSpec = from_table(fields)?;
        RuleSpec {
            // Anyone may own a name under a wildcard, and choose its address.
            private: self.grant.private || (self.grant.url.is_none() && !parsed.is_wildcard),
            inject: parsed.site.credential.iter().cloned().collect(),
            taints: rule.taints || self.grant.taints,
            when_tainted: self.grant.when_tainted,
            budget: self.grant.budget.clone().or(rule.budget.clone()),
            ..rule
        }
        .tidied()
    }
}

/// Refuses a field that this tool would ignore.
fn check_fields(grant: &GrantSpec, definition: &Definition) -> Result<(), PolicyError> {
    let tool = &grant.tool;
    let any_rule = |key, value| {
        definition.rule.iter().any(|rule| rule.get(key).and_then(Value::as_str) == Some(value))
    };
    if definition.kind == Kind::Repository && grant.url.is_none() {
        refuse(format!(
            "{tool} needs its repository: {{ tool = \"{tool}\", url = \"https://HOST/OWNER/NAME\" }}, \
             or --grant {tool}=URL"
        ))
    } else if grant.url.is_none() && (grant.private || !grant.downloads.is_empty()) {
        refuse("`private` and `downloads` go with `url`; the host's own registry needs neither")
    } else if !grant.downloads.is_empty() && !any_rule("on", "downloads") {
        refuse(format!("{tool} takes no `downloads`"))
    } else if grant.token_service.is_some() && !any_rule("on", "token_service") {
        refuse(format!("{tool} takes no `token_service`"))
    } else if grant.token_service.is_some() && grant.url.is_none() {
        refuse(
            "`token_service` goes with `url`; for the host's own registry, list it under [registries]",
        )
    } else if !grant.push.is_empty() && !any_rule("when", "push") {
        refuse(format!("{tool} takes no `push`"))
    } else if grant.basic_user.is_some() && grant.secret.is_none() {
        refuse("`basic_user` needs a `secret`, which is the password")
    } else {
        match (&grant.packages, &definition.package) {
            (Some(_), Some(_)) if definition.kind == Kind::Oci => Ok(()),
            (Some(names), Some(package)) => package.check(names),
            (Some(_), None) => refuse(format!("{tool} takes no `packages`")),
            (None, _) => Ok(()),
        }
    }
}

impl Site {
    /// Whether a guest could use this site, and if not, what to change.
    pub fn check(&self) -> Result<(), PolicyError> {
        ParsedSite::new(self.clone(), Kind::Registry).map(drop)
    }
}

impl ParsedSite {
    fn new(site: Site, kind: Kind) -> Result<Self, PolicyError> {
        let (url, is_wildcard) = match kind {
            Kind::Oci => Url::parse_wildcard(&site.url)?,
            _ => (Url::parse(&site.url)?, false),
        };
        let host = &url.target.host;
        let mut path = url.rest.path().trim_end_matches('/');
        if kind == Kind::Repository {
            path = path.strip_suffix(".git").unwrap_or(path);
        }
        // A guest has its own loopback, and the gateway's certificates are for names.
        if is_guest_loopback(host) || (url.secure && matches!(host, Host::Address(_))) {
            let address =
                if matches!(host, Host::Name(_)) { "127.0.0.1".into() } else { host.to_string() };
            refuse(format!(
                "a guest cannot reach {} under that name; add \"registry.internal\" = \"{address}\" \
                 under [upstream.hosts] in the configuration, and use that name in the URL",
                url.origin()
            ))
        } else if url.rest.query().is_some() {
            refuse(format!("the URL of {host} has a query, which a grant never sends; remove it"))
        } else if kind == Kind::Repository && path.is_empty() {
            refuse(format!("{url} names no repository; add its path, as in /OWNER/NAME"))
        } else {
            Ok(Self { path: path.to_owned(), url, site, is_wildcard })
        }
    }
}

fn from_table<T: DeserializeOwned>(fields: toml::Table) -> Result<T, PolicyError> {
    fields.try_into().map_err(|error: toml::de::Error| PolicyError::new(error.message()))
}
