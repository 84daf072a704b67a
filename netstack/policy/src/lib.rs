//! What a sandbox may reach, and the verdicts that follow from it.
//!
//! A [`PolicySpec`] is what people write. [`Policy::compile`] checks and indexes it, and a
//! [`Policy`] answers each attempt of a guest with a [`Permit`] or a [`Denial`]. No verdict depends
//! on I/O or on a clock. To audit the boundary, read `enforce/`, starting with `judge.rs`.

#![forbid(unsafe_code)]

#[cfg(feature = "authoring")]
mod authoring;
mod challenge;
mod config;
mod credential;
mod enforce;
mod error;
mod hosts;
mod inspection;
mod limits;
mod name;
mod question;
mod reason;
mod record;
mod spec;
mod text;
mod url;

#[cfg(feature = "authoring")]
pub use authoring::*;
pub use challenge::Challenge;
pub use config::{GatewayConfig, Revealed, Secret, Spend};
pub use credential::{Credential, CredentialRequest, Unsigned, is_s3};
pub use enforce::{Injection, Passage, Permit, Policy, Redirects, RequestHead, TokenRequest};
pub use error::PolicyError;
pub use hosts::{HostPattern, Hosts};
pub use inspection::{ContentRule, Inspected, Inspection, MAX_JUDGED_BODY, MAX_PUSH_START};
pub use name::{Host, HostName, Target};
pub use question::{Question, ShownRequest};
pub use reason::{Denial, DialError, Reason};
pub use record::{Attempt, Facts, Record, Verdict};
pub use spec::{
    BudgetSpec, InjectSpec, Mode, PolicySpec, QuerySpec, RuleSpec, SigV4Spec, WhenTainted,
};
pub use url::escape_target;
