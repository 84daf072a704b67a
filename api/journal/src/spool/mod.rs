//! One stream of a command's output, in a file whose size is bounded.
//!
//! The database holds the stream's length and a checksum of each block, so a file that is missing,
//! cut or altered is an error and never a wrong answer. All but `extent` may wait for the disk.

mod allowance;
mod cursor;
mod excerpt;
mod extent;
mod state;
#[cfg(test)]
mod tests;
mod transfer;
mod writer;

pub use allowance::Allowance;
pub use cursor::Cursor;
pub use excerpt::Excerpt;
pub use transfer::Piece;
pub use writer::Spool;
