//! Patches as git writes them, and what git ignores.
//!
//! It does no I/O. Names and contents may be a guest's: the time of a comparison is bounded, and no
//! name can end its line of a patch.

#![forbid(unsafe_code)]

mod format;
mod ignore;
mod names;

pub use format::{Blob, Mode, blob_id, file_patch};
pub use ignore::{IGNORE_FILE, Ignore};
pub use names::{folded, is_dot_git};
