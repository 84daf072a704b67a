//! Finds the requests in a line that cannot be parsed, or is too long to keep.
//!
//! A client waits for an answer with its request's id, and that may come after the fault: the
//! TypeScript client writes it last. So this follows only the quotes and the brackets.

use rmcp::model::RequestId;

/// The longest `"id":…` that is read.
const MAX_FIELD: usize = 1024;
/// The most requests of one line that are answered.
const MAX_REQUESTS: usize = 1024;

#[derive(Default)]
pub(crate) struct Scanner {
    depth: usize,
    in_string: bool,
    escaped: bool,
    is_batch: bool,
    /// The message's current field, without spaces and without what is nested in it.
    field: Vec<u8>,
    message: Envelope,
    /// Whether any message has ended.
    found: bool,
    requests: Vec<Option<RequestId>>,
}

/// The top-level fields of one message.
#[derive(Default)]
struct Envelope {
    has_id: bool,
    id: Option<RequestId>,
    has_method: bool,
    has_outcome: bool,
}

impl Scanner {
    pub fn feed(&mut self, bytes: &[u8]) {
        for &byte in bytes {
            let at_top = self.depth == self.top();
            match byte {
                _ if self.in_string => {
                    self.in_string = self.escaped || byte != b'"';
                    self.escaped = !self.escaped && byte == b'\\';
                }
                b'{' | b'[' => {
                    self.is_batch |= self.depth == 0 && byte == b'[';
                    self.depth += 1;
                    continue;
                }
                b'}' | b']' => {
                    if at_top {
                        self.end_message(true);
                    }
                    self.depth = self.depth.saturating_sub(1);
                    continue;
                }
                b',' if at_top => {
                    self.end_field();
                    continue;
                }
                _ if byte.is_ascii_whitespace() => continue,
                _ => self.in_string = byte == b'"',
            }
            if at_top && self.field.len() < MAX_FIELD {
                self.field.push(byte);
            }
        }
    }

    /// The id of each message that is owed an answer, where it has one that can be read.
    pub fn requests(mut self) -> Vec<Option<RequestId>> {
        if self.depth >= self.top() || !self.found {
            self.end_message(false);
        }
        self.requests
    }

    /// The depth of a message's own fields.
    fn top(&self) -> usize {
        1 + usize::from(self.is_batch)
    }

    fn end_field(&mut self) {
        let Self { field, message, .. } = self;
        if let Some(id) = field.strip_prefix(br#""id":"#) {
            (message.has_id, message.id) = (true, serde_json::from_slice(id).ok());
        }
        message.has_method |= field.starts_with(br#""method":"#);
        message.has_outcome |=
            field.starts_with(br#""result":"#) || field.starts_with(br#""error":"#);
        field.clear();
    }

    fn end_message(&mut self, is_whole: bool) {
        self.end_field();
        let Envelope { has_id, id, has_method, has_outcome } = std::mem::take(&mut self.message);
        // To answer an answer could start an exchange that never ends.
        let (is_answer, is_notification) =
            (has_outcome && !has_method, has_method && !has_id && is_whole);
        if !is_answer && !is_notification && self.requests.len() < MAX_REQUESTS {
            self.requests.push(id);
        }
        self.found = true;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_requests_id_is_found_wherever_its_fault_is() {
        for (line, expected) in [
            (r#"{"method":"m","params":{"id":1,"a":"}\"\\"},"id" : "a, b"}"#, json!(["a, b"])),
            (r#"{"id":2,"method":"m","params":{"a":"cut sho"#, json!([2])),
            (r#"{"method":"m","params":{"a":"cut sho"#, json!([null])),
            (r#"[{"id":3,"method":"m"},{"method":"m"},{"id":4,"params":[[]]}]"#, json!([3, 4])),
            (r#"{"id":1.5,"method":"m"}"#, json!([null])),
            (r#"{"method":"m","params":NaN}"#, json!([])),
            (r#"{"id":5,"error":{}}"#, json!([])),
            ("[]", json!([null])),
            ("}} words", json!([null])),
        ] {
            let mut scanner = Scanner::default();
            line.as_bytes().chunks(3).for_each(|piece| scanner.feed(piece));
            assert_eq!(json!(scanner.requests()), expected, "{line}");
        }
    }
}
