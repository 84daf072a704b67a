//! The largest input that each limit allows.
