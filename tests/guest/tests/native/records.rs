//! What the daemon stores of a sandbox, and for how long.
