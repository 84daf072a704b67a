//! The descriptors that a VMM is started with.

use std::os::fd::RawFd;

/// The descriptor on which a VMM finds its socket to the daemon.
pub const LINK_FD: RawFd = 3;
/// The descriptor of `/dev/kvm`.
pub const KVM_FD: RawFd = 4;
/// The descriptor of an empty, nameless file that holds the disk's changes.
pub const SCRATCH_FD: RawFd = 5;
/// The descriptor of a listening socket on which a later daemon adopts the VMM. Without one, or
/// before its machine has started, the VMM ends when its link closes.
pub const LISTENER_FD: RawFd = 6;
