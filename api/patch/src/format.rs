//! One file's part of a patch, in the form of `git diff --binary --full-index`.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use ring::digest::{Context, SHA1_FOR_LEGACY_USE_ONLY};
use similar::{Algorithm, DiffTag, capture_diff_slices_deadline, group_diff_ops};

const CONTEXT_LINES: usize = 3;
/// After this the patch is still right, and only longer than it could be.
const SEARCH_TIME: Duration = Duration::from_secs(2);
/// A file with more lines is replaced whole, as a binary one is, so that its lines take no memory.
const MAX_LINES: usize = 1 << 20;
/// The bytes in one line of a binary patch.
const BINARY_LINE: usize = 52;
const NO_BLOB: &str = "0000000000000000000000000000000000000000";

/// The kinds of file that git tells apart.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// A file that its owner cannot run.
    Plain = 0o100_644,
    /// One that it can.
    Executable = 0o100_755,
    /// A symbolic link.
    Link = 0o120_000,
}

impl Mode {
    /// That of a regular file with these permissions.
    pub fn of_file(permissions: u32) -> Self {
        if permissions & 0o100 == 0 { Self::Plain } else { Self::Executable }
    }
}

/// A file's content, or a link's target.
#[derive(Debug, Clone, PartialEq, Eq)]
#[allow(missing_docs, reason = "the names say it")]
pub struct Blob {
    pub mode: Mode,
    pub content: Vec<u8>,
}

/// The name that git gives this content.
pub fn blob_id(content: &[u8]) -> String {
    let mut digest = Context::new(&SHA1_FOR_LEGACY_USE_ONLY);
    digest.update(format!("blob {}\0", content.len()).as_bytes());
    digest.update(content);
    hex::encode(digest.finish())
}

/// What turns `old` into `new` at this relative path. It is empty if they are the same.
pub fn file_patch(path: &Path, old: Option<&Blob>, new: Option<&Blob>) -> Vec<u8> {
    let is_link = |blob: &Blob| blob.mode == Mode::Link;
    let modes = match (old, new) {
        _ if old == new => return Vec::new(),
        (Some(before), Some(after)) if is_link(before) != is_link(after) => {
            return [file_patch(path, old, None), file_patch(path, None, new)].concat();
        }
        (Some(old), Some(new)) if old.mode != new.mode => {
            format!("old mode {:o}\nnew mode {:o}\n", old.mode as u32, new.mode as u32)
        }
        (Some(old), None) => format!("deleted file mode {:o}\n", old.mode as u32),
        (None, Some(new)) => format!("new file mode {:o}\n", new.mode as u32),
        _ => String::new(),
    };
    let (a, b) = (quoted("a/", path), quoted("b/", path));
    let mut out = format!("diff --git {a} {b}\n{modes}").into_bytes();
    let [before, after] = [old, new].map(|blob| blob.map(|blob| &blob.content[..]));
    if before == after {
        return out;
    }
    let [old_id, new_id] = [before, after].map(|it| it.map_or(NO_BLOB.into(), blob_id));
    let mode = old.filter(|_| modes.is_empty()).map(|old| format!(" {:o}", old.mode as u32));
    out.extend(format!("index {old_id}..{new_id}{}\n", mode.unwrap_or_default()).bytes());
    let [before, after] = [before, after].map(Option::unwrap_or_default);
    if is_binary(before) || is_binary(after) {
        out.extend(b"GIT binary patch\n");
        write_literal(after, &mut out);
    } else if before != after {
        // The tab tells `patch` where a name with spaces ends.
        let name = |name: String, blob: Option<&Blob>| match blob {
            Some(_) if name.contains(' ') => name + "\t",
            Some(_) => name,
            None => "/dev/null".into(),
        };
        out.extend(format!("--- {}\n+++ {}\n", name(a, old), name(b, new)).bytes());
        write_hunks(before, after, &mut out);
    }
    out
}

fn is_binary(content: &[u8]) -> bool {
    content.contains(&0) || content.iter().filter(|byte| **byte == b'\n').count() > MAX_LINES
}

/// As in C, if the name needs that.
fn quoted(prefix: &str, path: &Path) -> String {
    let escape = |&byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", char::from(byte)),
        b' '..=b'~' => char::from(byte).into(),
        _ => format!("\\{byte:03o}"),
    };
    let name: String = path.as_os_str().as_bytes().iter().map(escape).collect();
    if name.contains('\\') { format!("\"{prefix}{name}\"") } else { format!("{prefix}{name}") }
}

fn write_hunks(before: &[u8], after: &[u8], out: &mut Vec<u8>) {
    let [old, new] =
        [before, after].map(|it| Vec::from_iter(it.split_inclusive(|it| *it == b'\n')));
    let deadline = Some(Instant::now() + SEARCH_TIME);
    let edits = capture_diff_slices_deadline(Algorithm::Myers, &old, &new, deadline);
    // An edit's place on the side that it leaves alone is not reliable, so lines are counted here.
    let mut grown = 0;
    for hunk in group_diff_ops(edits, CONTEXT_LINES) {
        let start = hunk.iter().map(|it| it.old_range()).find(|it| !it.is_empty());
        let start = start.map_or(0, |lines| lines.start);
        let removed: usize = hunk.iter().map(|edit| edit.old_range().len()).sum();
        let added: usize = hunk.iter().map(|edit| edit.new_range().len()).sum();
        let range = |start: usize, count| format!("{},{count}", start + usize::from(count > 0));
        let new_start = start.saturating_add_signed(grown);
        out.extend(
            format!("@@ -{} +{} @@\n", range(start, removed), range(new_start, added)).bytes(),
        );
        grown += added.cast_signed() - removed.cast_signed();
        for edit in hunk {
            if edit.tag() == DiffTag::Equal {
                write_lines(b' ', &old[edit.old_range()], out);
            } else {
                write_lines(b'-', &old[edit.old_range()], out);
                write_lines(b'+', &new[edit.new_range()], out);
            }
        }
    }
}

fn write_lines(mark: u8, lines: &[&[u8]], out: &mut Vec<u8>) {
    for line in lines {
        out.push(mark);
        out.extend(*line);
        if !line.ends_with(b"\n") {
            out.extend(b"\n\\ No newline at end of file\n");
        }
    }
}

fn write_literal(content: &[u8], out: &mut Vec<u8>) {
    let mut packed = ZlibEncoder::new(Vec::new(), Compression::fast());
    // Neither can fail on a vector.
    let packed = packed.write_all(content).and_then(|()| packed.finish()).unwrap_or_default();
    out.extend(format!("literal {}\n", content.len()).bytes());
    for line in packed.chunks(BINARY_LINE) {
        out.extend((b'A'..=b'Z').chain(b'a'..=b'z').nth(line.len() - 1));
        let mut padded = line.to_vec();
        padded.resize(line.len().next_multiple_of(4), 0);
        out.extend(base85::encode(&padded).bytes().chain([b'\n']));
    }
    out.push(b'\n');
}
