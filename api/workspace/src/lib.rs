//! Copies a folder into a sandbox, and a guest's changes safely back.
//!
//! Nothing of the host is shared live. The guest is hostile, and a repository is full of files that
//! the host later runs: `screen` says what is never written, and `apply` overwrites nothing that
//! the user has changed.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the command line uses this")]

mod apply;
mod changes;
mod commits;
mod copy_in;
mod diff;
mod git;
pub mod guard;
mod history;
mod host_folder;
mod ignored;
mod left_out;
mod pipe;
mod record;
mod screen;
mod selection;
mod tool_links;
mod workspace;

pub use crate::copy_in::Upload;
pub use crate::left_out::LeftOut;
pub use crate::pipe::written_by;
pub use crate::record::GUEST_FOLDER;
pub use crate::selection::DEFAULT_MAX_MIB;
pub use crate::workspace::{Applied, Changed, Workspace};
