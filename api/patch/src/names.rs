//! Names that some file system takes for others.

use std::ffi::OsStr;

/// `git~1` is the short name of `.git` on FAT and NTFS.
pub fn is_dot_git(name: &OsStr) -> bool {
    matches!(&*folded(name), ".git" | "git~1")
}

/// One spelling for the names that some file system takes for the same: those of macOS and Windows
/// ignore letter case, some invisible characters, a stream's name, and last dots and spaces.
pub fn folded(name: &OsStr) -> String {
    let is_ignored = |c| matches!(c, '\u{200c}'..='\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{206a}'..='\u{206f}' | '\u{feff}');
    let name = name.to_string_lossy().replace(is_ignored, "").to_uppercase().to_lowercase();
    name.split([':', '\\']).next().unwrap_or_default().trim_end_matches(['.', ' ']).into()
}
