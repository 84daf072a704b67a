//! The sizes beyond which a new policy is refused.

/// Bytes in a policy file or a grant's file.
pub(crate) const MAX_FILE: usize = 1 << 20;
/// Rules in a policy, with `deny` and expanded grants.
pub(crate) const MAX_RULES: usize = 10_000;
/// Entries in any list of a rule or a grant.
pub(crate) const MAX_LIST: usize = 1024;
/// Bytes in any string of a rule but a regular expression.
pub(crate) const MAX_TEXT: usize = 2048;
/// Bytes in the names of all of a policy's budget accounts, which one message to the daemon holds.
pub(crate) const MAX_ACCOUNT_NAMES: usize = 512 << 10;
/// Comparisons made in looking for rules that earlier ones shadow.
pub(crate) const MAX_SHADOW_STEPS: usize = 100_000_000;
/// Bytes in a rule's `json`, `mcp` and `graphql` as JSON, which go to the daemon with each request.
pub(crate) const MAX_CONTENT_RULE: usize = 256 << 10;
/// Segments in a pointer of `json`.
pub(crate) const MAX_POINTER_SEGMENTS: usize = 32;
