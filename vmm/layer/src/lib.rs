//! Immutable layers of changed memory pages or disk blocks.
