//! Compressed and encrypted objects in an S3 bucket.
//!
//! It trusts the catalog and the key file, and nothing that the bucket returns: no byte is written
//! to a caller's file before it is authenticated.

#![forbid(unsafe_code)]
#![allow(missing_docs, reason = "only the daemon's own crates use this")]

mod bucket;
mod damage;
mod format;
mod marker;
mod multipart;
mod objects;
mod receive;
mod s3;
mod send;
mod upload;

pub use bucket::Bucket;
pub use damage::is_damage;
pub use objects::Objects;
pub use upload::Upload;
