//! Judges what a request says: the rules `json`, `mcp`, `graphql` and `push`.
//!
//! A gateway holds the body, and sends it here with the rules that its permit has. Both are hostile:
//! the body is a guest's, and the rules come from a VMM. So [`judge`] reads and changes nothing
//! else, and its time and memory are bounded whatever it is given. A VMM that lies gains nothing,
//! since it could as well not ask.

#![forbid(unsafe_code)]

mod document;
mod flaw;
mod graphql;
mod head;
mod inspector;
mod json;
mod judge;
mod limits;
mod mcp;
mod pointer;
mod push;
mod steps;

pub use inspector::{Inspector, on_thread};
pub use judge::judge;
pub use mcp::ListFilter;
