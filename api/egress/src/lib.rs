//! The daemon's side of the gateway: the dialer and the certificate authority.
//!
//! A VMM can open no socket and holds no signing key. It asks for a name and a port, and for a
//! certificate. The caller checks that the sandbox's policy allows the name; this crate decides
//! which addresses a name may lead to, and trusts neither the name nor what DNS says of it.

#![forbid(unsafe_code)]

mod authority;
mod config;
mod connect;
mod crypto;
mod dialer;
mod fleet;
mod hosts;
mod proxy;
mod reach;
mod resolver;
mod roots;
mod stand_in;

pub use authority::{Authority, AuthorityError};
pub use config::{ConfigError, UpstreamConfig};
pub use crypto::tls_provider;
pub use dialer::{Connection, Dialer, Purpose};
pub use fleet::Fleet;
pub use hosts::HostEntry;
pub use proxy::Relays;
pub use stand_in::StandIn;
