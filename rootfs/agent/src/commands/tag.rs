//! Stamps each outgoing frame with the tag of the command whose socket sent it.
//!
//! A BPF program on the card looks up the socket's cgroup in a map, and writes what it finds over
//! the frame's source address. The gateway reads it there, with no round trip to the agent.

use std::fs;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};

use crate::boot::CARD;
use crate::fault::{About, Fault, Result};

/// The most cgroups that have a tag at once. The host attributes any others by time.
const MAX_TAGS: u32 = 4096;
/// How far below the root a command's cgroup is.
const CGROUP_LEVEL: i32 = 2;
/// The first byte of a stamped address: locally administered, and not multicast.
const MARK: u8 = 0x06;

// From the kernel's `bpf.h`.
const MAP_CREATE: u32 = 0;
const MAP_UPDATE_ELEM: u32 = 2;
const MAP_DELETE_ELEM: u32 = 3;
const PROG_LOAD: u32 = 5;
const PROG_ATTACH: u32 = 8;
const MAP_TYPE_HASH: u32 = 1;
const F_NO_PREALLOC: u32 = 1;
const PROG_TYPE_SCHED_CLS: u32 = 3;
const TCX_EGRESS: u32 = 47;

/// The map from a cgroup's id to a source address.
pub struct Tags(OwnedFd);

impl Tags {
    pub fn attach() -> Result<Self> {
        let index = fs::read_to_string(format!("/sys/class/net/{CARD}/ifindex")).about(CARD)?;
        let index = index.trim().parse().map_err(|_| Fault::invalid("the card has no index"))?;

        // Type, the sizes of a key and of a value, capacity, flags.
        let attributes = [MAP_TYPE_HASH, 8, 6, MAX_TAGS, F_NO_PREALLOC];
        // SAFETY: there are no pointers, and the command returns a new descriptor.
        let map = unsafe { OwnedFd::from_raw_fd(bpf(MAP_CREATE, &attributes).about("map")?) };

        let code = program(map.as_raw_fd());
        let kind_and_length = u64::from(PROG_TYPE_SCHED_CLS) | (code.len() as u64) << 32;
        let attributes = [kind_and_length, code.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64];
        // SAFETY: the code and the licence outlive the call, which returns a new descriptor.
        let loaded = unsafe { OwnedFd::from_raw_fd(bpf(PROG_LOAD, &attributes).about("load")?) };

        let attributes = [index, loaded.as_raw_fd().cast_unsigned(), TCX_EGRESS];
        // SAFETY: there are no pointers.
        unsafe { bpf(PROG_ATTACH, &attributes) }.about("attach")?;
        Ok(Self(map))
    }

    pub fn set(&self, cgroup: u64, tag: u64) {
        let [_, _, _, a, b, c, d, e] = tag.to_be_bytes();
        let address = [MARK, a, b, c, d, e];
        let attributes = [self.descriptor(), (&raw const cgroup) as u64, address.as_ptr() as u64];
        // SAFETY: the key and the value have the map's sizes, and outlive the call.
        if unsafe { bpf(MAP_UPDATE_ELEM, &attributes) }.is_err() {
            // No tag is better than that of the cgroup's last command.
            self.remove(cgroup);
        }
    }

    pub fn remove(&self, cgroup: u64) {
        // SAFETY: the key has the map's size, and outlives the call.
        let _ = unsafe { bpf(MAP_DELETE_ELEM, &[self.descriptor(), (&raw const cgroup) as u64]) };
    }

    fn descriptor(&self) -> u64 {
        self.0.as_raw_fd().cast_unsigned().into()
    }
}

#[repr(C)]
struct Instruction {
    opcode: u8,
    /// The source register in the high half, the destination in the low.
    registers: u8,
    offset: i16,
    immediate: i32,
}

fn program(map: RawFd) -> [Instruction; 18] {
    let op = |opcode, to: u8, from: u8, offset, immediate| Instruction {
        opcode,
        registers: from << 4 | to,
        offset,
        immediate,
    };
    let copy = |to, from| op(0xbf, to, from, 0, 0);
    let set = |to, value| op(0xb7, to, 0, 0, value);
    let call = |helper| op(0x85, 0, 0, 0, helper);
    [
        copy(6, 1),             // r6 = the frame
        set(2, CGROUP_LEVEL),   //
        call(83),               // r0 = skb_ancestor_cgroup_id(frame, level)
        op(0x7b, 10, 0, -8, 0), // key = r0, on the stack
        op(0x18, 1, 1, 0, map), // r1 = the map, in two slots
        op(0, 0, 0, 0, 0),      //
        copy(2, 10),            //
        op(0x07, 2, 0, 0, -8),  // r2 = &key
        call(1),                // r0 = map_lookup_elem(map, &key)
        op(0x15, 0, 0, 6, 0),   // if there is none, skip six
        copy(1, 6),             //
        set(2, 6),              // where the source address is
        copy(3, 0),             //
        set(4, 6),              // its length
        set(5, 0),              //
        call(9),                // skb_store_bytes(frame, 6, address, 6, 0)
        set(0, -1),             // TCX_NEXT: send it on
        op(0x95, 0, 0, 0, 0),   // exit
    ]
}

/// Calls `bpf` with the first fields of a `bpf_attr`. The kernel takes the rest as zeros.
///
/// # Safety
/// Each field that `command` takes as a pointer must be valid for it.
unsafe fn bpf<T>(command: u32, attributes: &T) -> io::Result<RawFd> {
    // SAFETY: the size is that of `attributes`, and the caller vouches for what it points to.
    let result = unsafe {
        libc::syscall(libc::SYS_bpf, command, std::ptr::from_ref(attributes), size_of::<T>())
    };
    RawFd::try_from(result).ok().filter(|fd| *fd >= 0).ok_or_else(io::Error::last_os_error)
}
