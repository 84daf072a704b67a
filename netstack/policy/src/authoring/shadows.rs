//! Finds the rules that decide another rule's traffic before that one is tried.
//!
//! It may miss a case, such as two regular expressions of which one covers the other, but never
//! invents one. Any caller can send a policy, so the work is bounded.

use std::cell::Cell;

use crate::authoring::limits::MAX_SHADOW_STEPS;
use crate::enforce::Rule;
use crate::{Mode, QuerySpec};

/// Bytes of text, or of a list of ports, that are compared in one step.
const BYTES_PER_STEP: usize = 64;

/// One search of a policy. Once it is exhausted it finds nothing more.
#[derive(Default)]
pub(super) struct ShadowSearch {
    steps: Cell<usize>,
}

impl ShadowSearch {
    pub fn is_exhausted(&self) -> bool {
        self.steps.get() > MAX_SHADOW_STEPS
    }

    fn spend(&self, steps: usize) -> bool {
        self.steps.set(self.steps.get().saturating_add(steps));
        !self.is_exhausted()
    }

    /// Those of the `earlier` rules that leave `rule` nothing on `port`, if they do.
    pub fn shadowing_rules<'a>(
        &self,
        rule: &Rule,
        port: u16,
        earlier: &[&'a Rule],
        tainted: bool,
    ) -> Option<Vec<&'a Rule>> {
        if rule.spec.is_reserved() {
            return None;
        }
        let takes_queries = |other: &Rule| match &other.spec.query {
            QuerySpec::Whole(_) => true,
            QuerySpec::Only(entries) => {
                entries.iter().all(|it| self.spend(1 + it.len() / BYTES_PER_STEP))
                    && (other.spec.query == rule.spec.query
                        || !entries.iter().any(|entry| entry.contains('=')))
            }
        };
        let candidates = self.on_port(earlier, |other| {
            other.allows_port(port)
                && !other.spec.is_reserved()
                && other.applies(tainted)
                && (other.matches_websockets() || !rule.spec.websocket)
                && takes_queries(other)
        });
        self.covering(rule, &candidates)
    }

    /// Likewise for rules of `deny`.
    pub fn denying_rules<'a>(
        &self,
        rule: &Rule,
        port: u16,
        deny: &[&'a Rule],
    ) -> Option<Vec<&'a Rule>> {
        let candidates = self.on_port(deny, |other| other.denies_port(port));
        match rule.spec.mode {
            Mode::Http => self.covering(rule, &candidates),
            _ => candidates.first().map(|first| vec![*first]),
        }
    }

    fn on_port<'a>(&self, rules: &[&'a Rule], test: impl Fn(&Rule) -> bool) -> Vec<&'a Rule> {
        let affordable =
            |rule: &&Rule| self.spend(1 + size_of_val(rule.spec.allowed_ports()) / BYTES_PER_STEP);
        rules.iter().copied().take_while(affordable).filter(|rule| test(rule)).collect()
    }

    /// The first of `candidates` for each method and path that `rule` lists, if each has one.
    fn covering<'a>(&self, rule: &Rule, candidates: &[&'a Rule]) -> Option<Vec<&'a Rule>> {
        let mut needed = vec![false; candidates.len()];
        for method in entries(&rule.spec.methods) {
            for path in entries(&rule.spec.paths) {
                let first = candidates.iter().position(|other| {
                    self.spend(1)
                        && self.has_method(other, rule, method)
                        && self.has_pattern(other, rule)
                        && self.has_path(other, rule, path)
                })?;
                needed[first] = true;
            }
        }
        Some(
            candidates
                .iter()
                .zip(needed)
                .filter_map(|(it, needed)| needed.then_some(*it))
                .collect(),
        )
    }

    fn has_method(&self, wide: &Rule, narrow: &Rule, index: Option<usize>) -> bool {
        let Some(methods) = &wide.spec.methods else { return true };
        let method = narrow.spec.methods.as_ref().zip(index).map(|(all, index)| &all[index]);
        method.is_some_and(|method| methods.iter().any(|it| self.same(it, method)))
    }

    fn has_pattern(&self, wide: &Rule, narrow: &Rule) -> bool {
        let Some(wide) = &wide.spec.path_pattern else { return true };
        matches!(&**wide, ".*" | "/.*")
            || narrow.spec.path_pattern.as_ref().is_some_and(|narrow| self.same(wide, narrow))
    }

    fn has_path(&self, wide: &Rule, narrow: &Rule, index: Option<usize>) -> bool {
        let Some((texts, globs)) = wide.spec.paths.as_ref().zip(wide.globs.as_ref()) else {
            return true;
        };
        let path = narrow.spec.paths.as_ref().zip(narrow.globs.as_ref()).zip(index);
        let path = path.map(|((texts, globs), index)| (&texts[index], &globs[index]));
        texts.iter().zip(globs).any(|(text, glob)| {
            self.same(text, "/**")
                || path.is_some_and(|(narrow_text, narrow_glob)| {
                    !self.is_exhausted()
                        && (text == narrow_text
                            || text.contains('*') && glob.covers(narrow_glob, || self.spend(1)))
                })
        })
    }

    fn same(&self, a: &str, b: &str) -> bool {
        self.spend(1 + a.len() / BYTES_PER_STEP) && a == b
    }
}

/// Each position in `list`; or `None`, which stands for everything, if it is not given.
fn entries(list: &Option<Vec<String>>) -> impl Iterator<Item = Option<usize>> {
    (0..list.as_ref().map_or(1, Vec::len)).map(|index| list.as_ref().map(|_| index))
}
