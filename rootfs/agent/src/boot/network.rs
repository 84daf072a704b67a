//! Gives the guest its fixed addresses. The card's MTU comes from the device.

#![allow(clippy::cast_possible_truncation, reason = "libc declares small constants as int")]

use std::io;
use std::net::Ipv4Addr;
use std::os::fd::AsRawFd;

use caisson_guest_link::{GUEST_ADDRESS, NETMASK, ROUTER_ADDRESS};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

pub const CARD: &str = "eth0";

pub fn bring_up_loopback() -> io::Result<()> {
    bring_up("lo")
}

pub fn bring_up_card() -> io::Result<()> {
    for (request, address) in [(libc::SIOCSIFADDR, GUEST_ADDRESS), (libc::SIOCSIFNETMASK, NETMASK)]
    {
        let mut card = interface(CARD);
        card.ifr_ifru.ifru_addr = socket_address(address);
        // SAFETY: both requests take an `ifreq`.
        unsafe { configure(request, &mut card) }?;
    }
    bring_up(CARD)?;

    // SAFETY: an `rtentry` is numbers and a pointer, which may be null.
    let mut route: libc::rtentry = unsafe { std::mem::zeroed() };
    route.rt_dst = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_genmask = socket_address(Ipv4Addr::UNSPECIFIED);
    route.rt_gateway = socket_address(ROUTER_ADDRESS);
    route.rt_flags = libc::RTF_UP | libc::RTF_GATEWAY;
    // SAFETY: this request takes an `rtentry`.
    unsafe { configure(libc::SIOCADDRT, &mut route) }
}

fn bring_up(name: &str) -> io::Result<()> {
    let mut request = interface(name);
    request.ifr_ifru.ifru_flags = libc::IFF_UP as i16;
    // SAFETY: this request takes an `ifreq`.
    unsafe { configure(libc::SIOCSIFFLAGS, &mut request) }
}

fn interface(name: &str) -> libc::ifreq {
    // SAFETY: an `ifreq` is numbers and a pointer, which may be null.
    let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in request.ifr_name.iter_mut().zip(name.bytes()) {
        *slot = byte.cast_signed();
    }
    request
}

fn socket_address(address: Ipv4Addr) -> libc::sockaddr {
    // Two bytes of port come first.
    let mut sa_data = [0; 14];
    sa_data[2..6].copy_from_slice(&address.octets().map(u8::cast_signed));
    libc::sockaddr { sa_family: AddressFamily::INET.as_raw(), sa_data }
}

/// # Safety
/// `T` must be the structure that `request` takes.
unsafe fn configure<T>(request: libc::Ioctl, argument: &mut T) -> io::Result<()> {
    let socket = socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?;
    // SAFETY: the caller vouches for the type, and the reference for the memory.
    match unsafe { libc::ioctl(socket.as_raw_fd(), request, std::ptr::from_mut(argument)) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
