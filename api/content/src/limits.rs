//! Every limit on what a body can make the daemon hold or do. `docs/policy.md` states each.

use std::time::Duration;

/// Lists and objects inside each other, in JSON or in GraphQL.
pub const DEPTH: usize = 100;
/// Values in one JSON body.
pub const VALUES: usize = 1_000_000;
/// The work of all tests on one request. A step is about one value looked at.
pub const STEPS: usize = 100_000_000;
/// Messages or GraphQL requests in one batch.
pub const BATCH: usize = 100;
/// Tokens in the GraphQL documents of one request, white space included.
pub const GRAPHQL_TOKENS: usize = 200_000;
/// Bytes in the name of a tool or a prompt, or in a resource's URI.
pub const NAME_BYTES: usize = 8192;
/// Bytes in what the trace says that a request was about.
pub const SUBJECT_BYTES: usize = 1000;

/// A request's head and its rules, as the gateway sends them.
pub const QUESTION_BYTES: u64 = 2 << 20;
/// How long a gateway may take to send a request that it already holds.
pub const TRANSFER: Duration = Duration::from_secs(60);
/// Requests of one sandbox that are being judged. Others wait in its gateway.
pub const REQUESTS: usize = 2;
/// The bodies of all sandboxes that are being judged.
pub const ALL_BODY_BYTES: usize = 256 << 20;
/// Bodies and answers that are parsed at once, each on a thread.
pub const PARSERS: usize = 4;

/// Responses of MCP servers that are being filtered for one sandbox.
pub const FILTERS: usize = 256;
/// What is held of all those, and so of one message.
pub const FILTERED_BYTES: usize = 16 << 20;
