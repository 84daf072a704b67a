//! One sandbox. A task owns it: only that task changes its record and its [`Phase`].
//!
//! Callers hold a [`LiveSandbox`], which sends the task requests and watches what it publishes.
//! `table` says what each request does in each phase, and `task` does that. Long work is a *job*,
//! which runs beside the task's queue, one at a time, so a taint or a delete never waits for it.

mod access;
mod attribution;
mod budget;
mod commands;
mod counter;
pub mod e2b_clock;
mod failure;
mod follow;
mod gateway;
mod launch;
mod lifecycle;
pub(crate) mod lineage;
mod live;
mod phase;
mod policy;
mod registry;
mod save;
mod table;
mod task;
mod timers;
mod vmm_requests;
mod wake;

pub use access::Access;
pub(crate) use budget::{Separate, open_accounts};
pub use commands::has_ended;
pub(crate) use follow::follow;
pub use live::LiveSandbox;
pub(crate) use phase::{Disk, Phase, View};
pub(crate) use policy::check_new_policy;
pub use policy::compile_within_limits;
pub use registry::Sandboxes;
pub(crate) use task::{Seed, spawn, store_deletion};
