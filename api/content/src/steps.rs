//! Bounds the work that one request costs.

use std::cell::Cell;

use crate::flaw::Flaw;
use crate::limits;

/// Bytes of text that are compared in one step.
const BYTES_PER_STEP: usize = 8;

#[derive(Default)]
pub struct Steps(Cell<usize>);

impl Steps {
    pub fn spend(&self, steps: usize) -> Result<(), Flaw> {
        self.0.update(|spent| spent.saturating_add(steps));
        match self.0.get() {
            ..=limits::STEPS => Ok(()),
            _ => Err(Flaw::too_large(limits::STEPS, "steps of work for the rule's tests")),
        }
    }

    /// Pays for trying each of `globs` on `text`.
    pub fn match_all(&self, globs: &[String], text: &str) -> Result<(), Flaw> {
        self.spend(globs.iter().map(|glob| 1 + glob.len() + text.len()).sum())
    }

    /// Pays for going through `text` once.
    pub fn read(&self, text: &str) -> Result<(), Flaw> {
        self.spend(1 + text.len() / BYTES_PER_STEP)
    }
}
