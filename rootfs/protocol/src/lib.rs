//! What the daemon and the guest's agent say to each other.
//!
//! The daemon opens vsock connections to [`PORT`], as many as it likes. On each it sends
//! [`Request`]s in `caisson-wire` frames, and the agent answers them in order, so the daemon may
//! send several without waiting. Any request may be answered with [`Reply::Failed`].
//!
//! Paths are written as by [`escape_path`].
//!
//! A snapshot ends every connection, so commands outlive them: the host chooses their ids, and
//! input and output are counted by offset. Old snapshots hold old agents: add variants and
//! defaulted fields, and never change one. The daemon trusts nothing in a [`Reply`].

#![forbid(unsafe_code)]

mod build;
mod path;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::build::{BuildRequest, CopyIn, RunMount, SCRATCH};
pub use self::path::{escape_path, unescape_path};

/// The version of this protocol, which the agent gives in [`Reply::Ready`].
pub const VERSION: u32 = 1;
/// The vsock port on which the agent listens.
pub const PORT: u32 = 1024;
/// The most bytes that either side puts in the body of one frame.
pub const CHUNK: usize = 256 << 10;

/// Where E2B's own server keeps a file's metadata, and so where programs in a guest look for it.
pub const METADATA_PREFIX: &str = "user.e2b.";

/// From the daemon to the agent.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Request {
    /// Readies a guest that was booted, restored or resumed, and then thaws it. Answered by
    /// [`Reply::Ready`]. Writes to the disk only what differs.
    Setup(Setup),
    /// Stops every command's processes, so that a snapshot holds them still until the next `Setup`
    /// or `Thaw`. Files can still be read. With `disk`, the file system is flushed and frozen too.
    Freeze { disk: bool },
    /// Undoes `Freeze`.
    Thaw,
    /// Writes all that the file system has cached to the disk. Commands run on, or stay frozen.
    Flush,
    /// Erases what deleted files left on the disk and in the kernel's caches, for an export.
    Scrub,
    /// Gives all free memory back to the host now, which the kernel would do bit by bit.
    ReportFreePages,
    /// Mounts these volumes, one from each slot in order, and unmounts any others. It comes first
    /// after a boot or a restore. Commands stay as they are.
    Mount(Vec<Volume>),
    /// Starts a command; answered by [`Reply::Started`]. Repeating an id starts nothing new.
    Start(Start),
    /// Streams [`Reply::Output`] from these offsets, then [`Reply::Exited`]. Meanwhile the daemon
    /// sends only `Ack` and, last, `Forget`. A later `Follow` of the command ends this one.
    Follow { id: String, stdout: u64, stderr: u64 },
    /// Output below these offsets is stored, and the agent may drop it. Has no reply. A command
    /// whose unacknowledged output fills the agent's buffer blocks.
    Ack { stdout: u64, stderr: u64 },
    /// The followed command's end is stored, and the agent may drop its record. Has no reply.
    Forget,
    /// Lets a command run on with its output discarded, as `Setup` does with those not kept.
    Abandon { id: String },
    /// The body is the command's input from `offset`; bytes already taken are skipped, and so is
    /// a gap. With `close`, the input ends after it.
    Input { id: String, offset: u64, close: bool },
    /// Sends a signal to the command's process group. SIGKILL ends every descendant, also those that a
    /// forgotten command has left.
    Signal { id: String, signal: i32 },
    /// Changes the size of the command's terminal.
    Resize { id: String, size: TerminalSize },
    /// Answered by [`Reply::Entries`] with the file alone, [`Reply::Data`]s and [`Reply::Done`].
    ReadFile { path: String },
    /// Followed by `Data`s and `End`. Makes missing folders, and replaces the file only at `End`.
    /// `user` owns what root's rights make, and limits nothing: see `AsUser`.
    WriteFile { path: String, mode: Option<u32>, user: Option<String> },
    /// Answered by [`Reply::Entries`] with this one entry. A last symbolic link is not followed.
    Stat { path: String },
    /// Answered by [`Reply::Entries`], as many as it takes, and [`Reply::Done`].
    List { path: String },
    /// Removes a file, or a folder with all that it holds.
    Remove { path: String },
    /// Makes a folder and its missing parents.
    MakeDir { path: String, user: Option<String> },
    /// Moves a file or folder.
    Rename { from: String, to: String },
    /// Answered by a tar, in [`Reply::Data`]s, and [`Reply::Done`]. It holds what is in a folder,
    /// or one file under its own name.
    Pack { path: String },
    /// Followed by a tar, in `Data`s, and `End`. Unpacks it into the folder, which is made if missing.
    /// `owner` is given what root's rights make.
    Unpack { path: String, owner: Option<String> },
    /// Like `Unpack`, for an image's layer, which may be compressed with gzip or zstd: onto the
    /// disk's root, beneath any mounts, with owners, extended attributes and OCI whiteouts.
    ApplyLayer,
    /// A part of a step of a Dockerfile.
    Build(BuildRequest),
    /// Like `List`, for everything on the disk, with absolute paths.
    Manifest,
    /// Like `List`, for the folder itself and all below it, with paths from there. A folder has its
    /// `digest`, and comes after what it holds. Without `files`, only folders are sent.
    Tree { path: String, files: bool },
    /// Replaces a file's `metadata`.
    SetMetadata { path: String, metadata: BTreeMap<String, String> },
    /// Connects to a TCP port on the guest's loopback. After [`Reply::Done`] the connection
    /// carries that stream's raw bytes.
    Connect { port: u16 },
    /// Watches a folder. Answered by [`Reply::Done`] once no change can be missed, and then by
    /// [`Reply::Changes`] until the daemon closes the connection. If the folder goes, or changes
    /// come faster than they are read, [`Reply::Failed`] ends the watch.
    Watch { path: String, recursive: bool },
    /// Carries out a request about a path with the rights of `user`, in place of root's.
    AsUser { user: String, request: Box<Request> },
    /// Answered by [`Reply::Usage`].
    Usage,
    /// A piece of an upload, in the body. Has no reply.
    Data,
    /// Ends an upload. An upload that fails is answered at once, and its connection is closed.
    End,
}

/// What a guest must be told before it runs anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Setup {
    /// The wall clock, in nanoseconds since 1970.
    pub time_ns: u64,
    /// Fresh bytes with which to reseed the kernel's generator.
    pub entropy: [u8; 32],
    /// The guest's host name.
    pub hostname: String,
    /// The certificate authority that the guest's tools must trust, in PEM.
    pub ca_pem: String,
    /// The commands that the daemon still follows. Others run on, with their output discarded.
    pub keep: Vec<String>,
}

/// A volume to mount.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Volume {
    /// Where. Missing folders are made.
    pub path: String,
    /// Whether writes are refused.
    pub read_only: bool,
    /// It is mounted so already, and has not changed since. If not, all that the guest has of the
    /// slot is dropped unwritten.
    pub is_cached: bool,
}

/// A command to start.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Start {
    /// Chosen by the host: letters, digits and `_`.
    pub id: String,
    /// 40 bits, not zero, that the guest puts in the source address of each Ethernet frame from
    /// this command's sockets: the byte `0x06`, then the tag, big-endian.
    pub tag: u64,
    /// The program, looked up in `PATH`, and its arguments.
    pub argv: Vec<String>,
    /// Set over the agent's defaults (`PATH`, `HOME`, `USER`, and what makes tools trust the CA).
    pub env: BTreeMap<String, String>,
    /// The working directory; by default the user's home, or else `/`.
    pub cwd: Option<String>,
    /// `NAME`, `UID`, or either with `:GROUP`; root by default.
    pub user: Option<String>,
    /// Whether `Input` feeds the command. If not, its input is empty.
    pub stdin: bool,
    /// Runs the command on a terminal of this size. All its output then counts as stdout.
    pub terminal: Option<TerminalSize>,
    /// Ends the command and all its descendants after this long.
    pub timeout_ms: Option<u64>,
    /// Tools' configuration, by absolute path, written first where it differs.
    pub files: BTreeMap<String, String>,
}

/// The size of a terminal, in characters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct TerminalSize {
    /// Its height.
    pub rows: u16,
    /// Its width.
    pub cols: u16,
}

/// From the agent to the daemon.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Reply {
    /// The guest is ready, and its agent speaks this [`VERSION`].
    Ready { version: u32 },
    /// The request is carried out. This answers each request that names no other reply.
    Done,
    /// The request failed, for a cause that the message names.
    Failed { kind: Failure, message: String },
    /// The command runs as this process. A program that cannot be run still starts, as in a shell:
    /// it says why on stderr and exits with 127 or 126.
    Started { pid: u32 },
    /// The body is the command's output from `offset`.
    Output { stream: Stream, offset: u64 },
    /// The command's process has ended, and all that it wrote has been sent.
    Exited(Exit),
    /// A piece of a download, in the body.
    Data,
    /// The tar that follows holds what is in a folder, or else one file.
    Exporting { is_folder: bool },
    /// Some of the files asked for.
    Entries(Vec<Entry>),
    /// What happened in a watched folder, oldest first.
    Changes(Vec<Change>),
    /// What the guest uses.
    Usage(Usage),
}

/// Why a request failed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// No such file or command.
    NotFound,
    /// The request cannot be met as it stands: an unknown user, a folder read as a file, a bad tar.
    Invalid,
    /// The user, or the owner of a link on the way, lacks the right.
    Forbidden,
    /// The guest is out of disk, memory or processes.
    Exhausted,
    /// Nothing listens on the port, the command's input is closed, or a file changed while it was
    /// read.
    Refused,
    /// This agent is older than the request.
    Unsupported,
    /// Anything else.
    #[serde(other)]
    Other,
}

/// One of a command's two outputs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stream {
    /// Standard output, or the terminal.
    Stdout,
    /// Standard error.
    Stderr,
}

/// How a command ended.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exit {
    /// Its status, or 128 plus the signal.
    pub code: i32,
    /// The signal that ended it.
    pub signal: Option<i32>,
    /// Its time ran out.
    pub timed_out: bool,
    /// The kernel killed one of its processes for want of memory.
    pub oom_killed: bool,
    /// It was refused a new process at the guest's limit.
    pub out_of_processes: bool,
    /// It failed, and the disk was full.
    pub disk_full: bool,
    /// Some of its processes still run.
    #[serde(default)]
    pub left_processes: bool,
    /// The processor time of its processes so far, in microseconds.
    pub cpu_us: Option<u64>,
    /// The most memory that they had at once, in bytes, with the files that they made the kernel cache.
    pub peak_memory_bytes: Option<u64>,
}

/// A file, as `lstat` sees it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its name in a listing, or else its path.
    pub path: String,
    /// `st_mode`: the type and the permissions.
    pub mode: u32,
    /// Its owner.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
    /// Its size in bytes.
    pub size: u64,
    /// Its inode number.
    pub inode: u64,
    /// When its content last changed, in nanoseconds since 1970.
    pub mtime_ns: i64,
    /// When its content or its attributes last changed.
    pub ctime_ns: i64,
    /// What it points to, if it is a symbolic link.
    pub target: Option<String>,
    /// In a `Tree`, a number that changes with the names in this folder, and with its files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<u64>,
    /// In a `Stat` or a `List`, its extended attributes under [`METADATA_PREFIX`], without that.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
}

impl Entry {
    /// The length of all its text.
    pub fn text_bytes(&self) -> usize {
        let metadata: usize = self.metadata.iter().map(|(key, text)| key.len() + text.len()).sum();
        self.path.len() + self.target.as_ref().map_or(0, String::len) + metadata
    }
}

/// Something that happened in a watched folder.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    /// The file, relative to that folder.
    pub path: String,
    /// What happened to it.
    pub kind: ChangeKind,
}

/// What can happen to a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    /// It was made, or moved to this name.
    Create,
    /// Its content changed.
    Write,
    /// It was removed.
    Remove,
    /// It was moved away from this name.
    Rename,
    /// Its mode, owner, times or other attributes changed.
    Chmod,
}

/// What a guest uses, by its own kernel's account.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// Its processors.
    pub cpus: u32,
    /// The time that they have worked since boot, summed. Two readings give a load.
    pub cpu_busy_ms: u64,
    /// The time that they have worked or idled since boot, summed.
    pub cpu_total_ms: u64,
    /// The memory that the kernel manages.
    pub memory_total_bytes: u64,
    /// The part of it that cannot be reclaimed.
    pub memory_used_bytes: u64,
    /// The part of it that caches files.
    pub memory_cache_bytes: u64,
    /// The size of the root file system.
    pub disk_total_bytes: u64,
    /// The part of it that is taken.
    pub disk_used_bytes: u64,
}
