//! Ethernet frames in, judged connections out.

#![forbid(unsafe_code)]

#[allow(dead_code)]
mod daemon;
mod link;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::OwnedFd;

use caisson_policy::{PolicyError, Record, Regime, Spend};
pub use daemon::{Daemon, Unavailable};
pub use link::{GUEST_ADDRESS, GUEST_MAC, Link, MTU, ROUTER_ADDRESS, ROUTER_MAC};

/// What a snapshot keeps of the gateway.
#[derive(Debug, Clone, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Saved {}

/// One sandbox's gateway. So far only its signatures: it carries nothing.
#[derive(Clone)]
pub struct Gateway(std::marker::PhantomData<std::rc::Rc<()>>);

impl Gateway {
    /// A gateway that denies all.
    pub fn new(_daemon: impl Daemon, _saved: Option<Saved>) -> Self {
        Self(std::marker::PhantomData)
    }
    /// Serves `link` until it fails, and gives that error.
    pub async fn run(&self, _link: impl Link) -> io::Result<()> {
        std::future::pending().await
    }
    /// Replaces what is enforced.
    pub fn enforce(&self, _regime: Regime) -> Result<(), PolicyError> {
        Ok(())
    }
    /// What a snapshot keeps.
    pub fn save(&self) -> Saved {
        Saved {}
    }
    /// Waits for a batch of records. Cancel-safe.
    pub async fn records(&self) -> Vec<Record> {
        std::future::pending().await
    }
    /// All records that wait, and the unused leases.
    pub fn settle(&self) -> (Vec<Record>, BTreeMap<String, Spend>) {
        Default::default()
    }
    /// Copies frames to `sink` as pcapng.
    pub fn capture(&self, _sink: OwnedFd) {}
}
