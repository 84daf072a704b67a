//! Where a span belongs in a trace, as W3C's Trace Context writes that.

use std::fmt;

use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use serde::{Deserialize, Serialize};

pub const TRACEPARENT: &str = "traceparent";

/// Names a span, for those that are to be its children.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct TraceParent {
    pub(crate) trace: TraceId,
    pub(crate) span: SpanId,
    pub(crate) is_sampled: bool,
}

/// A span that has begun. It is plain data, so another process or host can end it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub own: TraceParent,
    pub(crate) parent: Option<TraceParent>,
}

tokio::task_local! {
    static CURRENT: Option<TraceParent>;
}

/// The span of the call that this task serves.
pub fn current() -> Option<TraceParent> {
    CURRENT.try_with(|span| *span).ok().flatten()
}

pub fn within<F: Future>(span: Option<TraceParent>, work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(span, work)
}

impl TraceParent {
    /// The SDK's own parser also takes ids that are too short, which the specification rules out.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim_matches([' ', '\t']).splitn(5, '-');
        let mut hex = |digits: usize| {
            let is_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field = fields.next().filter(|it| it.len() == digits && it.bytes().all(is_hex))?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // A later version may add fields.
        let fits = version != 0xff && (version != 0 || fields.next().is_none());
        let (ids, is_sampled) = ((trace.into(), u64::try_from(span).ok()?.into()), flags & 1 == 1);
        (fits && trace != 0 && span != 0).then_some(Self { trace: ids.0, span: ids.1, is_sampled })
    }

    pub(crate) fn context(self) -> SpanContext {
        let flags = TraceFlags::default().with_sampled(self.is_sampled);
        SpanContext::new(self.trace, self.span, flags, false, TraceState::NONE)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "00-{}-{}-{:02x}", self.trace, self.span, u8::from(self.is_sampled))
    }
}

impl From<TraceParent> for String {
    fn from(parent: TraceParent) -> Self {
        parent.to_string()
    }
}

impl TryFrom<String> for TraceParent {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        Self::parse(&text).ok_or("not a traceparent")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GOOD: &str = "00-0af7651916cd43dd8448eb211c80319c-00f067aa0ba902b7-01";

    #[test]
    fn what_the_specification_allows_is_read() {
        let later = GOOD.replacen("00", "cc", 1) + "-more-fields";
        for text in [GOOD, &format!("\t{GOOD} "), &later, &GOOD.replace("-01", "-ff")] {
            assert_eq!(TraceParent::parse(text).unwrap().to_string(), GOOD, "{text}");
        }
        assert!(!TraceParent::parse(&GOOD.replace("-01", "-02")).unwrap().is_sampled);
    }

    #[test]
    fn all_else_is_ignored() {
        for text in [
            "",
            "00-1-1-01",
            &GOOD.to_uppercase(),
            &GOOD.replacen("00", "ff", 1),
            &GOOD.replacen("00", "+0", 1),
            &GOOD.replace("0af7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
            &GOOD.replace("00f067aa0ba902b7", &"0".repeat(16)),
            &GOOD.replace("-00f0", "-f0"),
            &GOOD.replace("-01", ""),
            &GOOD.replace("-01", "-é"),
            &format!("{GOOD}-"),
            &format!("{GOOD},{GOOD}"),
            &(GOOD.replacen("00", "cc", 1) + ".more"),
        ] {
            assert_eq!(TraceParent::parse(text), None, "{text}");
        }
    }
}
