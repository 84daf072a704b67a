//! Turns a policy into verdicts. This is all of the policy that a VMM runs.
//!
//! The policy is trusted; each name, path, header and body is the guest's, and is not. A
//! [`Permit`] is made in one place, `judge.rs`, and nothing reaches an upstream without one.

mod credentials;
mod index;
mod judge;
mod path;
mod pattern;
mod permit;
mod policy;
mod redirects;
mod refusal;
mod request;
mod rewrite;
mod rule;
mod tokens;

pub use judge::Passage;
pub use permit::{Injection, Permit};
pub use policy::Policy;
pub use redirects::Redirects;
pub use request::RequestHead;
pub use tokens::TokenRequest;
#[cfg(feature = "authoring")]
pub(crate) use {path::Glob, path::Path, pattern::Patterns, policy::SANDBOX_ACCOUNT, rule::Rule};
