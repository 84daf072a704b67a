//! Images, and the base snapshots from which their sandboxes are restored.

mod base;
mod build;
mod builtin;
mod oci;
mod progress;
mod size;
mod store;

pub(crate) use base::Bases;
pub use builtin::DEFAULT;
pub use size::DEFAULT_MEMORY_MIB;
pub(crate) use size::Wanted;
pub use store::Images;
