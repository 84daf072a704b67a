//! Keeps secrets out of what the guest receives, by overwriting them at equal length.

mod decode;
pub(crate) mod range;
mod secrets;
mod stream;
#[cfg(test)]
mod tests;
mod websocket;

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{HeaderMap, HeaderName, HeaderValue};
use memchr::memmem::Finder;

pub(crate) use decode::Decoder;
pub(crate) use secrets::Secrets;
pub(crate) use stream::MaskedStream;
pub(crate) use websocket::MaskedFrames;

const MASK: u8 = b'*';

/// What to mask in one host's responses. Clones share it, so a response that is under way learns
/// of a new secret.
#[derive(Clone, Default)]
pub(crate) struct Masks(Rc<RefCell<Vec<Finder<'static>>>>);

impl Masks {
    fn add(&self, form: &[u8]) {
        let mut finders = self.0.borrow_mut();
        if !form.is_empty() && finders.iter().all(|finder| finder.needle() != form) {
            finders.push(Finder::new(form).into_owned());
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }

    pub fn longest(&self) -> usize {
        self.0.borrow().iter().map(|finder| finder.needle().len()).max().unwrap_or(0)
    }

    /// Masks something that is complete.
    pub fn mask(&self, bytes: Bytes) -> Bytes {
        let mut found = Vec::new();
        self.find(&bytes, &mut found);
        stream::overwrite(bytes, &found)
    }

    /// Masks values, and removes a header that has a secret in its name.
    pub fn mask_headers(&self, headers: &mut HeaderMap) {
        if self.is_empty() {
            return;
        }
        let mut spoilt: Vec<HeaderName> =
            headers.keys().filter(|it| self.is_in_name(it)).cloned().collect();
        for (name, value) in headers.iter_mut().filter(|(name, _)| *name != CONTENT_LENGTH) {
            let mut found = Vec::new();
            self.find(value.as_bytes(), &mut found);
            if !found.is_empty() {
                let masked = stream::overwrite(Bytes::copy_from_slice(value.as_bytes()), &found);
                match HeaderValue::from_maybe_shared(masked) {
                    Ok(masked) => *value = masked,
                    Err(_) => spoilt.push(name.clone()),
                }
            }
        }
        for name in spoilt {
            headers.remove(name);
        }
    }

    /// Names lose their case on the way, which would not hide much of a secret.
    fn is_in_name(&self, name: &HeaderName) -> bool {
        self.0.borrow().iter().map(Finder::needle).any(|form| {
            name.as_str().as_bytes().windows(form.len()).any(|part| part.eq_ignore_ascii_case(form))
        })
    }

    /// Adds to `found` every place in `bytes` that holds a secret, overlapping ones too.
    fn find(&self, bytes: &[u8], found: &mut Vec<Range<usize>>) {
        for finder in self.0.borrow().iter() {
            let mut from = 0;
            while let Some(offset) = bytes.get(from..).and_then(|rest| finder.find(rest)) {
                let (start, end) = (from + offset, from + offset + finder.needle().len());
                match found.last_mut() {
                    Some(last) if (last.start..=last.end).contains(&start) => {
                        last.end = last.end.max(end)
                    }
                    _ => found.push(start..end),
                }
                from = start + 1;
            }
        }
    }

    /// The length of the longest end of `bytes` with which a secret starts, but does not end.
    fn open_end(&self, bytes: &[u8]) -> usize {
        let open_end = |form: &[u8]| {
            let tail = bytes.get(bytes.len().saturating_sub(form.len() - 1)..)?;
            let mut ends =
                memchr::memchr_iter(*form.first()?, tail).filter_map(|at| tail.get(at..));
            ends.find(|end| form.starts_with(end)).map(<[u8]>::len)
        };
        self.0.borrow().iter().filter_map(|finder| open_end(finder.needle())).max().unwrap_or(0)
    }
}
