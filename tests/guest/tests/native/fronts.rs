//! The daemon's signals, its tokens and its ports.
