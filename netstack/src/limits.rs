//! Every limit on what a guest can make the gateway hold. `docs/network.md` states each.

use std::time::Duration;

/// Connections that the guest may have open.
pub(crate) const CONNECTIONS: usize = 2048;
/// A connection's buffer in each direction, as `(bytes in use by all, size)`: it gets the size of
/// the first row that the total is still under. Together they hold at most 96 MiB.
pub(crate) const BUFFER_TIERS: [(usize, usize); 2] = [(16 << 20, 512 << 10), (32 << 20, 128 << 10)];
/// The buffer of a connection that no tier has room for.
pub(crate) const SMALLEST_BUFFER: usize = 16 << 10;
/// How long a connection that the gateway has closed waits for the guest to close it too, and
/// how long the rest of an unwanted body is read.
pub(crate) const LINGER: Duration = Duration::from_secs(30);
/// How often a guest that has closed its half is asked whether the other half still exists.
pub(crate) const PROBE: Duration = Duration::from_secs(10);
/// The first such wait while an HTTP/1 request is under way. Each further one is twice as long.
pub(crate) const FIRST_PROBE: Duration = Duration::from_millis(10);
/// Answers that may wait for room in the guest's card before its frames are left unread.
pub(crate) const WAITING_FRAMES: usize = 256;

/// Names that get an address. None is ever taken back.
pub(crate) const NAMES: usize = 16_384;
/// A DNS query over TCP.
pub(crate) const DNS_QUERY_BYTES: usize = 4096;

/// The time for a TLS handshake, from its first byte, on either side.
pub(crate) const HANDSHAKE: Duration = Duration::from_secs(20);
/// The time for the daemon to resolve a name and connect.
pub(crate) const DIAL: Duration = Duration::from_secs(60);
/// Names whose certificates are kept, and TLS sessions kept on each side.
pub(crate) const CERTIFICATES: usize = 256;

/// The head of a request or a response.
pub(crate) const HEAD_BYTES: u32 = 64 << 10;
/// The frames of one head from the guest in HTTP/2.
pub(crate) const HTTP2_HEAD_BYTES: usize = 2 * HEAD_BYTES as usize;
/// Headers in an HTTP/1 response. A request may have hyper's default, 100.
pub(crate) const RESPONSE_HEADERS: usize = 256;
/// What hyper buffers for one HTTP/1 connection. Just under the size at which glibc maps memory.
pub(crate) const HTTP1_BUFFER: usize = 120 << 10;
/// Streams open at once on one HTTP/2 connection.
pub(crate) const STREAMS: u32 = 256;
/// Streams that an HTTP/2 client may reset before the gateway has looked at them.
pub(crate) const EARLY_RESETS: usize = 256;
/// The window of an HTTP/2 stream from an upstream, as `(requests under way, size)`: it gets the
/// size of the first row that their number is within. Together they hold at most 224 MiB.
pub(crate) const WINDOW_TIERS: [(usize, u32); 2] = [(64, 1 << 20), (256, 256 << 10)];
/// The window of a stream that no tier has room for, and the least on the guest's side.
pub(crate) const SMALLEST_WINDOW: u32 = 64 << 10;
/// Small frames that an HTTP/2 connection takes in before those that wait are merged.
pub(crate) const SMALL_FRAMES: usize = 256;
/// How often one request is sent.
pub(crate) const ATTEMPTS: usize = 4;
/// What is kept of a request's body, in case it must be sent again, and of all requests' bodies.
pub(crate) const REPLAY_BYTES: usize = 2 << 20;
pub(crate) const ALL_REPLAY_BYTES: usize = 64 << 20;
/// How long the start of a body with no length is awaited, to be shown for an approval.
pub(crate) const BODY_START: Duration = Duration::from_secs(2);
/// The bodies of all requests that are judged whole, until they have left.
pub(crate) const ALL_HELD_BYTES: usize = 128 << 20;
/// Requests under way, on all connections together.
pub(crate) const REQUESTS: usize = 2048;
/// Sockets to upstreams, idle ones included.
pub(crate) const UPSTREAMS: usize = CONNECTIONS + IDLE_UPSTREAMS;
/// Idle connections to upstreams that no connection of the guest holds.
pub(crate) const IDLE_UPSTREAMS: usize = 64;
/// How long an idle connection to an upstream may be used again.
pub(crate) const UPSTREAM_IDLE: Duration = Duration::from_secs(30);
/// Secrets that are still masked after they were replaced or their rule was removed. The Base64 of
/// one counts as another.
pub(crate) const RETIRED_SECRETS: usize = 512;
/// Hosts whose list of masks is kept while no response needs it.
pub(crate) const MASKED_HOSTS: usize = 256;
/// Tokens of container registries that are kept, and those registries' challenges.
pub(crate) const TOKENS: usize = 64;
/// One such token, and the answer of the service that issues it.
pub(crate) const TOKEN_BYTES: usize = 16 << 10;
pub(crate) const TOKEN_ANSWER_BYTES: usize = 64 << 10;
/// The longest body that the daemon reads before it signs a request.
pub(crate) const SHOWN_BODY_BYTES: usize = 64 << 10;
/// The heads of all requests under way, with their secrets.
pub(crate) const ALL_HEADS_BYTES: usize = 2 * REQUESTS * HEAD_BYTES as usize;
/// The names of the accounts in one report of unused budget. Others wait for the next.
pub(crate) const SETTLED_NAME_BYTES: usize = 256 << 10;

/// Records that wait to be fetched before all further ones are folded, and nothing new is sent.
pub(crate) const WAITING_RECORDS: usize = 4096;
/// Kinds of record that are told apart at one time.
pub(crate) const FOLDS: usize = 8192;
/// Any text in a record.
pub(crate) const RECORD_TEXT_BYTES: usize = 1024;
/// The most that one record takes as JSON: ten texts, at six bytes for each of theirs, and numbers.
pub const RECORD_JSON_BYTES: usize = 10 * 6 * RECORD_TEXT_BYTES + 1024;
/// Captured bytes that wait for their reader. Frames beyond are left out.
pub(crate) const CAPTURE_BYTES: usize = 4 << 20;
