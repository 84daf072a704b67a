//! What the trace says that a request's body was about, and how `learn` reads that back.

use std::fmt;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::McpKind;

/// So that no name of a guest's can pass for two.
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'%').add(b';');
const CUT: &str = "…";

/// One thing that a request names.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    /// `model NAME`: the `model` of a JSON body.
    Model(String),
    /// `tool NAME`, `prompt NAME` or `resource URI`.
    Mcp(McpKind, String),
    /// `method NAME`: any other message of MCP.
    Method(String),
    /// `query NAME: FIELD FIELD`: an operation of GraphQL, with the fields at its root.
    #[allow(missing_docs, reason = "the form above shows each")]
    Operation { kind: String, name: Option<String>, fields: Vec<String> },
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escaped = |name| utf8_percent_encode(name, ESCAPED);
        match self {
            Self::Model(name) => write!(f, "model {}", escaped(name)),
            Self::Mcp(kind, name) => write!(f, "{kind} {}", escaped(name)),
            Self::Method(name) => write!(f, "method {}", escaped(name)),
            Self::Operation { kind, name, fields } => {
                f.write_str(kind)?;
                name.iter().try_for_each(|name| write!(f, " {name}"))?;
                f.write_str(":")?;
                fields.iter().try_for_each(|field| write!(f, " {field}"))
            }
        }
    }
}

impl Subject {
    /// `subjects` as a record has them. Past `most` bytes the text is cut, and ends in `…`.
    pub fn join(subjects: &[Self], most: usize) -> Option<String> {
        let mut text = subjects.first()?.to_string();
        for subject in subjects[1..].iter() {
            if text.len() <= most {
                text += &format!("; {subject}");
            }
        }
        if text.len() > most {
            text.truncate(text.floor_char_boundary(most));
            text += CUT;
        }
        Some(text)
    }

    /// Undoes [`Subject::join`], unless that cut the text.
    pub(super) fn split(text: &str) -> Option<Vec<Self>> {
        text.split("; ").map(Self::parse).collect::<Option<_>>().filter(|_| !text.ends_with(CUT))
    }

    fn parse(text: &str) -> Option<Self> {
        let (word, rest) = text.split_once([' ', ':'])?;
        let name = || Some(percent_decode_str(rest).decode_utf8().ok()?.into_owned());
        Some(match (word, McpKind::ALL.into_iter().find(|it| it.to_string() == word)) {
            (_, Some(kind)) => Self::Mcp(kind, name()?),
            ("model", _) => Self::Model(name()?),
            ("method", _) => Self::Method(name()?),
            _ => {
                let fields = text.split_once(':')?.1.split_whitespace().map(str::to_owned);
                Self::Operation { kind: word.to_owned(), name: None, fields: fields.collect() }
            }
        })
    }
}
