//! HTTP/2 on either side, on top of the `h2` library.
//!
//! hyper's HTTP/2 is not used. It takes a request's body for good, so that none can be sent again,
//! and it opens a stream's window for whatever is read, so that small frames cannot be merged.

mod frames;
mod huffman;
mod inflow;
mod outflow;
mod paths;

pub(crate) use frames::Frames;
pub(crate) use inflow::{Inflow, Inflows};
pub(crate) use outflow::Outflow;

/// The window of a whole connection. It is more than those of all its streams together, so that
/// streams which are not read never stall one that is. Theirs are what bounds memory.
pub(crate) const CONNECTION_WINDOW: u32 = 1 << 30;
/// The largest frame that a peer may send.
pub(crate) const FRAME_BYTES: u32 = 64 << 10;
/// `h2` would end a connection on which many small frames wait. [`Inflows`] merges them instead.
pub(crate) const NO_FRAME_BUDGET: usize = usize::MAX;
