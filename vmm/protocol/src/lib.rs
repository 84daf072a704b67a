//! What the daemon and a VMM say to each other.
//!
//! They share one Unix socket, in `caisson-wire` frames. The daemon gives [`Order`]s and the VMM
//! makes [`Ask`]s; each side numbers its own, and answers may come in any order. Descriptors travel
//! from the daemon only, and are read-only files or connected stream sockets.
//!
//! A new daemon adopts old VMMs: add variants and defaulted fields, and never change one. The
//! daemon trusts nothing in a [`FromVmm`].

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use caisson_policy::{
    Credential, CredentialRequest, DialError, GatewayConfig, HostName, Question, Record, Spend,
    Target,
};
pub use caisson_wire::descriptors::{KVM_FD, LINK_FD, LISTENER_FD, SCRATCH_FD};
use serde::{Deserialize, Serialize};

/// The version of this protocol, which a VMM gives in [`FromVmm::Hello`].
pub const VERSION: u32 = 1;

/// The guest's addresses that are left to devices. Memory that would fall here continues after it.
pub const DEVICE_HOLE: Range<usize> = 3 << 30..4 << 30;

/// How many volumes a machine has slots for.
pub const MAX_VOLUMES: usize = 8;

/// From the daemon to a VMM.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum ToVmm {
    /// Answered by [`FromVmm::Done`] with the same `id`. `Enforce`, `Traceable`, `RunUntil`,
    /// `RunFor`, `Settle` and `Console` are carried out as they arrive, even while an earlier order
    /// is under way. The others wait for each other, in the order sent.
    Order { id: u64, order: Order },
    /// Answers the [`FromVmm::Ask`] with this `id`.
    Answer { id: u64, answer: Answer },
    /// Joins the socket passed to a vsock port of the guest, once earlier orders have started the
    /// machine. Has no reply: if the guest refuses, the socket is closed.
    Connect { port: u32 },
}

/// Something for a VMM to do.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Order {
    /// Asks, before `Start`, what a guest that boots as this model would get. Answered by
    /// [`Outcome::Processor`].
    DescribeProcessor(CpuModel),
    /// Gives KVM the guest's memory ahead of `Start`, which must then ask for as much.
    ReserveMemory { memory_mib: u32 },
    /// Starts the machine, once. The descriptors are each volume's layers, oldest first, then the
    /// disk's, and then the memory's. With no memory layers the machine boots, and the last two
    /// descriptors are the kernel (ELF) and the initramfs. Answered by [`Outcome::Started`].
    Start {
        machine: Machine,
        disk_layers: usize,
        memory_layers: usize,
        #[serde(default)]
        volumes: Vec<Volume>,
        /// Notes which pages the restored guest uses until its first snapshot. That snapshot and its
        /// descendants then have those mapped ahead. The guest runs slower meanwhile.
        #[serde(default)]
        learn: bool,
    },
    /// Replaces what the gateway enforces, for open connections too. Until then it denies all.
    Enforce(GatewayConfig),
    /// Whether the daemon can store verdicts. While it cannot, the gateway refuses each new request
    /// and tunnel as `daemon_unavailable`, and what is under way goes on. It starts as true, and
    /// outlasts the link: a daemon that adopts a VMM must say it again.
    Traceable(bool),
    /// Replaces the deadline, a time on `CLOCK_BOOTTIME`. Past it, and until a later one comes, the
    /// vCPUs stand still and nothing is written to an upstream. It is independent of `Pause`, and
    /// outlasts the link. At first there is none.
    RunUntil(Duration),
    /// The same, counted from the order's arrival, for a VMM whose clock is not the daemon's.
    RunFor(Duration),
    /// Stops the vCPUs and the devices. Pausing a paused machine does nothing.
    Pause,
    /// Undoes `Pause`. After [`FromVmm::Ended`] it does nothing.
    Resume,
    /// Copies the changed pages aside while the machine runs, so that a `Snapshot` which follows
    /// can resume it before its layers are sent.
    Stage,
    /// Pauses, and streams layers of one instant to the sockets passed: the disk's to the first,
    /// and with `memory` the memory's to the second. The daemon reads both at once. They hold what
    /// changed since the start or the last `Commit`, or with `whole`, everything, found without
    /// the dirty logs. The machine's state is the memory layer's attachment. With `resume` the
    /// machine runs on, even if this fails. No byte is sent before the instant is fixed.
    ///
    /// Any further sockets get the volumes' layers, in order. Those are whole with `whole_volumes`.
    Snapshot {
        memory: bool,
        whole: bool,
        resume: bool,
        #[serde(default)]
        whole_volumes: bool,
    },
    /// Pauses, and streams only the volumes' layers. No `Commit` may follow.
    SnapshotVolumes { whole: bool },
    /// The last snapshot is stored: the next need not repeat what that one held.
    Commit,
    /// Sends every waiting record, and gives up unused budget. Answered by [`Outcome::Settled`].
    Settle,
    /// Answered by [`Outcome::Console`].
    Console,
    /// Copies each frame of the virtual link to the socket passed, as pcapng, until it closes.
    Capture,
    /// Ends the process, with no answer.
    Exit,
}

/// The size and the speed of a machine.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Machine {
    /// Virtual processors, 1 to 32.
    pub vcpus: u8,
    /// Memory.
    pub memory_mib: u32,
    /// The disk's capacity. What no layer covers reads as zeros.
    pub disk_mib: u32,
    /// The most that the guest reads and writes on its disk in a second.
    pub disk_bytes_per_second: Option<u64>,
    /// The most that crosses the network card in a second, each way.
    pub network_bytes_per_second: Option<u64>,
    /// The processor's features, if the machine boots. A restored one keeps those that it had.
    #[serde(default)]
    pub cpu_model: CpuModel,
    /// The most bytes that the scratch file may hold, until an [`Answer::DiskSpace`] replaces it.
    /// With none there is no limit, and the VMM never asks.
    #[serde(default)]
    pub disk_lease_bytes: Option<u64>,
}

/// The block device in one of a machine's slots.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Volume {
    /// Its capacity.
    pub size_mib: u32,
    /// How many descriptors are its layers.
    pub layers: usize,
    /// The memory was saved with these very bytes in this slot. If not, what the guest has cached of
    /// the slot is wrong, so the device fails each request until the guest resets it.
    pub is_cached: bool,
}

/// The processor features that a guest gets. Each level also has AES, PCLMULQDQ and the host's
/// speculation controls.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum CpuModel {
    /// All that this processor has, of those that caisson knows.
    #[default]
    #[serde(rename = "host")]
    Host,
    /// Up to SSE4.2.
    #[serde(rename = "x86-64-v2")]
    V2,
    /// Up to AVX2.
    #[serde(rename = "x86-64-v3")]
    V3,
    /// Up to AVX-512.
    #[serde(rename = "x86-64-v4")]
    V4,
}

/// From a VMM to the daemon.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum FromVmm {
    /// The first message on each link, an adopting daemon's too.
    Hello { version: u32 },
    /// The [`Order`] with this `id` is carried out, or failed.
    Done { id: u64, result: Result<Outcome, Refusal> },
    /// Something that the gateway or the disk needs.
    Ask { id: u64, ask: Ask },
    /// Nobody waits for the [`Ask::Approve`] with this `id` any more. It is still answered.
    Withdraw { id: u64 },
    /// Verdicts, oldest first.
    Trace(Vec<Record>),
    /// The machine has stopped for good, for this reason. `console` is the end of what the guest
    /// wrote to its serial port. It is sent once on each link, after the records so far.
    ///
    /// The process stays, and a `Snapshot` without memory still saves the disk. A VMM of the first
    /// release exits instead.
    Ended { reason: String, console: String },
}

/// What came of an [`Order`].
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Outcome {
    /// Nothing more to say.
    Done,
    /// The vendor, the processor's signature and the names of the features, with spaces between.
    Processor(String),
    /// For each layer of [`Order::Start`], whether the machine goes on reading its file. The others
    /// were copied, or newer ones cover them.
    Started { in_use: Vec<bool> },
    /// The budget that was leased and not used, by account.
    Settled { unused: BTreeMap<String, Spend> },
    /// The end of what the guest wrote to its serial port.
    Console(String),
}

/// Why an [`Order`] failed.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// This host lacks the features that were asked for, or cannot run the saved memory. The disk
    /// that was saved with it can still boot.
    pub incompatible: bool,
    /// The cause.
    pub message: String,
}

/// What a gateway cannot do by itself. The daemon checks each against the policy again.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Ask {
    /// A connection to `target`, under a rule that is `private` or not. Answered by
    /// [`Answer::Connected`] or [`Answer::NotConnected`].
    Dial { target: Target, private: bool },
    /// Answered by [`Answer::Certificate`].
    Certificate { name: HostName },
    /// Answered by [`Answer::Roots`].
    Roots,
    /// Answered by [`Answer::Done`], with a socket on which `caisson-content` judges one body.
    Inspector,
    /// A slice of the budget that `account` names. Answered by [`Answer::Leased`].
    Lease { account: String, need: Spend },
    /// A token or a signature. Answered by [`Answer::Credential`].
    Credential(Box<CredentialRequest>),
    /// Stores the taint that a response from `host` brings. Answered by [`Answer::Done`].
    Taint { host: HostName },
    /// Answered by [`Answer::Done`] once it is approved, or by [`Answer::NotApproved`].
    Approve(Box<Question>),
    /// A new limit for the scratch file, which holds `used` bytes. Answered by
    /// [`Answer::DiskSpace`]. There is one such ask at a time.
    ///
    /// With a `need`, a write waits that takes so many bytes beyond `used`, and the ask is repeated
    /// every 500 ms. That is also so if the host's disk is full though the limit is not reached.
    ///
    /// With none, either half of what was left at the last change of the limit is used, or trims
    /// have freed 16 MiB since the last ask. The VMM asks ahead once for each limit.
    DiskSpace { used: u64, need: u64 },
}

/// The daemon's answer to an [`Ask`].
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Answer {
    /// The socket passed is connected to `address`. It may not be a TCP socket.
    Connected { address: String },
    /// Why there is no connection.
    NotConnected(DialError),
    /// Why the request may not go on.
    NotApproved(DialError),
    /// The body is a leaf certificate of `certificate_len` bytes in DER, then its PKCS #8 key.
    Certificate { certificate_len: usize },
    /// The body is the certificates that upstreams are verified against, in DER, of these lengths.
    Roots { lengths: Vec<usize> },
    /// What was asked for, or why the request is denied or fails.
    Credential(Result<Credential, DialError>),
    /// At least what was needed, or else all that the budget had left.
    Leased(Spend),
    /// The most bytes that the scratch file may hold from now on. It may be lower than before.
    DiskSpace { limit: u64 },
    /// Nothing more to say.
    Done,
    /// The daemon will not or cannot do that, for this cause.
    Refused(String),
}
