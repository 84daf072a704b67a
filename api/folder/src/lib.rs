//! The data folder: its layout, the locks of the processes that share it, and its free space.
//!
//! It trusts the file system, and makes sure that no other user can read it.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod inventory;
mod layout;
mod modes;
mod space;

pub use inventory::{Content, Inventory, Measured, is_download};
pub use layout::{DAEMON, Folder};
pub use space::{DiskLease, Level, Space};
