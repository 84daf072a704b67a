//! The sizes beyond which a policy, or a request judged by one, is refused.

/// Rules with the same `host`. Only those for a request's host are tried, one by one.
pub(crate) const MAX_RULES_PER_HOST: usize = 256;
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
/// Redirects remembered at once.
pub(crate) const MAX_REDIRECTS: usize = 256;
/// Bytes in the URL of one.
pub(crate) const MAX_LOCATION: usize = 8192;
/// How long a request waits for an approval, unless its rule says.
pub(crate) const ASK_SECONDS: u32 = 60;
