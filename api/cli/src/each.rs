//! Commands that take several names.

use caisson_model::{Error, Result};

use crate::print;

/// Does `work` for every key, even if it fails for some.
pub async fn each(keys: &[String], work: impl AsyncFn(&str) -> Result<()>) -> Result<()> {
    let mut last: Option<Error> = None;
    for key in keys {
        if let Err(error) = work(key).await {
            last.replace(error).iter().for_each(print::error);
        }
    }
    last.map_or(Ok(()), Err)
}
