//! Tells the headers and query parameters that hold a credential by their names.
//!
//! With a credential of its own, a guest could act on an allowed host as an account that an
//! attacker reads. Servers ignore case and punctuation in names to differing degrees, so a name is
//! compared by its letters alone.

use percent_encoding::percent_decode;

/// Headers that an injecting rule drops even if it lists them.
pub(super) const ALWAYS_DROPPED: &[&str] = &[
    "authorization",
    "proxy-authorization",
    "cookie",
    "api-key",
    "apikey",
    "x-api-key",
    "x-goog-api-key",
    "x-auth-token",
    "x-access-token",
    "private-token",
    "job-token",
];

/// How the name of a credential ends, apart from `token` and `key`.
const ENDINGS: &[&str] = &[
    "auth",
    "authorization",
    "authentication",
    "bearer",
    "cookie",
    "credential",
    "credentials",
    "jwt",
    "passphrase",
    "passwd",
    "password",
    "pwd",
    "secret",
    "accesskeyid",
    "jsessionid",
    "phpsessid",
];
/// What stands before `token` where it marks a place in a list, or names one request.
const PLAIN_TOKENS: &[&str] = &[
    "page",
    "paging",
    "pagination",
    "next",
    "prev",
    "previous",
    "continuation",
    "continue",
    "cursor",
    "marker",
    "scroll",
    "skip",
    "delta",
    "sync",
    "resume",
    "start",
    "starting",
    "after",
    "before",
    "since",
    "idempotency",
    "clientrequest",
    "lock",
    "csrf",
    "xsrf",
];
/// What stands before `key` in a header that is no credential.
const PLAIN_KEYS: &[&str] = &[
    "websocket",
    "idempotency",
    "idempotence",
    "dedup",
    "deduplication",
    "partition",
    "row",
    "routing",
    "cache",
    "surrogate",
    "encryption",
    "encryptioncustomer",
    "public",
    "page",
    "next",
];
/// What stands before `key` in a parameter that is one. Most others name a record.
const SECRET_KEYS: &[&str] = &[
    "api",
    "access",
    "account",
    "admin",
    "app",
    "application",
    "auth",
    "client",
    "consumer",
    "dev",
    "developer",
    "functions",
    "license",
    "master",
    "private",
    "secret",
    "service",
    "session",
    "subscription",
    "user",
    "write",
];

/// The letters of `name`, in lower case, with each layer of percent-encoding undone.
pub(super) fn letters(name: &str) -> String {
    /// As many layers as a path may have.
    const DECODINGS: usize = 4;
    let mut bytes = name.as_bytes().to_vec();
    for _ in 0..DECODINGS {
        if bytes.contains(&b'%') {
            bytes = percent_decode(&bytes).collect();
        }
    }
    let letters = bytes.iter().filter(|byte| byte.is_ascii_alphabetic());
    letters.map(|byte| char::from(byte.to_ascii_lowercase())).collect()
}

/// Whether a header whose name has these [`letters`] holds a credential.
pub(super) fn is_header(letters: &str) -> bool {
    match letters.strip_suffix("key") {
        Some(stem) => !ends_with_any(stem, PLAIN_KEYS),
        None => is_either(letters),
    }
}

/// Likewise for a parameter.
pub(super) fn is_parameter(letters: &str) -> bool {
    match letters.strip_suffix("key") {
        Some(stem) => stem.is_empty() || ends_with_any(stem, SECRET_KEYS),
        None => letters == "sig" || is_either(letters),
    }
}

fn is_either(letters: &str) -> bool {
    match letters.strip_suffix("token") {
        Some(stem) => !ends_with_any(stem, PLAIN_TOKENS),
        None => ends_with_any(letters, ENDINGS),
    }
}

fn ends_with_any(text: &str, words: &[&str]) -> bool {
    words.iter().any(|word| text.ends_with(word))
}
