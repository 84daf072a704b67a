//! Reads which refs a git push would write.
//!
//! Creating, updating and deleting a ref all use one URL. The body starts with lines, each after
//! its length in four hex digits: `OLD NEW REF`, the first followed by a NUL and capabilities. The
//! length `0000` ends them, and the pack follows. What is not plainly that is refused.

use bytes::Bytes;

use super::path::wildcard_match;
use crate::limits::MAX_PUSH_COMMANDS;
use crate::text::shown;

const LENGTH_DIGITS: usize = 4;
const MALFORMED: &str = "is not a list of commands as git writes them";

#[derive(Debug, Default)]
pub(super) struct Commands {
    held: Vec<u8>,
    /// How much of `held` has been judged.
    judged: usize,
    writes: bool,
    ended: bool,
}

impl Commands {
    /// Gives nothing until the last command has been judged, and then all that it was fed.
    pub fn feed(&mut self, piece: &[u8], refs: &[String]) -> Result<Bytes, String> {
        self.held.extend_from_slice(piece);
        while !self.ended {
            let rest = &self.held[self.judged..];
            let Some(digits) = rest.get(..LENGTH_DIGITS) else { return Ok(Bytes::new()) };
            let length = hex_length(digits).ok_or(MALFORMED)?;
            if self.judged + length > MAX_PUSH_COMMANDS {
                return Err(format!("has more than {MAX_PUSH_COMMANDS} bytes of commands"));
            } else if length == 0 {
                self.judged += LENGTH_DIGITS;
                self.ended = true;
            } else {
                let Some(line) = rest.get(..length) else { return Ok(Bytes::new()) };
                self.writes |= judge_line(line.get(LENGTH_DIGITS..).ok_or(MALFORMED)?, refs)?;
                self.judged += length;
            }
        }
        // Before a large push git sends an empty list, to try its credentials. Nothing follows it.
        if !self.writes && self.held.len() > self.judged {
            return Err(MALFORMED.to_owned());
        }
        self.judged = 0;
        Ok(std::mem::take(&mut self.held).into())
    }

    /// Whether the rest of the body is a pack, and needs no judging.
    pub fn are_allowed(&self) -> bool {
        self.ended && self.writes
    }

    pub fn is_cut_short(&self) -> bool {
        !self.held.is_empty()
    }
}

fn hex_length(digits: &[u8]) -> Option<usize> {
    digits
        .iter()
        .try_fold(0, |sum, digit| Some(sum * 16 + char::from(*digit).to_digit(16)? as usize))
}

/// Whether `line` writes a ref.
fn judge_line(line: &[u8], refs: &[String]) -> Result<bool, String> {
    let line = str::from_utf8(line).map_err(|_| MALFORMED)?;
    let line = line.strip_suffix('\n').unwrap_or(line);
    let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
    // On a forge, an option can open a merge request and have it merged into another branch.
    if capabilities.contains("push-options") {
        return Err("has options (-o), which can act on other refs".to_owned());
    }
    match command.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["shallow", id] if is_object_id(id) => Ok(false),
        ["push-cert"] => Err("is signed (--signed), which hides its refs".to_owned()),
        [old, new, name] if is_object_id(old) && is_object_id(new) && old.len() == new.len() => {
            let listed = |glob: &String| {
                wildcard_match(glob.as_bytes(), name.as_bytes(), |it| *it == b'*', |a, b| a == b)
            };
            // A server that expects SHA-1 must not find a deletion in the start of a longer id.
            if new.bytes().take(40).all(|digit| digit == b'0') {
                Err(format!("would delete {}, which no rule can allow", shown(name)))
            } else if is_ref(name) && refs.iter().any(listed) {
                Ok(true)
            } else {
                Err(format!("would write {}", shown(name)))
            }
        }
        _ => Err(MALFORMED.to_owned()),
    }
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// As `git check-ref-format` has it, so that no name can climb out of its prefix.
fn is_ref(name: &str) -> bool {
    let part = |part: &str| !part.is_empty() && !part.starts_with('.') && !part.ends_with(".lock");
    name.starts_with("refs/")
        && name.split('/').all(part)
        && !name.contains(|it: char| it.is_control() || " ~^:?*[\\".contains(it))
        && !name.contains("..")
        && !name.contains("@{")
        && !name.ends_with('.')
}

/// Whether `text` is a full ref, in which `*` stands for any text, slashes too.
#[cfg(feature = "authoring")]
pub(crate) fn is_ref_pattern(text: &str) -> bool {
    is_ref(&text.replace('*', "x"))
}
