//! The guest's TCP connections, which end here and come out as byte streams.

mod device;
mod flow;
mod stream;

pub(crate) use flow::{Flow, Flows};
pub(crate) use stream::Stream;
