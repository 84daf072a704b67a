//! A fleet's journals: each is local to the host that holds its sandbox, and at rest in the bucket.
//!
//! An upload puts what has changed in a segment, which the catalog lists. Applying a sandbox's
//! segments in order rebuilds its journal. A segment says what each row is, not how it changed, so
//! it does no harm to send a change twice, as after a commit whose outcome is unknown.

mod changes;
mod copies;
mod load;
mod local;
mod pack;
mod rows;
mod segment;
mod turns;
mod unpack;
mod upload;

pub use local::Archive;
