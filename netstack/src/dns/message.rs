//! Reads the one question of a DNS query, and writes its answer (RFC 1035).

use std::net::Ipv4Addr;

const HEADER: usize = 12;
const MAX_NAME: usize = 255;
const TYPE_A: u16 = 1;
const CLASS_IN: u16 = 1;
/// Short, so that a guest soon notices a name that the policy no longer allows.
const TTL_SECONDS: u8 = 30;

#[derive(Clone, Copy)]
pub(super) enum Code {
    NoError = 0,
    FormatError = 1,
    ServerFailure = 2,
    NoSuchName = 3,
}

pub(super) struct Query<'a> {
    id: [u8; 2],
    /// The operation and the wish for recursion, which an answer repeats.
    flags: u8,
    /// Absent if the message is anything but a plain query with one well-formed question.
    pub question: Option<Question<'a>>,
}

pub(super) struct Question<'a> {
    /// With the bytes that no host name holds written as `\DDD`.
    pub name: String,
    pub kind: u16,
    class: u16,
    bytes: &'a [u8],
}

impl<'a> Query<'a> {
    /// `None` for what cannot be answered at all: a stump, or an answer.
    pub fn parse(message: &'a [u8]) -> Option<Self> {
        let (&[a, b, flags, _, c, d, ..], body) = message.split_first_chunk::<HEADER>()?;
        let is_plain = flags & 0x78 == 0 && [c, d] == [0, 1];
        let question = Question::parse(body).filter(|_| is_plain);
        (flags & 0x80 == 0).then_some(Self { id: [a, b], flags: flags & 0x79, question })
    }

    /// The answer, which holds `address` only if that is what was asked for.
    pub fn answer(&self, code: Code, address: Option<Ipv4Addr>) -> Vec<u8> {
        let question = self.question.as_ref();
        let wanted = question.is_some_and(|it| (it.kind, it.class) == (TYPE_A, CLASS_IN));
        let address = address.filter(|_| wanted);
        let mut message = self.id.to_vec();
        // An authoritative response, from a server that offers recursion.
        message.extend([0x84 | self.flags, 0x80 | code as u8]);
        message.extend([
            0,
            u8::from(question.is_some()),
            0,
            u8::from(address.is_some()),
            0,
            0,
            0,
            0,
        ]);
        message.extend(question.map_or(&[][..], |it| it.bytes));
        if let Some(address) = address {
            // A pointer to the question's name, then type, class, lifetime and length.
            message.extend([0xc0, 12, 0, 1, 0, 1, 0, 0, 0, TTL_SECONDS, 0, 4]);
            message.extend(address.octets());
        }
        message
    }
}

impl<'a> Question<'a> {
    fn parse(body: &'a [u8]) -> Option<Self> {
        let (mut name, mut rest) = (String::new(), body);
        loop {
            let (&length, tail) = rest.split_first()?;
            // Longer lengths are pointers, and a first name has nothing to point to.
            let (label, tail) = tail.split_at_checked(length.into()).filter(|_| length < 64)?;
            rest = tail;
            if body.len() - rest.len() > MAX_NAME {
                return None;
            }
            if label.is_empty() {
                break;
            }
            if !name.is_empty() {
                name.push('.');
            }
            for &byte in label {
                match byte {
                    b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => name.push(byte.into()),
                    _ => name.push_str(&format!("\\{byte:03}")),
                }
            }
        }
        let (&[a, b, c, d], rest) = rest.split_first_chunk()?;
        let (kind, class) = (u16::from_be_bytes([a, b]), u16::from_be_bytes([c, d]));
        Some(Self { name, kind, class, bytes: body.get(..body.len() - rest.len())? })
    }
}
