//! The sandbox's secrets: where they are put into requests, and which hosts could give them back.
//!
//! A host is masked on all its rules, since it could repeat under one what it was sent under
//! another. It stays masked for a secret that has since been replaced.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use caisson_policy::{Host, HostName, HostPattern, Permit, Policy, Reason, Secret};
use http::{HeaderMap, HeaderValue};

use super::Masks;
use crate::fault::Fault;
use crate::limits;

#[derive(Default)]
pub(crate) struct Secrets {
    values: BTreeMap<String, Secret>,
    /// Each form of each secret with the hosts that get it: the current ones, then the retired.
    forms: Vec<(HostPattern, String)>,
    by_host: HashMap<HostName, Masks>,
}

impl Secrets {
    pub fn replace(&mut self, policy: &Policy, values: BTreeMap<String, Secret>) {
        let mut forms = Vec::new();
        for (hosts, injection) in policy.injection_forms() {
            let Some(secret) = values.get(injection.secret()) else { continue };
            let sent = injection.encoded(secret);
            let sent = sent.as_deref().map(|base64| base64.trim_end_matches('='));
            for text in [secret.expose().trim()].into_iter().chain(sent) {
                forms.extend(spellings(text).map(|form| (hosts.clone(), form)));
            }
        }
        forms.dedup();
        self.forms.retain(|old| !forms.contains(old));
        forms.extend(self.forms.drain(..).take(limits::RETIRED_SECRETS));
        (self.forms, self.values) = (forms, values);

        self.by_host.retain(|_, masks| Rc::strong_count(&masks.0) > 1);
        for (name, masks) in &self.by_host {
            masks.0.borrow_mut().clear();
            fill(masks, &self.forms, name);
        }
    }

    pub fn masks(&mut self, host: &Host) -> Masks {
        // No secret is bound to an address.
        let Host::Name(name) = host else { return Masks::default() };
        self.by_host.get(name).cloned().unwrap_or_else(|| {
            let masks = Masks::default();
            fill(&masks, &self.forms, name);
            self.by_host.insert(name.clone(), masks.clone());
            masks
        })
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
            let secret = self.values.get(name).ok_or_else(|| unusable("is not set"))?;
            let mut value = HeaderValue::try_from(injection.value(secret)).map_err(|_| {
                unusable("has a line break or another character that no header may hold")
            })?;
            // HTTP/2 then keeps it out of its compression table, where guesses could be tested.
            value.set_sensitive(true);
            headers.insert(injection.header(), value);
            names.push(name);
        }
        Ok((!names.is_empty()).then(|| names.join(",")))
    }
}

fn fill(masks: &Masks, forms: &[(HostPattern, String)], name: &HostName) {
    let bound = forms.iter().filter(|(hosts, _)| hosts.matches(name));
    bound.for_each(|(_, form)| masks.add(form.as_bytes()));
}

/// `text` as it is, and as servers write it in JSON and in URLs. For most keys these are the same.
fn spellings(text: &str) -> impl Iterator<Item = String> {
    let json = text.replace('\\', "\\\\").replace('"', "\\\"");
    let url = text.bytes().map(|byte| match byte {
        b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
            char::from(byte).into()
        }
        _ => format!("%{byte:02X}"),
    });
    [text.to_owned(), json.replace('/', "\\/"), json, url.collect()].into_iter()
}
