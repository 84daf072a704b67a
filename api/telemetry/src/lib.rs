//! OpenTelemetry: a span for each API call, each command and each of a guest's requests, sent to a
//! collector over OTLP.
//!
//! It trusts neither a caller's `traceparent` nor the collector, for which nothing ever waits.
//! `attributes` has all that a span can say, so that one file shows that none holds a secret.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod attributes;
mod collector;
mod context;
mod rate;
mod settings;
mod telemetry;

pub use attributes::{Answer, Call, Subject};
pub use context::{Span, TRACEPARENT, TraceParent, current, within};
pub use rate::RequestRate;
pub use settings::Settings;
pub use telemetry::Telemetry;
