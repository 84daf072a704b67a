//! Copies a single host's records into a fleet's database, in one transaction.

mod clashes;
mod contents;
mod copy;
mod receipts;
mod sealed_rows;

pub use contents::{Contents, Layer, Named};
pub use copy::{Transfer, Uploads};
pub use receipts::{put_receipt, receipt};
pub use sealed_rows::offer_shared_value;
