//! What a snapshot, a suspend and an export hold.
