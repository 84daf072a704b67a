//! Real clients against real servers, through the gateway. One binary, since linking is slow.
//!
//! Run it with nextest: the tests in `scale` measure their own process.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bad_input;
mod certificates;
mod clients;
mod differential;
mod dns;
mod endings;
mod http;
mod invariants;
mod packages;
mod policy_changes;
mod protocols;
mod scale;
mod secrets;
mod tcp;
mod tls;
mod world;
