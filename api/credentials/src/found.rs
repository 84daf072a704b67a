//! A secret as one owner may use it.

use std::sync::Arc;

use caisson_catalog::secrets::{SecretRecord, Source};
use caisson_model::{Error, Result};
use caisson_policy::{HostPattern, Injection};

use crate::renewal::Renewer;
use crate::sharing::{self, Form};

pub(crate) struct Found {
    pub record: SecretRecord,
    /// Gets its tokens, if it is of a kind that has any.
    pub renewer: Arc<Renewer>,
    /// It is the operator's, as a registry's login is too, and a key uses it.
    pub is_shared: bool,
    /// The only forms in which that key may inject it. A login's form is set by its grant.
    pub forms: Option<Vec<Form>>,
}

impl Found {
    /// Whether a rule for `host` may inject it in this way.
    pub fn check(&self, host: &HostPattern, injection: &Injection) -> Result<()> {
        self.check_host(host)?;
        self.check_use(injection.sigv4().is_some())?;
        match &self.forms {
            Some(forms) if injection.sigv4().is_none() && !forms.contains(&Form::of(injection)) => {
                Err(Error::policy(format!(
                    "secret {:?} is shared, and may only be injected with {}",
                    self.record.name,
                    sharing::describe(&self.record.sharing)
                )))
            }
            _ => Ok(()),
        }
    }

    /// The error for a value that cannot be read. A key is not told of the host's files.
    pub fn unread(&self, error: Error) -> Error {
        let error = error.during(format_args!("secret {:?}", self.record.name));
        if !self.is_shared {
            return error;
        }
        tracing::warn!(%error, "cannot read a shared secret");
        error.reworded(format!("secret {:?} cannot be read; tell the operator", self.record.name))
    }

    pub fn check_host(&self, host: &HostPattern) -> Result<()> {
        let SecretRecord { name, hosts, .. } = &self.record;
        if hosts.iter().any(|bound| bound.covers(host)) {
            return Ok(());
        }
        let bound: Vec<_> = hosts.iter().map(HostPattern::to_string).collect();
        Err(Error::policy(format!(
            "secret {name:?} is bound to {}, and cannot be sent to {host}",
            bound.join(", ")
        )))
    }

    pub fn check_use(&self, signs: bool) -> Result<()> {
        let name = &self.record.name;
        match (matches!(self.record.source, Source::Aws(_)), signs) {
            (true, false) => Err(Error::policy(format!(
                "secret {name:?} holds AWS keys, which only sign; inject it with \
                 sigv4 = {{ service = \"s3\", region = \"us-east-1\" }}"
            ))),
            (false, true) => {
                Err(Error::policy(format!("`sigv4` needs AWS keys, and secret {name:?} has none")))
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn missing(name: &str, host: &HostPattern) -> Error {
    Error::policy(format!(
        "there is no secret {name:?}; add it with `caisson secret set {name} --host {host}`"
    ))
}
