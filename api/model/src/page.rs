//! Lists, a page at a time.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};

const MAX_PAGE: usize = 1000;

/// Part of a list.
#[derive(Debug, Clone, Serialize, Deserialize, utoipa::ToSchema)]
pub struct Page<T> {
    /// The items, oldest first.
    pub items: Vec<T>,
    /// If more follow, the `after` that fetches them.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// A list that fits on one page.
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None }
    }

    /// The part of a whole list that `filter` asks for. An item's place is its position, from 1.
    pub fn of(all: Vec<T>, filter: &ListFilter) -> Result<Self> {
        let (after, limit) = filter.window()?;
        Ok(Self::cut((1..).zip(all).filter(|(place, _)| *place > after).collect(), limit))
    }

    /// The first `limit` of `rows`, each of which has its place in the list.
    pub fn cut(mut rows: Vec<(u64, T)>, limit: usize) -> Self {
        let more = rows.len() > limit;
        rows.truncate(limit);
        let next = rows.last().filter(|_| more).map(|(place, _)| place.to_string());
        Self { items: rows.into_iter().map(|(_, item)| item).collect(), next }
    }
}

/// Which items to list.
#[derive(Debug, Clone, Default)]
pub struct ListFilter {
    /// Only those that have all of these labels.
    pub labels: BTreeMap<String, String>,
    /// Only those after this cursor.
    pub after: Option<u64>,
    /// At most this many; 1,000 at the most and by default.
    pub limit: Option<usize>,
}

impl ListFilter {
    /// Whether an item with these labels is listed.
    pub fn admits(&self, labels: &BTreeMap<String, String>) -> bool {
        self.labels.iter().all(|(key, value)| labels.get(key) == Some(value))
    }

    /// The cursor, as a database can hold it, and the page's size.
    pub fn window(&self) -> Result<(u64, usize)> {
        window(self.after, self.limit)
    }
}

pub(crate) fn window(after: Option<u64>, limit: Option<usize>) -> Result<(u64, usize)> {
    match limit.unwrap_or(MAX_PAGE) {
        limit @ 1..=MAX_PAGE => Ok((after.unwrap_or(0).min(i64::MAX.cast_unsigned()), limit)),
        limit => Err(Error::invalid(format!("`limit` must be 1 to {MAX_PAGE}, not {limit}"))),
    }
}
