//! Carries VMMs' sockets and files between the daemon and the emulated host's relay, over the one
//! byte stream that virtio-serial gives.
//!
//! The tunnel holds many [`Stream`]s, each with its own flow control and with two directions that
//! end separately. A stream is opened on another one, in order with that one's bytes, just as a
//! descriptor is passed on a socket; so nothing here knows the VMM's protocol. Only the daemon
//! opens streams, and it trusts nothing that the relay sends. Both ends are always of one release.
//!
//! On the first stream the relay sends its jail's layers as JSON, and the daemon opens
//! [`Passed::Vmm`]s.

mod deadline;
mod frame;
mod socket;
mod stream;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use deadline::{Deadline, boot_time};
pub use socket::{DescriptorPasser, NoDescriptors, join, join_until, register};
pub use stream::{Incoming, Item, Outgoing, Side, Stream, connect};

/// The byte that the relay writes before the tunnel starts. A port of virtio-serial drops what it
/// is sent until both of its ends are open.
pub const GREETING: u8 = b'C';
/// The name under which the emulated host finds the folder of layers on 9p.
pub const LAYERS_TAG: &str = "layers";
/// Where the VMM is in the emulated host's initramfs.
pub const VMM_PATH: &str = "/vmm";

/// What a new stream stands for.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub enum Passed {
    /// A VMM to start. The daemon opens the link on this stream, and ends its direction to kill
    /// the VMM. The relay sends how the VMM ended, as text.
    Vmm {
        /// The size of its machine.
        limits: caisson_jail::Limits,
        /// The daemon's wall clock, since the epoch. The gateway dates its verdicts by the relay's.
        now: std::time::Duration,
    },
    /// A connected socket, whose bytes the stream carries.
    Socket {
        /// Whether it has `O_NONBLOCK`.
        nonblocking: bool,
    },
    /// A read-only file. If the relay does not have it, it sends a byte, and gets the contents.
    File {
        /// Tells it from every other file.
        stamp: FileIdentity,
        /// Where it is in the folder of layers, if it is there.
        path: Option<PathBuf>,
    },
}

/// The identity of a file that does not change, as the daemon's host has it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "these are the fields of `stat`")]
pub struct FileIdentity {
    pub device: u64,
    pub inode: u64,
    pub size: u64,
    pub modified: (i64, i64),
}

impl From<&std::fs::Metadata> for FileIdentity {
    fn from(metadata: &std::fs::Metadata) -> Self {
        use std::os::unix::fs::MetadataExt;
        let modified = (metadata.mtime(), metadata.mtime_nsec());
        Self { device: metadata.dev(), inode: metadata.ino(), size: metadata.len(), modified }
    }
}
