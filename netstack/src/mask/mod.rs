//! Keeps secrets out of what the guest receives, by overwriting them at equal length.

mod decode;
mod form;
mod ordinary;
pub(crate) mod range;
mod secrets;
mod stream;
#[cfg(test)]
mod tests;
mod websocket;

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;

use bytes::{Bytes, BytesMut};
use caisson_policy::Secret;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};

pub(crate) use decode::Decoder;
pub(crate) use form::Content;
use form::{Form, Text};
pub(crate) use secrets::Secrets;
pub(crate) use stream::MaskedStream;
pub(crate) use websocket::MaskedFrames;

const MASK: u8 = b'*';

/// Headers in which a server hands out a session, which would be as good as the secret itself.
const SESSIONS: [&str; 6] = [
    "set-cookie",
    "set-cookie2",
    "authentication-info",
    "authorization",
    "x-auth-token",
    "x-subject-token",
];

/// One host's forms. Its responses share them, so that one under way learns of a new secret.
type Forms = Rc<RefCell<Vec<Rc<Form>>>>;

/// What to mask in one response.
#[derive(Clone, Default)]
pub(crate) struct Masks {
    forms: Forms,
    /// Those of a token that only this response's request carried.
    own: Vec<Rc<Form>>,
    content: Content,
    /// Counts the bytes that were masked, for the trace.
    masked: Rc<Cell<u64>>,
}

/// For the headers and trailers of the answer to a request that carried a secret.
pub(crate) fn drop_sessions(headers: &mut HeaderMap) {
    for name in SESSIONS {
        headers.remove(name);
    }
}

impl Masks {
    /// The same, for a body with this content.
    pub fn for_body(&self, content: Content) -> Self {
        Self { content, ..self.clone() }
    }

    /// Masks `token` too. That alone does not make a response be decoded.
    pub fn add(&mut self, token: &Secret) {
        self.own.extend(Text::bare(token).forms().into_iter().map(Rc::new));
    }

    pub fn is_empty(&self) -> bool {
        self.forms.borrow().is_empty()
    }

    pub fn longest(&self) -> usize {
        self.forms.borrow().iter().map(|form| form.bytes().len()).max().unwrap_or(0)
    }

    /// Masks something that is complete.
    pub fn mask(&self, bytes: Bytes) -> Bytes {
        let mut found = Vec::new();
        self.find(&bytes, &mut found);
        self.overwrite(bytes, found)
    }

    /// Masks values, and removes a header that has a secret in its name.
    pub fn mask_headers(&self, headers: &mut HeaderMap) {
        if self.is_empty() && self.own.is_empty() {
            return;
        }
        let mut spoilt: Vec<HeaderName> =
            headers.keys().filter(|it| self.is_in_name(it)).cloned().collect();
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != CONTENT_LENGTH) {
            let mut found = Vec::new();
            self.find(value.as_bytes(), &mut found);
            // Even ordinary text is an echo where it is the whole value.
            let is_echo =
                |form: &Rc<Form>| form.from > self.content && form.bytes() == value.as_bytes();
            found.extend(self.forms.borrow().iter().any(is_echo).then_some(0..value.len()));
            if !found.is_empty() {
                let masked = self.overwrite(Bytes::copy_from_slice(value.as_bytes()), found);
                match HeaderValue::from_maybe_shared(masked) {
                    Ok(masked) => *value = masked,
                    Err(_) => spoilt.push(name.clone()),
                }
            }
        }
        for name in spoilt {
            self.masked.update(|sum| sum + name.as_str().len() as u64);
            headers.remove(name);
        }
    }

    /// Names lose their case on the way, which would not hide much of a secret.
    fn is_in_name(&self, name: &HeaderName) -> bool {
        let forms = self.forms.borrow();
        forms
            .iter()
            .chain(&self.own)
            .filter(|form| form.from == Content::File)
            .map(|it| it.bytes())
            .any(|form| {
                name.as_str()
                    .as_bytes()
                    .windows(form.len())
                    .any(|part| part.eq_ignore_ascii_case(form))
            })
    }

    /// Adds to `found` every place in `bytes` that holds a secret.
    fn find(&self, bytes: &[u8], found: &mut Vec<Range<usize>>) {
        let forms = self.forms.borrow();
        forms
            .iter()
            .chain(&self.own)
            .filter(|it| it.from <= self.content)
            .for_each(|it| it.find(bytes, found));
    }

    /// How many of the last of `bytes` must wait, since a secret may start with them.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let forms = self.forms.borrow();
        let sought = forms.iter().chain(&self.own).filter(|form| form.from <= self.content);
        sought.map(|form| form.open_end(bytes)).max().unwrap_or(0)
    }

    fn overwrite(&self, bytes: Bytes, mut ranges: Vec<Range<usize>>) -> Bytes {
        if ranges.is_empty() {
            return bytes;
        }
        ranges.sort_unstable_by_key(|range| range.start);
        let (mut bytes, mut done) = (BytesMut::from(bytes), 0);
        for range in ranges {
            let end = range.end.min(bytes.len());
            let part = bytes.get_mut(range.start.max(done)..end).unwrap_or_default();
            part.fill(MASK);
            self.masked.update(|sum| sum + part.len() as u64);
            done = done.max(end);
        }
        bytes.freeze()
    }
}
