//! Snapshots once they are taken: reading, exporting and importing them.

mod archive;
mod changes;
mod export;
mod files;
mod free_pages;

pub use archive::{Import, export, import};
pub use changes::{compare, file_kind};
pub use files::{SavedFolder, download, manifest, pack};
