//! One sandbox. A task owns it: only that task changes its record and its [`Phase`].
//!
//! Callers hold a [`LiveSandbox`], which sends the task requests and watches what it publishes.
//! `table` says what each request does in each phase, and `task` does that. Long work is a *job*,
//! which runs beside the task's queue, one at a time, so a taint or a delete never waits for it.

mod access;
mod approvals;
mod approved_dials;
mod attribution;
mod budget;
mod building;
mod checkpoint;
mod commands;
mod counter;
mod delete;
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
mod release;
mod save;
mod server;
mod table;
mod take_over;
mod task;
mod timers;
mod usage;
mod vmm_requests;
mod volumes;
mod wake;

pub use access::Access;
pub use approvals::Waiting;
pub use budget::describe;
pub(crate) use budget::{Separate, open_accounts};
pub(crate) use checkpoint::{go_back, origin};
pub use commands::{Helper, has_ended};
pub use counter::Counted;
pub(crate) use follow::follow;
pub use live::LiveSandbox;
pub(crate) use phase::{Disk, Phase, View};
pub use policy::compile_within_limits;
pub(crate) use policy::{MAX_TAINT_REASON, check_new_policy};
pub use registry::Sandboxes;
pub(crate) use release::let_go;
pub(crate) use server::describe_failure;
pub(crate) use take_over::Arrival;
pub(crate) use task::{Seed, spawn, store_deletion};
