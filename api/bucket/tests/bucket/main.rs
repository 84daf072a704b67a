//! Objects in a real S3 server, in a folder, and in memory with paused time.

#![allow(clippy::unwrap_used)]

mod damage;
mod leaks;
mod s3;
mod settings;
mod world;
