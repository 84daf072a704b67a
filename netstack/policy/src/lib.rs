//! What a sandbox may reach, and the verdicts that follow from it.

#![forbid(unsafe_code)]

mod enforce;
mod error;
mod hosts;
mod limits;
mod name;
mod reason;
mod record;
mod regime;
mod spec;
mod text;
mod url;

pub use enforce::{BodyGuard, Injection, Passage, Permit, Policy, Redirects, RequestHead};
pub use error::PolicyError;
pub use hosts::{HostPattern, Hosts};
pub use name::{Host, HostName, Target};
pub use reason::{Denial, DialError, Reason};
pub use record::{Attempt, Facts, Record, Verdict};
pub use regime::{Regime, Secret, Spend};
pub use spec::{
    BudgetSpec, GrantSpec, InjectSpec, Mode, PolicySpec, QuerySpec, REGISTRY_SECRET_PREFIX,
    RuleSpec, WhenTainted,
};
