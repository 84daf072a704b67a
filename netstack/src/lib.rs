//! Ethernet frames in, judged connections out.
//!
//! A [`Gateway`] is a sandbox's whole network. It trusts the [`Daemon`] and the policy that it is
//! given, and nothing that comes over the guest's link or from an upstream. It opens no file or socket.
//!
//! To follow a byte from the guest to an upstream, read in this order:
//!
//! | module | decides |
//! | --- | --- |
//! | `driver`, `frame` | which frames are looked at: TCP, queries for `dns`, and ARP |
//! | `admit` | whether a connection opens, and in which mode; `tcp` makes it a byte stream |
//! | `tls` | whether the server name is the name that was looked up |
//! | `wire`, `http2` | how bytes become requests; a target that the parsers would refuse is percent-encoded first |
//! | `http` or `tunnel` | whether a request is allowed, and what is sent for it |
//! | `exchange` | whether it may go on: room in the trace, budget, approval, taint and new rules |
//! | `upstream` | whether a socket may stay open and be written to; it holds the one call of [`Daemon::dial`], and verifies certificates |
//! | `mask` | what of a response the guest may not see |

#![forbid(unsafe_code)]
#![deny(clippy::indexing_slicing)]

mod admit;
mod body;
mod budget;
mod capture;
mod daemon;
mod dns;
mod driver;
mod exchange;
mod fault;
mod frame;
mod gateway;
mod http;
mod http2;
mod limits;
mod logins;
mod mask;
mod saved;
mod tcp;
mod tls;
mod trace;
mod tunnel;
mod upstream;
mod wire;

pub use daemon::{Daemon, Unavailable};
pub use driver::EVENTS_PER_TURN;
pub use gateway::Gateway;
pub use limits::RECORD_JSON_BYTES;
pub use saved::Saved;
