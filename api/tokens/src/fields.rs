//! Tidies a field as people paste it. No error quotes one.

use caisson_model::{Error, Result};

use crate::exchange::MAX_TOKEN;

/// The entries of one list or table.
const MAX_ENTRIES: usize = 500;

pub(crate) fn line(field: &str, text: &mut String) -> Result<()> {
    *text = text.trim_start_matches('\u{feff}').trim().into();
    if text.is_empty() || text.len() > MAX_TOKEN || text.contains(char::is_control) {
        return Err(Error::invalid(format!("`{field}` is one line of 1 to {MAX_TOKEN} bytes")));
    }
    Ok(())
}

pub(crate) fn lines<'a>(field: &str, all: impl IntoIterator<Item = &'a mut String>) -> Result<()> {
    all.into_iter().enumerate().try_for_each(|(index, text)| match index {
        MAX_ENTRIES.. => Err(Error::invalid(format!("`{field}` has over {MAX_ENTRIES} entries"))),
        _ => line(field, text),
    })
}
