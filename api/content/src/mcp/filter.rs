//! Takes what a rule does not list out of an MCP server's answers, which are JSON or server-sent
//! events. A message that loses nothing keeps its text.

use std::collections::BTreeMap;

use caisson_policy::{McpKind, McpSpec};
use serde_json::value::{RawValue, to_raw_value};

use super::names::is_listed;
use crate::flaw::Flaw;
use crate::steps::Steps;

const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";
/// The lists in a result: their key, what they hold, and the key of each entry's name.
const LISTS: [(&str, McpKind, &str); 4] = [
    ("tools", McpKind::Tool, "name"),
    ("prompts", McpKind::Prompt, "name"),
    ("resources", McpKind::Resource, "uri"),
    ("resourceTemplates", McpKind::Resource, "uriTemplate"),
];

type Object<'a> = BTreeMap<String, &'a RawValue>;

/// Filters one response as it streams. It holds back only the message that is not yet whole.
#[derive(Debug)]
pub struct ListFilter {
    specs: Vec<McpSpec>,
    /// Whether the body is one JSON value, once its first character has shown that.
    is_json: Option<bool>,
    /// The whole body so far, or in a stream of events the line that has not ended.
    pending: Vec<u8>,
    /// The `data` of the event under way, with a line feed after each line.
    data: Vec<u8>,
    after_carriage_return: bool,
}

impl ListFilter {
    /// A filter that leaves what all of `specs` list.
    pub fn new(specs: Vec<McpSpec>) -> Self {
        let (pending, data) = Default::default();
        Self { specs, is_json: None, pending, data, after_carriage_return: false }
    }

    /// How many bytes it holds back.
    pub fn held(&self) -> usize {
        self.pending.len() + self.data.len()
    }

    /// Takes the next piece, and gives what may pass now. An error says what is wrong with it.
    pub fn push(&mut self, piece: &[u8]) -> Result<Vec<u8>, String> {
        let mut piece = piece;
        if self.is_json.is_none() {
            let is_start =
                |byte: &u8| !byte.is_ascii_whitespace() && !BYTE_ORDER_MARK.contains(byte);
            piece = &piece[piece.iter().position(is_start).unwrap_or(piece.len())..];
            self.is_json = piece.first().map(|first| b"{[".contains(first));
        }
        if self.is_json == Some(false) {
            return self.push_events(piece);
        }
        self.pending.extend_from_slice(piece);
        Ok(Vec::new())
    }

    /// Gives the rest, at the body's end.
    pub fn finish(&mut self) -> Result<Vec<u8>, String> {
        let (pending, mut out) = (std::mem::take(&mut self.pending), Vec::new());
        if self.is_json == Some(true) {
            return Ok(self.filtered(&pending)?.map_or(pending, String::into_bytes));
        }
        // Some clients take an event that lacks its blank line.
        if !pending.is_empty() {
            self.take_line(&pending, &mut out)?;
        }
        self.write_data(&mut out)?;
        Ok(out)
    }

    fn push_events(&mut self, piece: &[u8]) -> Result<Vec<u8>, String> {
        let mut out = Vec::new();
        for &byte in piece {
            let follows = std::mem::replace(&mut self.after_carriage_return, byte == b'\r');
            match byte {
                b'\n' if follows => {}
                b'\n' | b'\r' => {
                    let line = std::mem::take(&mut self.pending);
                    self.take_line(&line, &mut out)?;
                }
                _ => self.pending.push(byte),
            }
        }
        Ok(out)
    }

    /// The order of an event's fields means nothing, so only `data` waits.
    fn take_line(&mut self, line: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        if let Some(data) = line.strip_prefix(b"data:").or((line == b"data").then_some(&[])) {
            self.data.extend_from_slice(data.strip_prefix(b" ").unwrap_or(data));
            self.data.push(b'\n');
            return Ok(());
        }
        if line.is_empty() {
            self.write_data(out)?;
        }
        out.extend_from_slice(line);
        out.push(b'\n');
        Ok(())
    }

    fn write_data(&mut self, out: &mut Vec<u8>) -> Result<(), String> {
        let mut data = std::mem::take(&mut self.data);
        if data.pop().is_none() {
            return Ok(());
        }
        let data = self.filtered(&data)?.map_or(data, String::into_bytes);
        for line in data.split(|byte| *byte == b'\n') {
            out.extend([&b"data: "[..], line, b"\n"].into_iter().flatten());
        }
        Ok(())
    }

    /// A message or a batch, if it has lost something. Other data, such as a URL, is left alone.
    fn filtered(&self, bytes: &[u8]) -> Result<Option<String>, String> {
        let steps = Steps::default();
        let filtered = match bytes.trim_ascii_start().first() {
            Some(b'{') => parse(bytes).and_then(|message| self.message(message, &steps)),
            Some(b'[') => parse(bytes).and_then(|batch| self.batch(batch, &steps)),
            _ => Ok(None),
        };
        let filtered = filtered.map_err(|flaw| format!("it cannot be filtered: {}", flaw.text))?;
        Ok(filtered.map(|it| it.get().to_owned()))
    }

    fn batch(&self, batch: Vec<&RawValue>, steps: &Steps) -> Result<Option<Box<RawValue>>, Flaw> {
        let mut changes = Vec::new();
        for (index, message) in batch.iter().enumerate() {
            changes.extend(self.message(read(message)?, steps)?.map(|new| (index, new)));
        }
        let mut batch = batch;
        changes.iter().for_each(|(index, new)| batch[*index] = new);
        (!changes.is_empty()).then(|| write(&batch)).transpose()
    }

    fn message(&self, message: Object<'_>, steps: &Steps) -> Result<Option<Box<RawValue>>, Flaw> {
        let Some(result) = message.get("result").filter(|it| it.get().starts_with('{')) else {
            return Ok(None);
        };
        let (result, mut changes): (Object<'_>, _) = (read(result)?, Vec::new());
        for (key, kind, name_key) in LISTS {
            let Some(list) = result.get(key).filter(|it| it.get().starts_with('[')) else {
                continue;
            };
            let (all, mut kept): (Vec<&RawValue>, _) = (read(list)?, Vec::new());
            for entry in &all {
                if self.lists(kind, entry, name_key, steps)? {
                    kept.push(entry);
                }
            }
            if kept.len() < all.len() {
                changes.push((key, write(&kept)?));
            }
        }
        // So that a client does not ask for what would be refused.
        if let Some(Ok(mut offered)) = result.get("capabilities").map(|it| read::<Object<'_>>(it)) {
            let count = offered.len();
            for kind in [McpKind::Prompt, McpKind::Resource] {
                if self.specs.iter().any(|spec| spec.list(kind).is_empty()) {
                    offered.remove(&format!("{kind}s"));
                }
            }
            if offered.len() < count {
                changes.push(("capabilities", write(&offered)?));
            }
        }
        if changes.is_empty() {
            return Ok(None);
        }
        with(message, &[("result", with(result, &changes)?)]).map(Some)
    }

    fn lists(
        &self,
        kind: McpKind,
        entry: &RawValue,
        key: &str,
        steps: &Steps,
    ) -> Result<bool, Flaw> {
        let name = read::<Object<'_>>(entry).ok().and_then(|it| read::<String>(it.get(key)?).ok());
        let Some(name) = name else { return Ok(false) };
        self.specs
            .iter()
            .try_fold(true, |all, spec| Ok(all && is_listed(spec, kind, &name, steps)?))
    }
}

fn with<'a>(
    mut object: Object<'a>,
    changes: &'a [(&str, Box<RawValue>)],
) -> Result<Box<RawValue>, Flaw> {
    object.extend(changes.iter().map(|(key, new)| ((*key).to_owned(), &**new)));
    write(&object)
}

/// The error quotes nothing, since an answer may hold a secret that is not masked yet.
fn parse<'a, T: serde::Deserialize<'a>>(bytes: &'a [u8]) -> Result<T, Flaw> {
    serde_json::from_slice(bytes).map_err(|_| Flaw::new("a message is not JSON-RPC"))
}

fn read<'a, T: serde::Deserialize<'a>>(value: &'a RawValue) -> Result<T, Flaw> {
    parse(value.get().as_bytes())
}

fn write(value: &impl serde::Serialize) -> Result<Box<RawValue>, Flaw> {
    to_raw_value(value).map_err(|_| Flaw::new("a message cannot be written anew"))
}
