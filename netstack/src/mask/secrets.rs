//! The sandbox's secrets: where they are put into requests, and which hosts could give them back.
//!
//! A host is masked on all its rules, since it could repeat under one what it was sent under
//! another. It stays masked for a secret that has since been replaced. Each text is held once,
//! however many rules and hosts have it.
//!
//! A host that gets a shared secret gets no other, and no other is masked there. The owner could
//! store a guess at an echo of the shared one, and see from the mask whether it was right.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::rc::Rc;

use caisson_policy::{Host, HostName, HostPattern, Permit, Policy, Reason, Revealed, Secret};
use http::{HeaderMap, HeaderValue};

use super::form::{Form, Text};
use super::{Forms, Masks};
use crate::fault::Fault;
use crate::limits;

#[derive(Default)]
pub(crate) struct Secrets {
    values: BTreeMap<String, Secret>,
    /// Those that the daemon is asked for. Their value is the last token that it gave.
    on_demand: BTreeSet<String>,
    shared: BTreeSet<String>,
    /// Those that get a shared secret, or once did. The operator names each.
    shared_hosts: HashSet<HostPattern>,
    texts: HashMap<Text, Known>,
    /// How often the secrets have been replaced.
    generation: u64,
    by_host: HashMap<HostName, Forms>,
}

struct Known {
    forms: Vec<Rc<Form>>,
    /// Those that get it, or once did.
    hosts: HashSet<HostPattern>,
    /// The last generation that had it.
    generation: u64,
    is_shared: bool,
}

impl Secrets {
    pub fn replace(
        &mut self,
        policy: &Policy,
        given: BTreeMap<String, Option<Revealed>>,
        shared: BTreeSet<String>,
    ) {
        let on_demand = given.iter().filter(|(_, value)| value.is_none());
        let on_demand: BTreeSet<_> = on_demand.map(|(name, _)| name.clone()).collect();
        self.values.retain(|name, _| on_demand.contains(name) && self.on_demand.contains(name));
        self.values.extend(given.into_iter().filter_map(|(name, value)| Some((name, value?.0))));
        (self.on_demand, self.shared) = (on_demand, shared);
        self.learn_all(policy);
    }

    pub fn has_on_demand(&self) -> bool {
        !self.on_demand.is_empty()
    }

    /// The secrets whose tokens go to `host`.
    pub fn tokens_for(&self, policy: &Policy, host: &Host) -> BTreeSet<String> {
        let goes = |to: &HostPattern| matches!(host, Host::Name(name) if to.matches(name));
        let sent = policy.injection_forms().filter(|(to, it)| goes(to) && it.sigv4().is_none());
        sent.filter_map(|(_, it)| self.on_demand.get(it.secret()).cloned()).collect()
    }

    pub fn set_token(&mut self, policy: &Policy, name: String, token: Option<Revealed>) {
        if let Some(Revealed(token)) = token.filter(|_| self.on_demand.contains(&name))
            && self.values.insert(name, token.clone()) != Some(token)
        {
            self.learn_all(policy);
        }
    }

    fn learn_all(&mut self, policy: &Policy) {
        let values = std::mem::take(&mut self.values);
        self.generation += 1;
        let (mut by_name, mut by_shape) = (HashMap::<_, Vec<_>>::new(), HashMap::new());
        let blank = Secret::new(String::new());
        for (hosts, injection) in policy.injection_forms() {
            by_name.entry(injection.secret()).or_default().push(hosts);
            let shape = (injection.secret(), injection.header(), injection.value(&blank));
            by_shape.entry(shape).or_insert((injection, Vec::new())).1.push(hosts);
        }
        for (name, hosts) in by_name {
            values.get(name).into_iter().for_each(|it| self.learn(name, Text::bare(it), &hosts));
        }
        for (injection, hosts) in by_shape.into_values() {
            let name = injection.secret();
            let Some(secret) = values.get(name) else { continue };
            Text::sent(injection, secret).into_iter().for_each(|it| self.learn(name, it, &hosts));
        }
        self.values = values;
        self.forget_oldest();

        self.by_host.retain(|_, forms| Rc::strong_count(forms) > 1);
        for (name, forms) in &self.by_host {
            forms.replace(self.forms_for(name));
        }
    }

    fn learn(&mut self, name: &str, text: Text, hosts: &[&HostPattern]) {
        let known = self.texts.entry(text).or_insert_with_key(|text| {
            let forms = text.forms().into_iter().map(Rc::new).collect();
            Known { forms, hosts: HashSet::new(), generation: 0, is_shared: false }
        });
        if self.shared.contains(name) {
            known.is_shared = true;
            self.shared_hosts.extend(hosts.iter().copied().cloned());
        }
        known.generation = self.generation;
        known.hosts.extend(hosts.iter().copied().cloned());
        if known.hosts.len() > limits::NAMES {
            known.hosts = [HostPattern::Any].into();
        }
    }

    fn forget_oldest(&mut self) {
        let generations = self.texts.values().map(|known| known.generation);
        let mut retired: Vec<_> = generations.filter(|it| *it < self.generation).collect();
        retired.sort_unstable();
        if let Some(too_old) = retired.iter().rev().nth(limits::RETIRED_SECRETS) {
            self.texts.retain(|_, known| known.generation > *too_old);
        }
    }

    fn forms_for(&self, name: &HostName) -> Vec<Rc<Form>> {
        let bound = self.texts.values().filter(|it| it.hosts.iter().any(|it| it.matches(name)));
        let only_shared = self.gets_shared(name);
        let bound = bound.filter(|known| known.is_shared || !only_shared);
        bound.flat_map(|known| known.forms.iter().cloned()).collect()
    }

    fn gets_shared(&self, name: &HostName) -> bool {
        self.shared_hosts.iter().any(|host| host.matches(name))
    }

    /// The masks for one response of `host`, which count in `masked`.
    pub fn masks(&mut self, host: &Host, masked: Rc<Cell<u64>>) -> Masks {
        let forms = match host {
            // No secret is bound to an address.
            Host::Address(_) => Forms::default(),
            Host::Name(name) => self.by_host.get(name).cloned().unwrap_or_else(|| {
                if self.by_host.len() >= limits::MASKED_HOSTS {
                    self.by_host.retain(|_, forms| Rc::strong_count(forms) > 1);
                }
                let forms = Rc::new(self.forms_for(name).into());
                self.by_host.entry(name.clone()).or_insert(forms).clone()
            }),
        };
        Masks { forms, masked, ..Masks::default() }
    }

    /// Sets the headers that `permit` injects, and gives the names of their secrets.
    pub fn inject(
        &self,
        permit: &Permit,
        headers: &mut HeaderMap,
    ) -> Result<Option<String>, Fault> {
        let mut names = Vec::new();
        for injection in permit.injections() {
            let name = injection.secret();
            let unusable = |why| {
                Fault::failed(Reason::SecretUnavailable, format!("the secret `{name}` {why}"))
            };
            names.push(name);
            if injection.sigv4().is_some() && self.on_demand.contains(name) {
                continue;
            }
            let secret = self.values.get(name).ok_or_else(|| unusable("is not set"))?;
            if matches!(&permit.target().host, Host::Name(host) if self.gets_shared(host))
                && !self.shared.contains(name)
            {
                return Err(unusable("cannot follow a shared one to this host; use a new sandbox"));
            }
            if injection.is_whole_login() && !secret.expose().contains(':') {
                return Err(unusable("must be USER:PASSWORD, unless `basic_user` names the user"));
            }
            let mut value = HeaderValue::try_from(injection.value(secret)).map_err(|_| {
                unusable("has a line break or another character that no header may hold")
            })?;
            // HTTP/2 then keeps it out of its compression table, where guesses could be tested.
            value.set_sensitive(true);
            headers.insert(injection.header(), value);
        }
        Ok((!names.is_empty()).then(|| names.join(",")))
    }
}
