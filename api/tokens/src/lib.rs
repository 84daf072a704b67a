//! What token services are asked and what they answer, and AWS's signatures. It does no I/O.
//!
//! A key may choose the service, so its answer is hostile. It may also quote what it was sent, and
//! a guest reads the errors: they repeat nothing of an answer but its status and a well-known code.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod exchange;
mod fields;
pub mod github;
pub mod oauth2;
pub mod sigv4;
pub mod sts;

pub use exchange::{Answer, Endpoint, Issued, MAX_TOKEN, Request};
