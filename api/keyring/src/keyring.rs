//! The keys of one key file.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use caisson_model::{Code, Error, Result, text};

use crate::key::{Key, VERSION_1, is_sealed};

const MAX_FILE_BYTES: usize = 64 << 10;
const REMEDY: &str = "each line is a key of 64 hex digits, as `openssl rand -hex 32` prints";

/// The first key seals, and all open. The default has no keys, and passes values unsealed.
#[derive(Clone, Default)]
pub struct Keyring(Arc<KeyFile>);

#[derive(Default)]
struct KeyFile {
    path: PathBuf,
    keys: Vec<Key>,
}

impl Keyring {
    /// Reads a file that has 32 bytes as hex on each line.
    pub fn load(path: &Path) -> Result<Self> {
        let keys = read_keys(path)
            .map_err(|error| error.during(format_args!("the key file {}", path.display())))?;
        Ok(Self(Arc::new(KeyFile { path: path.into(), keys })))
    }

    /// Whether it has no keys.
    pub fn is_empty(&self) -> bool {
        self.0.keys.is_empty()
    }

    /// The text to store for `value`. `context` names its place, and it opens in no other.
    pub fn seal(&self, context: &str, value: &str) -> Result<String> {
        self.0.keys.first().map_or_else(|| Ok(value.into()), |key| key.seal(context, value))
    }

    /// The value of a stored text. A keyring with keys refuses one that is not sealed.
    pub fn open(&self, context: &str, stored: &str) -> Result<String> {
        let corrupt = |how| Error::new(Code::Corrupt, format!("the stored {context} {how}"));
        match (is_sealed(stored), self.is_empty()) {
            (false, true) => Ok(stored.into()),
            (false, false) => Err(corrupt("is not sealed, so caisson did not write it")),
            (true, _) => (self.key_for(context, stored)?.open(context, stored))
                .ok_or_else(|| corrupt("is damaged, or was sealed for another place")),
        }
    }

    /// Whether a stored text, or its label, is as [`Self::seal`] would make it now.
    pub fn is_current(&self, stored: &str) -> bool {
        self.0.keys.first().map_or(!is_sealed(stored), |key| stored.starts_with(&key.label))
    }

    /// Refuses the label of a sealed value in `place`, unless it has that key.
    pub fn check_label(&self, place: &str, label: &str) -> Result<()> {
        self.key_for(place, label).map(drop)
    }

    fn key_for(&self, place: &str, stored: &str) -> Result<&Key> {
        let KeyFile { path, keys } = &*self.0;
        keys.iter().find(|key| stored.starts_with(&key.label)).ok_or_else(|| {
            let message = if !stored.starts_with(VERSION_1) {
                format!("a newer caisson sealed the stored {place}; upgrade caisson")
            } else if keys.is_empty() {
                format!("a key file is needed to open the stored {place}; set `key_file`")
            } else {
                format!(
                    "the key file {} lacks the key that sealed the stored {place}; use the right \
                     file, or after a rotation put the old key back as its second line",
                    path.display()
                )
            };
            Error::new(Code::Corrupt, message)
        })
    }
}

impl fmt::Debug for Keyring {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Keyring({} keys)", self.0.keys.len())
    }
}

fn read_keys(path: &Path) -> Result<Vec<Key>> {
    let mut bytes = Vec::new();
    let read = |file: File| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes);
    if File::open(path).and_then(read).map_err(Error::invalid)? > MAX_FILE_BYTES {
        return Err(Error::invalid(format!("it is too large; {REMEDY}")));
    }
    let text =
        text::decode(&bytes).map_err(|it| it.reworded(format!("it is not text; {REMEDY}")))?;
    let mut keys = Vec::new();
    for (line, number) in text.lines().zip(1..) {
        // Joining two files leaves the second one's byte order mark inside.
        let digits = line.replace(|it: char| it.is_whitespace() || it == '\u{feff}', "");
        if !digits.is_empty() {
            let mut key = [0; 32];
            hex::decode_to_slice(digits, &mut key)
                .map_err(|_| Error::invalid(format!("line {number} is not a key; {REMEDY}")))?;
            keys.push(Key::new(&key));
        }
    }
    if keys.is_empty() {
        return Err(Error::invalid(format!("it is empty; {REMEDY}")));
    }
    Ok(keys)
}
