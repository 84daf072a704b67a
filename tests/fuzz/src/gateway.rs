//! The scripted guest and daemon of the gateway's own tests.

#![allow(dead_code, deprecated, unused_imports, reason = "the gateway's tests use the rest")]

#[path = "../../../netstack/tests/scripted/bench/mod.rs"]
pub mod bench;
#[path = "../../../netstack/tests/scripted/packet.rs"]
pub mod packet;
