//! The Ethernet link between a guest and its gateway: its fixed addresses, and the trait by which
//! the network device carries its frames. It ends in the VMM, so every sandbox has the same one.

#![forbid(unsafe_code)]

use std::io;
use std::net::Ipv4Addr;
use std::task::{Context, Poll};

/// The largest IP packet on the link. A frame is 14 bytes longer.
pub const MTU: u16 = 65520;
/// The address of the guest's card. Every frame that the gateway sends goes to it.
pub const GUEST_MAC: [u8; 6] = [0x02, 0xca, 0x15, 0x50, 0x00, 0x02];
/// The address of the router's card.
pub const ROUTER_MAC: [u8; 6] = [0x02, 0xca, 0x15, 0x50, 0x00, 0x01];
/// The guest's address.
pub const GUEST_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 2);
/// The guest's router and name server.
pub const ROUTER_ADDRESS: Ipv4Addr = Ipv4Addr::new(198, 19, 255, 1);
/// The mask of the link's subnet.
pub const NETMASK: Ipv4Addr = Ipv4Addr::new(255, 255, 255, 0);

/// Carries whole Ethernet frames, with no virtio header. The checksums of TCP and UDP are neither
/// checked nor filled in, so the guest must be told that they are valid.
pub trait Link {
    /// Copies the guest's next frame into `frame` and gives its length. Pending while there is
    /// none, or the link is paused.
    fn poll_receive(&mut self, cx: &mut Context<'_>, frame: &mut [u8]) -> Poll<io::Result<usize>>;

    /// Gives a frame to the guest. Pending while it has no room, or the link is paused.
    fn poll_send(&mut self, cx: &mut Context<'_>, frame: &[u8]) -> Poll<io::Result<()>>;

    /// Ends a batch of receiving and sending: the time to interrupt the guest, once.
    fn flush(&mut self);
}
