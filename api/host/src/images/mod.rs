//! Images: finding one by its name, and making one from an OCI image or a built-in recipe.

mod build;
mod builtin;
mod docker;
mod oci;
mod progress;
mod size;
mod store;

pub(crate) use build::empty_disk;
pub use builtin::DEFAULT;
pub(crate) use oci::prune_downloads;
pub(crate) use progress::Progress;
pub use size::DEFAULT_MEMORY_MIB;
pub(crate) use size::{EMPTY_DISK_MIB, Wanted};
pub use store::{Images, check_new_name};
