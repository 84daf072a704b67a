//! The sizes beyond which a policy, or a request judged by one, is refused.

/// Bytes in a policy file or a grant's file.
#[cfg(feature = "authoring")]
pub(crate) const MAX_FILE: usize = 1 << 20;
/// Rules in a policy, with `deny` and expanded grants.
pub(crate) const MAX_RULES: usize = 10_000;
/// Rules with the same `host`. Only those for a request's host are tried, one by one.
pub(crate) const MAX_RULES_PER_HOST: usize = 256;
/// Entries in any list of a rule or a grant.
pub(crate) const MAX_LIST: usize = 1024;
/// Bytes in any string of a rule but a regular expression.
pub(crate) const MAX_TEXT: usize = 2048;
/// Different regular expressions in a policy.
pub(crate) const MAX_PATTERNS: usize = 256;
/// Bytes in one regular expression.
pub(crate) const MAX_PATTERN: usize = 64 << 10;
/// Bytes of memory for one, compiled.
pub(crate) const MAX_PATTERN_MEMORY: usize = 2 << 20;
/// Bytes in a path that a glob is tried on.
pub(crate) const MAX_PATH: usize = 8192;
/// Bytes in a path or a header's value that a regular expression is tried on.
pub(crate) const MAX_MATCHED: usize = 1024;
/// Bytes in the commands that start a git push.
pub(crate) const MAX_PUSH_COMMANDS: usize = 1 << 20;
/// Redirects remembered at once.
pub(crate) const MAX_REDIRECTS: usize = 256;
/// Bytes in the URL of one.
pub(crate) const MAX_LOCATION: usize = 8192;
/// Bytes in the names of all of a policy's budget accounts, which one message to the daemon holds.
#[cfg(feature = "authoring")]
pub(crate) const MAX_ACCOUNT_NAMES: usize = 512 << 10;
/// Comparisons made in looking for rules that earlier ones shadow.
#[cfg(feature = "authoring")]
pub(crate) const MAX_SHADOW_STEPS: usize = 100_000_000;
