//! Secrets on the hosts of a fleet, with PostgreSQL and token services on loopback.

#![allow(clippy::unwrap_used)]

mod fleet;
mod kinds;
mod renewal;
mod stored;
