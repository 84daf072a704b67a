//! What keeps a key from learning a secret that the operator shares with it.
//!
//! The key writes the policy. So it must not choose a host that it controls, a header that the
//! service stores, or a format of which the service repeats a part.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use caisson_catalog::secrets::{SecretRecord, Source};
use caisson_model::{Error, Result, SecretSharing};
use caisson_policy::{
    HostPattern, Hosts, InjectSpec, Injection, Policy, PolicySpec, RuleSpec, Secret,
};

pub(crate) const SHARING: &str = "sharing a secret";
pub(crate) const EVERY_KEY: &str = "*";
pub(crate) const MAX_KEYS: usize = 1024;

/// A header's name, and its value for a secret that no format can hold.
#[derive(PartialEq)]
pub(crate) struct Form(String, String);

impl Form {
    pub fn of(injection: &Injection) -> Self {
        Self(injection.header().to_string(), injection.value(&Secret::new("\0".into())))
    }
}

/// Refuses to share a secret in a way that would not keep it from its users.
pub(crate) fn check(record: &SecretRecord) -> Result<()> {
    let sharing = &record.sharing;
    let wildcard = record.hosts.iter().find(|host| !matches!(host, HostPattern::Exact(_)));
    let has_form = *sharing != SecretSharing { keys: sharing.keys.clone(), ..Default::default() };
    if let Some(host) = wildcard.filter(|_| !sharing.keys.is_empty()) {
        return Err(Error::invalid(format!(
            "a shared secret names each of its hosts, as a key could own a name under {host}"
        )));
    } else if has_form && matches!(record.source, Source::Aws(_)) {
        return Err(Error::invalid("AWS keys only sign, so they take no header, format or login"));
    }
    forms(sharing).map(drop)
}

/// Those in which a key may inject it.
pub(crate) fn forms(sharing: &SecretSharing) -> Result<Vec<Form>> {
    let blank = || {
        let mut spec = InjectSpec::default();
        spec.secret = "shared".into();
        spec
    };
    let (mut header, mut password, mut login) = (blank(), blank(), blank());
    (header.header, header.format) = (sharing.header.clone(), sharing.format.clone());
    (password.basic_user, login.basic) = (sharing.basic_user.clone(), true);
    let mut rule = RuleSpec::new(Hosts::Names(HostPattern::Any));
    rule.name = Some("the shared form".into());
    rule.inject.push(header);
    rule.inject.extend(sharing.basic_user.is_some().then_some(password));
    rule.inject.extend(sharing.basic.then_some(login));
    let policy = Policy::compile(&PolicySpec::of_rules(vec![rule], Vec::new()));
    Ok(policy.map_err(Error::invalid)?.injection_forms().map(|(_, it)| Form::of(it)).collect())
}

/// The same for a person, as `inject` would have them.
pub(crate) fn describe(sharing: &SecretSharing) -> String {
    let header = sharing.header.as_deref().unwrap_or("Authorization");
    let format = if sharing.header.is_some() { "{}" } else { "Bearer {}" };
    let format = sharing.format.as_deref().unwrap_or(format);
    let mut forms = vec![format!("header = {header:?}, format = {format:?}")];
    forms.extend(sharing.basic_user.iter().map(|user| format!("basic_user = {user:?}")));
    forms.extend(sharing.basic.then(|| "basic = true".into()));
    forms.join("; or ")
}

/// The other secrets that go to a host which gets a shared one, or a registry's login. A key could
/// store a guess at an echo of that, and see from the mask whether it was right. The gateway refuses
/// them too.
pub(crate) fn beside_shared<'a>(
    uses: &'a BTreeMap<String, Vec<(HostPattern, Injection)>>,
    shared: &BTreeSet<String>,
) -> Vec<(&'a str, Error)> {
    let (theirs, own): (Vec<_>, Vec<_>) = uses.iter().partition(|(name, _)| shared.contains(*name));
    let taken: HashSet<_> = theirs.iter().flat_map(|it| it.1).map(|(host, _)| host).collect();
    let clash = |(name, uses): (&'a String, &'a Vec<(HostPattern, Injection)>)| {
        let host = taken.iter().find(|taken| uses.iter().any(|(host, _)| host.covers(taken)))?;
        let message = format!(
            "secret {name:?} cannot go to {host}, which gets a shared secret or the operator's \
             login; use one or the other"
        );
        Some((name.as_str(), Error::policy(message)))
    };
    own.into_iter().filter_map(clash).collect()
}
