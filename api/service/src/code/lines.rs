//! Reads what `call.py` prints. The guest may have replaced it, so no line is believed or held unbounded.

use bytes::{Buf, Bytes};
use caisson_model::text::{clip, printable};
use caisson_model::{Code, CodeEvent, ContextInfo, Error, Output, Result, Stream};
use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use serde::Deserialize;

use crate::command::Command;

const MAX_LINE: usize = 16 << 20;
/// What parsing a line may take, and what each value in it takes beside its text.
const MAX_WEIGHT: usize = 64 << 20;
const VALUE_WEIGHT: usize = 96;
const MAX_MESSAGE: usize = 1024;

pub enum Line {
    /// With about the memory that it takes.
    Event(CodeEvent, usize),
    Contexts(Vec<ContextInfo>),
    Refused(Error),
    /// It passed a limit, or makes no sense.
    Skipped,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Answer {
    Contexts { items: Vec<ContextInfo> },
    Refused { code: Code, message: String },
}

pub struct Lines {
    output: BoxStream<'static, Result<Output>>,
    unread: Bytes,
}

impl Lines {
    pub async fn of(command: &Command) -> Result<Self> {
        let output = command.output(0, 0).await.map_err(not_repeatable)?;
        Ok(Self { output, unread: Bytes::new() })
    }

    pub async fn next(&mut self) -> Result<Option<Line>> {
        let mut line = Vec::new();
        loop {
            let end = self.unread.iter().position(|byte| *byte == b'\n');
            let piece = self.unread.split_to(end.unwrap_or(self.unread.len()));
            if line.len() <= MAX_LINE {
                line.extend_from_slice(&piece);
            }
            if end.is_some() {
                self.unread.advance(1);
                return Ok(Some(parse(&line)));
            }
            match self.output.try_next().await.map_err(not_repeatable)? {
                Some(Output { stream: Stream::Stdout, data, .. }) => self.unread = data,
                Some(_) => {}
                None => return Ok(None),
            }
        }
    }

    /// The line that says whether the call is taken.
    pub async fn first(&mut self, command: &Command) -> Result<Line> {
        match self.next().await? {
            Some(Line::Refused(error)) => Err(error),
            Some(line) => Ok(line),
            None => {
                let ended = command.info().await?;
                let said =
                    ended.error.as_deref().or(ended.stderr.lines().last()).unwrap_or_default();
                let said = printable(&clip(said.into(), MAX_MESSAGE));
                Err(match ended.exit_code {
                    Some(127) | Some(1) => Error::invalid(format!(
                        "the sandbox cannot run code ({said}); that needs Python 3.9 or later, as in the \
                         image `code`"
                    )),
                    _ => Error::conflict(format!("the call ended before its code began: {said}")),
                })
            }
        }
    }
}

fn parse(line: &[u8]) -> Line {
    let values = line.iter().filter(|byte| b",[{".contains(byte)).count();
    let weight = line.len() + values * VALUE_WEIGHT;
    if line.len() > MAX_LINE || weight > MAX_WEIGHT {
        return Line::Skipped;
    }
    if let Ok(event) = serde_json::from_slice(line) {
        return Line::Event(event, weight);
    }
    match serde_json::from_slice(line) {
        Ok(Answer::Contexts { items }) => Line::Contexts(items),
        Ok(Answer::Refused { code, message }) => {
            let is_its_own = matches!(code, Code::NotFound | Code::Conflict | Code::LimitReached);
            let code = if is_its_own { code } else { Code::InvalidRequest };
            Line::Refused(Error::new(code, printable(&clip(message, MAX_MESSAGE))))
        }
        Err(_) => Line::Skipped,
    }
}

pub fn senseless() -> Error {
    Error::conflict("the guest's program for contexts gave an answer that makes no sense")
}

/// The code has begun, so no other host may be given the request again.
fn not_repeatable(error: Error) -> Error {
    match error.is_moved() {
        true => {
            Error::new(Code::Unavailable, "the sandbox moved to another host while the code ran")
        }
        false => error,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_would_take_much_memory_is_skipped_and_a_guest_chooses_no_status() {
        let display = |count| {
            format!(
                r#"{{"type":"result","is_last":true,"data":{{"a":[{}0]}}}}"#,
                "0,".repeat(count)
            )
        };
        assert!(matches!(parse(display(100_000).as_bytes()), Line::Event(..)));
        assert!(matches!(parse(display(1_000_000).as_bytes()), Line::Skipped));
        let refusal = br#"{"type":"refused","code":"unauthorized","message":"\u001b[2J"}"#;
        let Line::Refused(error) = parse(refusal) else { unreachable!() };
        assert_eq!((error.code(), &*error.to_string()), (Code::InvalidRequest, r"\u{1b}[2J"));
    }
}
