//! What a snapshot keeps of the gateway: no policy, no secret and no byte of any connection.

use std::net::SocketAddrV4;

use caisson_policy::HostName;
use serde::{Deserialize, Serialize};

use crate::frame::{self, Endpoints};

/// The state that a restored guest depends on.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Saved(pub(crate) Format);

/// Tagged with its version, so that a format from a later release is an error.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    V1 {
        /// In the order of their addresses, which guests cache.
        names: Vec<HostName>,
        resets: Vec<Reset>,
    },
}

impl Default for Format {
    fn default() -> Self {
        Self::V1 { names: Vec::new(), resets: Vec::new() }
    }
}

/// The numbers with which the guest will accept a reset of one connection.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Reset {
    guest_port: u16,
    remote: SocketAddrV4,
    sequence: u32,
    acknowledged: u32,
}

impl Reset {
    pub fn new(
        Endpoints { guest_port, remote }: Endpoints,
        sequence: u32,
        acknowledged: u32,
    ) -> Self {
        Self { guest_port, remote, sequence, acknowledged }
    }

    pub fn frame(&self) -> Vec<u8> {
        let ends = Endpoints { guest_port: self.guest_port, remote: self.remote };
        frame::reset(ends, self.sequence, self.acknowledged)
    }
}
