//! Sealing, rotation and wiping, in a data folder and on PostgreSQL.

#![allow(clippy::unwrap_used)]

mod keys;
mod place;
mod wiping;
