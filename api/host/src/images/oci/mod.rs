//! Builds an image from an OCI one: in a registry, in a layout, or in a `docker save` archive.
//!
//! The host reads an image's JSON, bounded, and checks each part against its digest. It never
//! decompresses a layer: that is the builder's work.

mod cache;
mod credentials;
mod digest;
mod document;
mod layer;
mod local;
mod order;
mod pull;
mod registry;
mod source;
mod transport;

pub use cache::prune_downloads;
pub use order::Order;
pub use pull::build;
