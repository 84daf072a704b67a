//! Percent-encodes the paths that `h2` would refuse, in the guest's compressed heads (RFC 7541).
//!
//! A longer path would make `h2`'s table of fields evict what the client's still has. So such a
//! path is left out of that table, and the indexes of older fields are lowered to match.
//!
//! This comes before the parser. What `h2` makes of the result is what is judged and sent.

use std::borrow::Cow;
use std::collections::VecDeque;

use caisson_policy::escape_target;

use super::huffman;
use crate::limits;

/// The indexes of `:path` in the static table, and the first of the dynamic one.
const STATIC_PATHS: [usize; 2] = [4, 5];
const DYNAMIC: usize = 62;
/// The size of the client's table, and what a path takes of it beside its value.
const TABLE_BYTES: usize = 4096;
const PATH_OVERHEAD: usize = 32 + ":path".len();

/// What is known of the client's table. It has at most 128 fields.
#[derive(Default)]
pub(super) struct Paths {
    /// A bit for each field that is a path, the newest lowest.
    is_path: u128,
    /// Newest first.
    left_out: VecDeque<LeftOut>,
}

struct LeftOut {
    index: usize,
    size: usize,
    escaped: String,
}

/// A string as it is in a block: whether it is in Huffman's code, and its bytes.
struct Text<'a>(bool, &'a [u8]);

impl Paths {
    /// What is to stand for `block`, if not itself. It stops soon after the limit for a head.
    pub fn escape(&mut self, block: &[u8]) -> Option<Vec<u8>> {
        let (mut rest, mut changed) = (block, None::<Vec<u8>>);
        while !rest.is_empty() {
            let (before, start) = block.split_at(block.len() - rest.len());
            let replacement = self.field(&mut rest)?;
            if replacement.is_some() || changed.is_some() {
                let changed = changed.get_or_insert_with(|| before.to_vec());
                changed.extend(replacement.as_deref().unwrap_or(read_since(start, rest)));
                if changed.len() > limits::HTTP2_HEAD_BYTES {
                    break;
                }
            }
        }
        changed
    }

    /// Reads a field, unless it is cut short. Gives what is to stand for it, if not itself.
    fn field(&mut self, rest: &mut &[u8]) -> Option<Option<Vec<u8>>> {
        let first = *rest.first()?;
        let (is_whole, is_added) = (first >= 0x80, first & 0xc0 == 0x40);
        let mask = match first {
            0x80.. => 0x7f,
            0x40.. => 0x3f,
            // A new size for the table.
            0x20.. => return number(rest, 0x1f).map(|_| None),
            _ => 0x0f,
        };
        let index = number(rest, mask)?;
        let after_index = *rest;
        let newer = self.left_out.iter().take_while(|it| it.index < index).count();
        let left_out = self.left_out.get(newer).filter(|it| it.index == index);
        let new_index = if left_out.is_some() { STATIC_PATHS[0] } else { index - newer };
        let renumbered = |tail: &[u8]| {
            (new_index != index).then(|| [&encode(first & !mask, mask, new_index), tail].concat())
        };
        if is_whole {
            return Some(left_out.map(|it| path_field(&it.escaped)).or_else(|| renumbered(&[])));
        }

        let is_path = match index.checked_sub(DYNAMIC) {
            Some(age) => age < 128 && self.is_path >> age & 1 == 1,
            None if index > 0 => STATIC_PATHS.contains(&index),
            None => Text::read(rest)?.is_path_name(),
        };
        let value = Text::read(rest)?;
        let path = is_path.then(|| value.plain()).flatten();
        let odd = path.and_then(|path| Some((escape_target(&path)?, path.len())));
        let replacement = match &odd {
            Some((escaped, _)) => Some(path_field(escaped)),
            None => renumbered(read_since(after_index, rest)),
        };
        if is_added {
            self.add(is_path, odd);
        }
        Some(replacement)
    }

    /// `odd` is the field's escaped value and its former length, if it is to be left out.
    fn add(&mut self, is_path: bool, odd: Option<(String, usize)>) {
        self.is_path = self.is_path << 1 | u128::from(is_path);
        self.left_out.iter_mut().for_each(|it| it.index += 1);
        if let Some((escaped, length)) = odd {
            let size = PATH_OVERHEAD + length;
            self.left_out.push_front(LeftOut { index: DYNAMIC, size, escaped });
        }
        // The client has evicted at least these, and so all that is older.
        let mut total = 0;
        self.left_out.retain(|it| {
            total += it.size;
            total <= TABLE_BYTES && it.index < DYNAMIC + 128
        });
    }
}

impl<'a> Text<'a> {
    fn read(rest: &mut &'a [u8]) -> Option<Self> {
        let is_coded = *rest.first()? >= 0x80;
        let length = number(rest, 0x7f)?;
        Some(Self(is_coded, rest.split_off(..length)?))
    }

    fn plain(&self) -> Option<Cow<'a, [u8]>> {
        if self.0 { huffman::decode(self.1).map(Cow::Owned) } else { Some(Cow::Borrowed(self.1)) }
    }

    fn is_path_name(&self) -> bool {
        self.1.len() <= 5 && self.plain().is_some_and(|name| *name == *b":path")
    }
}

fn read_since<'a>(start: &'a [u8], rest: &[u8]) -> &'a [u8] {
    start.get(..start.len() - rest.len()).unwrap_or_default()
}

/// Reads a number that starts in the bits `mask` of its first byte.
fn number(rest: &mut &[u8], mask: u8) -> Option<usize> {
    let mut sum = usize::from(rest.split_off_first()? & mask);
    if sum < usize::from(mask) {
        return Some(sum);
    }
    for shift in (0..35).step_by(7) {
        let byte = rest.split_off_first()?;
        sum += usize::from(byte & 0x7f) << shift;
        if byte & 0x80 == 0 {
            return Some(sum);
        }
    }
    None
}

fn encode(flags: u8, mask: u8, number: usize) -> Vec<u8> {
    let low = |number: usize| number.to_le_bytes()[0];
    let Some(mut rest) = number.checked_sub(mask.into()) else { return vec![flags | low(number)] };
    let mut bytes = vec![flags | mask];
    while rest >= 0x80 {
        bytes.push(low(rest) | 0x80);
        rest >>= 7;
    }
    bytes.push(low(rest));
    bytes
}

/// A field that is not added to the table.
fn path_field(path: &str) -> Vec<u8> {
    [&encode(0, 0x0f, STATIC_PATHS[0]), &encode(0, 0x7f, path.len()), path.as_bytes()].concat()
}
