//! One rule, ready to be tried.

use super::path::{Glob, Path};
use super::pattern::{Pattern, Patterns};
use super::permit::Injection;
use super::rewrite::Rewrite;
use crate::{PolicyError, RuleSpec, WhenTainted};

#[derive(Debug)]
pub(crate) struct Rule {
    pub spec: RuleSpec,
    /// Where it stands in its list.
    #[cfg(feature = "authoring")]
    pub position: usize,
    /// What the trace calls it.
    pub label: String,
    /// The budget that it charges beside the sandbox's.
    pub account: Option<String>,
    /// Whether it does more to its traffic than let it pass.
    pub restricts: bool,
    pub globs: Option<Vec<Glob>>,
    pub injections: Vec<Injection>,
    pub(super) rewrite: Rewrite,
    pattern: Option<Pattern>,
}

impl Rule {
    pub(super) fn compile(
        spec: &RuleSpec,
        (list, position): (&str, usize),
        patterns: &mut Patterns,
    ) -> Result<Self, PolicyError> {
        let spec = spec.clone();
        #[cfg(feature = "authoring")]
        let spec = spec.tidied()?;
        let globs = spec.paths.as_ref().map(|paths| paths.iter().map(|it| Glob::new(it)).collect());
        let restricts = spec.restrictions().next().is_some();
        Ok(Self {
            #[cfg(feature = "authoring")]
            position,
            label: spec.name.clone().unwrap_or_else(|| format!("{list}[{position}]")),
            account: account(&spec),
            restricts,
            globs: globs.transpose()?,
            injections: spec.inject.iter().map(Injection::new).collect::<Result<_, _>>()?,
            rewrite: Rewrite::compile(&spec, patterns)?,
            pattern: spec.path_pattern.as_ref().map(|text| patterns.compile(text)).transpose()?,
            spec,
        })
    }

    pub fn applies(&self, tainted: bool) -> bool {
        !tainted || self.spec.when_tainted == WhenTainted::Keep
    }

    /// A rule that reads bodies does, so as to refuse it: a later rule would let it past them.
    pub fn matches_websockets(&self) -> bool {
        self.spec.websocket || self.spec.reads_content()
    }

    pub fn allows_port(&self, port: u16) -> bool {
        self.spec.allowed_ports().contains(&port) || self.spec.asks_about_everything()
    }

    pub fn denies_port(&self, port: u16) -> bool {
        self.spec.ports.as_ref().is_none_or(|ports| ports.contains(&port))
    }

    /// Whether it is about some of a host's requests rather than the whole connection.
    pub fn reads_requests(&self) -> bool {
        self.spec.request_fields().next().is_some()
    }

    pub(super) fn has_method(&self, method: &str) -> bool {
        self.spec.methods.as_ref().is_none_or(|methods| methods.iter().any(|it| it == method))
    }

    pub(super) fn reads_paths(&self) -> bool {
        self.globs.is_some() || self.pattern.is_some()
    }

    /// Whether `path` is among its paths, however that is read.
    pub(super) fn holds(&self, path: &Path) -> bool {
        self.globs.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.holds(path)))
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| path.texts().all(|text| pattern.matches(&text) == Some(true)))
    }

    /// Whether some server could take `path` for one of its paths.
    pub(super) fn touches(&self, path: &Path) -> bool {
        self.globs.as_ref().is_none_or(|globs| globs.iter().any(|glob| glob.touches(path)))
            && self
                .pattern
                .as_ref()
                .is_none_or(|pattern| path.spellings().iter().any(|text| pattern.may_match(text)))
    }
}

/// Named for what the rule is about and not for its position, so that what was spent stays spent
/// when the policy is edited.
fn account(spec: &RuleSpec) -> Option<String> {
    if let Some(name) = &spec.budget.as_ref()?.account {
        return Some(format!("account {name}"));
    }
    let mut words = spec.paths.clone().unwrap_or_default();
    words.sort();
    words.dedup();
    words.insert(0, spec.host.to_string());
    Some(words.join(" "))
}
