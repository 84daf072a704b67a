//! The rows that set a fleet beside a single host. They run natively, so that no server is emulated.

mod client;
mod costs;
mod create;
pub mod daemon;
mod hosts;
mod rate;
// Not by way of its crate, whose paused clock would change tokio for all that is measured here.
#[path = "../../../tests/lifecycle/src/stand_in/mod.rs"]
#[allow(unused, clippy::unwrap_used, clippy::panic, clippy::expect_used, reason = "tests' code")]
mod stand_in;
mod stores;

pub use create::create;
pub use rate::rate;
