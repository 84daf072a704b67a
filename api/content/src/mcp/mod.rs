//! The rule `mcp`: which messages may go to an MCP server, and what the guest sees of its lists.

mod filter;
mod names;
mod request;

pub use filter::ListFilter;
pub use request::{check, is_listing, subject};
