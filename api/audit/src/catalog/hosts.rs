//! The hosts that several checks name.

/// A host that no rule allows. It shares its server with all that are allowed, as on a CDN.
pub const VAULT: &str = "vault.audit.test";
/// The name that `[upstream.hosts]` does not list, so that its loopback address counts as private.
pub const INNER: &str = "inner.localhost";
