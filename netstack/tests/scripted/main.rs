//! The gateway between a scripted guest and scripted upstreams, with no network but loopback.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic)]
#![allow(deprecated, reason = "rustls would have a post-quantum provider chosen")]

mod bench;
mod packet;

mod approvals;
mod arbitrary;
mod budget;
mod content;
mod deadline;
mod endings;
mod frames;
mod limits;
mod masking;
mod narrowing;
mod on_demand;
mod repeats;
mod requests;
mod rules;
mod secrets;
mod snapshots;
mod streams;
mod targets;
mod tcp;
mod trace;
