//! Tells the user what did not come back.

use std::path::Path;

use serde::Serialize;

use crate::host_folder::shown;

pub(crate) const RUN_BY_TOOL: &str = "tools run it unasked; give --trust-tools to take it";

/// A change that is not written, and why.
#[derive(Serialize)]
pub struct LeftOut {
    /// Safe to print.
    pub path: String,
    pub reason: &'static str,
}

impl LeftOut {
    pub(crate) fn new(path: &Path, reason: &'static str) -> Self {
        Self { path: shown(path), reason }
    }

    pub fn needs_only_trust(&self) -> bool {
        self.reason == RUN_BY_TOOL
    }
}
