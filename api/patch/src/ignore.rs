//! Git's rules on what to ignore.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gix_ignore::glob::Pattern;
use gix_ignore::glob::pattern::Case;
use gix_ignore::glob::wildmatch::Mode;

/// The file that holds a folder's rules.
pub const IGNORE_FILE: &str = ".gitignore";
/// The rules that are kept of one folder. Each path below it is matched against them all.
const MAX_PATTERNS: usize = 10_000;

/// The rules of a tree's folders. Paths start at its top.
#[derive(Default)]
pub struct Ignore {
    by_folder: HashMap<PathBuf, Vec<Pattern>>,
    /// As git's `core.ignoreCase`.
    pub ignores_case: bool,
}

impl Ignore {
    /// Adds the text of a `.gitignore`. Its rules beat those that the folder has.
    pub fn add(&mut self, folder: &Path, text: &[u8]) {
        let patterns = self.by_folder.entry(folder.into()).or_default();
        let room = MAX_PATTERNS - patterns.len();
        patterns.extend(gix_ignore::parse(text, false).map(|(pattern, ..)| pattern).take(room));
    }

    /// Whether a rule covers the path, or a folder above it.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        let mut above = path.ancestors().skip(1);
        self.matches(path, is_folder) || above.any(|folder| self.matches(folder, true))
    }

    /// The last rule of the nearest folder that has one decides.
    fn matches(&self, path: &Path, is_folder: bool) -> bool {
        let case = if self.ignores_case { Case::Fold } else { Case::Sensitive };
        let decide = |folder: &Path| {
            let below = path.strip_prefix(folder).ok()?.as_os_str().as_bytes();
            let name_at = below.iter().rposition(|byte| *byte == b'/').map(|slash| slash + 1);
            let mode = Mode::NO_MATCH_SLASH_LITERAL;
            let rule = self.by_folder.get(folder)?.iter().rfind(|rule| {
                rule.matches_repo_relative_path(below.into(), name_at, Some(is_folder), case, mode)
            })?;
            Some(!rule.is_negative())
        };
        path.ancestors().skip(1).find_map(decide).unwrap_or(false)
    }
}
