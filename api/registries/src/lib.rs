//! Finds the package registries that grants stand for on this host.
//!
//! A registry is what `[registries]` says, else what the host's own tool is configured with, else
//! the default in the grant's file. All are the operator's word. What a registry answers is trusted
//! only to name its download hosts, and is bounded.

#![forbid(unsafe_code)]

mod config;
mod downloads;
mod error;
mod fetch;
mod finder;
mod registry_url;
mod tools;

pub use config::RegistryConfig;
pub use error::RegistryError;
pub use finder::{Finder, Found};
