//! The rule `push`: which refs a git push may write.
//!
//! Creating, updating and deleting a ref all use one URL. The body starts with lines, each after
//! its length in four hex digits: `OLD NEW REF`, the first followed by a NUL and capabilities. The
//! length `0000` ends them, and the pack follows. What is not plainly that is refused.

use caisson_policy::{Inspection, MAX_PUSH_START, Reason, is_git_ref, matches_stars};

use crate::flaw::{Flaw, allows, printable};
use crate::head;
use crate::steps::Steps;

const LENGTH_DIGITS: usize = 4;
const MAX_COMMANDS: usize = MAX_PUSH_START - LENGTH_DIGITS;
const MALFORMED: &str = "is not a list of commands as git writes them";

/// `start` is the whole body, or else more of it than [`MAX_PUSH_START`].
pub fn check(refs: &[String], head: &Inspection, start: &[u8], steps: &Steps) -> Result<(), Flaw> {
    let refused = |flaw: &str| Flaw {
        reason: Reason::PushNotAllowed,
        text: format!("the push {flaw}; to be created or updated, `push` {}", allows(refs)),
    };
    if head::values(head, "content-encoding").next().is_some() {
        return Err(refused("is compressed, so its refs cannot be read"));
    }
    for name in written_refs(start).map_err(|flaw| refused(&flaw))? {
        steps.match_all(refs, name)?;
        if !is_git_ref(name) || !refs.iter().any(|glob| matches_stars(glob, name)) {
            return Err(refused(&format!("would write {}", printable(name))));
        }
    }
    Ok(())
}

fn written_refs(start: &[u8]) -> Result<Vec<&str>, String> {
    const CUT_SHORT: &str = "ends before its commands do";
    let (mut rest, mut names) = (start, Vec::new());
    while !start.is_empty() {
        let length = hex_length(rest.get(..LENGTH_DIGITS).ok_or(CUT_SHORT)?).ok_or(MALFORMED)?;
        if start.len() - rest.len() + length > MAX_COMMANDS {
            return Err(format!("has more than {MAX_COMMANDS} bytes of commands"));
        } else if length == 0 {
            // Before a large push git sends an empty list, to try its credentials. Nothing follows it.
            if names.is_empty() && rest.len() > LENGTH_DIGITS {
                return Err(MALFORMED.to_owned());
            }
            break;
        }
        let line = rest.split_off(..length).ok_or(CUT_SHORT)?;
        names.extend(written_ref(line.get(LENGTH_DIGITS..).ok_or(MALFORMED)?)?);
    }
    Ok(names)
}

fn hex_length(digits: &[u8]) -> Option<usize> {
    digits
        .iter()
        .try_fold(0, |sum, digit| Some(sum * 16 + char::from(*digit).to_digit(16)? as usize))
}

fn written_ref(line: &[u8]) -> Result<Option<&str>, String> {
    let line = str::from_utf8(line).map_err(|_| MALFORMED)?;
    let line = line.strip_suffix('\n').unwrap_or(line);
    let (command, capabilities) = line.split_once('\0').unwrap_or((line, ""));
    // On a forge, an option can open a merge request and have it merged into another branch.
    if capabilities.contains("push-options") {
        return Err("has options (-o), which can act on other refs".to_owned());
    }
    match command.splitn(4, ' ').collect::<Vec<_>>()[..] {
        ["shallow", id] if is_object_id(id) => Ok(None),
        ["push-cert"] => Err("is signed (--signed), which hides its refs".to_owned()),
        [old, new, name] if is_object_id(old) && is_object_id(new) && old.len() == new.len() => {
            // A server that expects SHA-1 must not find a deletion in the start of a longer id.
            if new.bytes().take(40).all(|digit| digit == b'0') {
                Err(format!("would delete {}, which no rule can allow", printable(name)))
            } else {
                Ok(Some(name))
            }
        }
        _ => Err(MALFORMED.to_owned()),
    }
}

fn is_object_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
