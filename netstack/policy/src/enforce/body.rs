//! Judges a request's body as it streams.

use std::sync::Arc;

use bytes::Bytes;

use super::push::Commands;
use super::refusal;
use super::rule::Rule;
use crate::{Denial, Target};

/// Holds a body to its rule's `max_body` and `push`. Once it has refused, it passes nothing more.
#[derive(Debug)]
pub struct BodyGuard {
    rule: Arc<Rule>,
    push_rule: Arc<Rule>,
    target: Target,
    length: u64,
    /// The start of a git push, until all of its commands have been judged.
    commands: Option<Commands>,
    refused: Option<Denial>,
    ended: bool,
}

impl BodyGuard {
    pub(super) fn new(rule: Arc<Rule>, push_rule: Arc<Rule>, target: Target) -> Self {
        let commands = push_rule.spec.push.is_some().then(Commands::default);
        Self { rule, push_rule, target, length: 0, commands, refused: None, ended: false }
    }

    /// Whether the verdict still hangs on the start of the body. While it does, feed the guard
    /// before dialling, so that the upstream sees nothing of a request that is refused.
    pub fn wants_more(&self) -> bool {
        let undecided = self.commands.is_some() || self.rule.spec.max_body == Some(0);
        undecided && !self.ended && self.refused.is_none()
    }

    /// Takes the next piece of the body, and gives what may now be sent: it, nothing yet, or it
    /// together with what was held back.
    pub fn feed(&mut self, piece: Bytes) -> Result<Bytes, Denial> {
        if let Some(denial) = &self.refused {
            return Err(denial.clone());
        }
        self.judge(piece).inspect_err(|denial| self.refused = Some(denial.clone()))
    }

    /// Says that the body has ended. Nothing is held back if this succeeds.
    pub fn finish(&mut self) -> Result<(), Denial> {
        self.ended = true;
        match (&self.refused, &self.commands) {
            (Some(denial), _) => Err(denial.clone()),
            (None, Some(commands)) if commands.is_cut_short() => {
                Err(refusal::push(&self.target, "ends before its commands do", &self.push_rule))
            }
            _ => Ok(()),
        }
    }

    fn judge(&mut self, piece: Bytes) -> Result<Bytes, Denial> {
        self.length = self.length.saturating_add(piece.len() as u64);
        if self.rule.spec.max_body.is_some_and(|most| self.length > most) {
            return Err(refusal::long_body(&self.target, &self.rule));
        }
        let Some(commands) = &mut self.commands else { return Ok(piece) };
        let refs = self.push_rule.spec.push.as_deref().unwrap_or_default();
        let released = commands.feed(&piece, refs);
        if commands.are_allowed() {
            self.commands = None;
        }
        released.map_err(|flaw| refusal::push(&self.target, &flaw, &self.push_rule))
    }
}
