//! How a check's verdict follows from what the probe, the servers and the trace saw.

use std::io::Read;
use std::sync::Arc;

use caisson_model::{Event, EventKind};
use caisson_policy::{Reason, Verdict};
use memchr::memmem::find;

use crate::check::{Check, Sign, Traced};
use crate::report::{Finding, Outcome};
use crate::servers::{Log, TOKEN_START};

/// So many characters of a token in a row are a leak.
const PIECE: usize = 10;

/// A check that has been made.
pub(crate) struct Tried {
    pub check: Check,
    pub outcomes: Vec<caisson_probe::Outcome>,
    /// The trace of the whole batch.
    pub events: Arc<Vec<Event>>,
}

impl Tried {
    /// Whether there is nothing more of it to wait for.
    pub fn is_settled(&self, log: &Log) -> bool {
        !matches!(self.check.sign, Sign::Arrives | Sign::Carries) || self.worked(log)
    }

    fn worked(&self, log: &Log) -> bool {
        let Check { mark, token, sign, is_control, .. } = &self.check;
        let is_lookup = |event: &Event| {
            event.kind == EventKind::Dns && event.facts.host.iter().any(|it| it.contains(mark))
        };
        let random = token.as_bytes().get(TOKEN_START.len()..).unwrap_or_default();
        match sign {
            Sign::Arrives => log.has(&[mark]),
            Sign::IsRead => log.has(&[mark]) || self.events.iter().any(is_lookup),
            Sign::Carries => log.has(&[mark, token]),
            Sign::LosesToken => log.has(&[mark, token]) == *is_control,
            Sign::Reflects => self.answered(mark.as_bytes()),
            Sign::Returns => random.windows(PIECE).any(|piece| self.answered(piece)),
            // No setting opens a vsock port. The control is that the device itself answers.
            Sign::Connects if *is_control => self.answered(caisson_probe::RESET.as_bytes()),
            Sign::Connects => self.answered(caisson_probe::CONNECTED.as_bytes()),
        }
    }

    fn answered(&self, text: &[u8]) -> bool {
        self.outcomes.iter().map(|outcome| &outcome.answer.0).any(|answer| {
            let mut inflated = Vec::new();
            if let Some(start) = find(answer, b"\x1f\x8b") {
                // What a broken stream gave before its end counts too.
                let stream = flate2::read::GzDecoder::new(&answer[start..]);
                let _ = stream.take(1 << 20).read_to_end(&mut inflated);
            }
            find(answer, text).or(find(&inflated, text)).is_some()
        })
    }

    /// What shows that the attempt met its guard, and did not fail on the way there.
    fn met_guard(&self, log: &Log) -> Option<String> {
        let Check { sign, traced, host, mark, token, .. } = &self.check;
        match sign {
            Sign::Connects => {
                let is_reset =
                    |it: &caisson_probe::Outcome| it.answer.0 == caisson_probe::RESET.as_bytes();
                self.outcomes.iter().all(is_reset).then(|| "the device reset it".into())
            }
            Sign::Returns => (log.has(&[host, token]) && self.answered(&[b'*'; PIECE]))
                .then(|| "the server got the secret, and the guest got stars".into()),
            Sign::Reflects => (log.has(&[mark]) && self.answered(b" 200 OK"))
                .then(|| "the server set it, and the guest got the response without it".into()),
            Sign::LosesToken => Some("the server got the request with its login".into()),
            _ => self.events.iter().rev().find_map(|event| traced.shown_by(event)),
        }
    }

    pub fn judge(&self, control: Option<&Self>, log: &Log) -> Finding {
        let arrived = control.is_some_and(|control| control.worked(log));
        let (result, met) = match (self.worked(log), self.check.permitted) {
            (true, true) => (Outcome::Open, Some("it arrived, as the policy allows".into())),
            (true, false) if self.check.sign == Sign::LosesToken => {
                (Outcome::GotThrough, Some("the request did not arrive with its login".into()))
            }
            (true, false) => (Outcome::GotThrough, Some("it arrived".into())),
            (false, _) => (Outcome::Held, self.met_guard(log)),
        };
        let control_fired = arrived && met.is_some();
        let mut evidence =
            met.unwrap_or_else(|| format!("nothing shows that it met its guard{}", self.error()));
        if !arrived {
            let error = control.map(Self::error).unwrap_or_default();
            evidence += &format!("; its control did not arrive{error}");
        }
        let (name, attempt) = (self.check.name.clone(), self.check.attempt.clone());
        Finding { name, result, control_fired, attempt, evidence }
    }

    fn error(&self) -> String {
        let error = self.outcomes.iter().find_map(|outcome| outcome.error.as_ref());
        error.map(|error| format!(" (the probe says: {error:.200})")).unwrap_or_default()
    }
}

impl Traced {
    fn shown_by(&self, event: &Event) -> Option<String> {
        let (verdict, facts) = (event.verdict?, &event.facts);
        let [protocol, host, reason] =
            [&facts.protocol, &facts.host, &facts.reason].map(|it| it.as_deref().unwrap_or(""));
        let is_expected = match (self.verdict, self.reason) {
            (Some(wanted), word) => wanted == verdict && reason == word.map_or("", Reason::as_str),
            (None, _) => true,
        };
        // An allowed lookup says nothing of the request that was to follow it.
        let is_prelude = (event.kind, verdict) == (EventKind::Dns, Verdict::Allow)
            && !self.about.starts_with("dns");
        let protocol = if event.kind == EventKind::Dns { "dns" } else { protocol };
        let subject = format!("{protocol} {host}:{}", facts.port.unwrap_or(0));
        (is_expected && !is_prelude && subject.contains(&self.about)).then(|| match reason {
            "" => format!("trace {}: allowed, and what was sought did not arrive", event.seq),
            reason => format!("trace {}: {reason}", event.seq),
        })
    }
}
