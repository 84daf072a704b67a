//! Paths as text. A name may hold any bytes, and JSON may not.

use std::ffi::OsString;
use std::fmt::Write;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

/// Writes each byte that is not UTF-8 as `\xNN`, and as `\x5c` a backslash that would read so.
pub fn escape_path(path: &Path) -> String {
    let mut text = String::new();
    for chunk in path.as_os_str().as_bytes().utf8_chunks() {
        let valid = chunk.valid();
        for (at, character) in valid.char_indices() {
            match escaped_byte(&valid.as_bytes()[at..]) {
                Some(_) => text.push_str("\\x5c"),
                None => text.push(character),
            }
        }
        for byte in chunk.invalid() {
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

/// Undoes [`escape_path`]. Any other backslash is itself, as in systemd's `a\x2db.mount`.
pub fn unescape_path(text: &str) -> PathBuf {
    let (mut bytes, mut rest) = (Vec::new(), text.as_bytes());
    while let Some(&first) = rest.first() {
        let (byte, length) = escaped_byte(rest).map_or((first, 1), |byte| (byte, 4));
        bytes.push(byte);
        rest = &rest[length..];
    }
    OsString::from_vec(bytes).into()
}

/// The byte of the escape that `text` starts with.
fn escaped_byte(text: &[u8]) -> Option<u8> {
    let digits = str::from_utf8(text.strip_prefix(b"\\x")?.get(..2)?).ok()?;
    let byte = u8::from_str_radix(digits, 16).ok()?;
    (!digits.contains(char::is_uppercase) && (byte == b'\\' || !byte.is_ascii())).then_some(byte)
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;

    use super::*;

    #[test]
    fn each_name_has_a_text_that_leads_back_to_it() {
        let cases: [(&[u8], &str); 5] = [
            (b"caf\xc3\xa9\xff.txt", r"café\xff.txt"),
            (br"\xff", r"\x5cxff"),
            (br"\x5c", r"\x5cx5c"),
            (b"\\\xff\\x\xfe", r"\\xff\x\xfe"),
            (br"a\x2db\n\xFF\", r"a\x2db\n\xFF\"),
        ];
        for (name, text) in cases {
            let name = Path::new(OsStr::from_bytes(name));
            assert_eq!((escape_path(name), unescape_path(text)), (text.into(), name.into()));
        }
    }
}
