//! HTTP between the hosts of a fleet, over mutual TLS.
//!
//! A peer is whoever has a certificate from the fleet's own CA. Nothing else is trusted, and no
//! certificate tells one host from another.

#![forbid(unsafe_code)]

mod authority;
mod client;
mod connector;
mod identity;
mod transport;

pub use identity::Identity;
pub use transport::{SendError, Transport};
