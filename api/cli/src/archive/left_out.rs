//! Tells the user what a copy did not write.

use std::path::Path;

use caisson_model::text::{clip, escape_path, printable};

use crate::print;

/// How many of the files that were left out are named, and how much of a name is shown.
const MAX_NAMED: usize = 20;
const MAX_SHOWN: usize = 200;

/// What a copy did not write, and why.
#[derive(Default)]
pub(crate) struct LeftOut {
    pub(super) lines: Vec<String>,
    unnamed: usize,
    pub(super) has_git: bool,
}

impl LeftOut {
    pub fn add(&mut self, path: &Path, what: &str) {
        if self.lines.len() < MAX_NAMED {
            self.lines.push(format!("left out {}: {what}", shown(path)));
        } else {
            self.unnamed += 1;
        }
    }

    pub fn add_git(&mut self, path: &Path) {
        self.has_git = true;
        self.add(path, "it could make git run the guest's code");
    }

    pub fn print(&self) {
        self.lines.iter().for_each(|line| print::aside(line));
        if self.unnamed > 0 {
            print::aside(&format!("left out {} more", self.unnamed));
        }
        if self.has_git {
            print::aside("to copy git's hooks and settings too, give --trust-git");
        }
    }
}

pub fn shown(path: &Path) -> String {
    let text = printable(&escape_path(path));
    if text.len() > MAX_SHOWN { clip(text, MAX_SHOWN) + "…" } else { text }
}
