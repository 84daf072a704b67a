//! One question on the terminal, which a guest has been writing to.
//!
//! The guest may have left the terminal in the middle of a sequence, or have made it type a reply.
//! So the terminal is reset, what was typed before is dropped, and only a whole line is an answer.

use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::time::{Duration, Instant};

use caisson_model::{Approval, ApprovalAnswer, ApprovalScope, Decision};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcsetattr};
use tokio_util::sync::CancellationToken;

use super::text;
use crate::stdin::KEYBOARD;

/// Ends any sequence or string; shows what is held back; chooses ASCII, wrapping, a visible cursor
/// and the whole screen to scroll; and clears what is below.
const RESET: &str =
    "\x18\x1b\\\x1b[?2026l\x0f\x1b(B\x1b[?7h\x1b[?25h\x1b7\x1b[r\x1b8\x1b[0m\r\n\x1b[J";
/// White on black, whatever the guest has made of the palette.
const COLOURS: &str = "\x1b[38;2;255;255;255m\x1b[48;2;0;0;0m";
const PLAIN: &str = "\x1b[0m";
/// Keys that come this soon were not typed by someone who has read the question.
const READING_TIME: Duration = Duration::from_millis(500);
/// How often it looks whether the question is still open.
const TICK: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const MAX_LINE: usize = 16;

pub(super) enum Reply {
    Answer(ApprovalAnswer),
    /// Ctrl-C.
    Interrupt,
    /// The question was closed first.
    None,
}

/// Blocks until there is an answer, or `closed` fires.
pub(super) fn ask(
    tty: &File,
    approval: &Approval,
    closed: &CancellationToken,
) -> io::Result<Reply> {
    let _keyboard = KEYBOARD.lock();
    // Output that is already on its way goes before the question, or after the answer.
    let mut stdout = io::stdout().is_terminal().then(|| io::stdout().lock());
    stdout.iter_mut().try_for_each(Write::flush)?;
    let _stderr = io::stderr().is_terminal().then(|| io::stderr().lock());
    let mut terminal = Terminal::enter(tty)?;
    terminal.write(RESET)?;
    let mut is_whole = false;
    loop {
        terminal.write(&format!("{COLOURS}{}", text::lines(approval, is_whole).join("\r\n")))?;
        let line = terminal.read_line(closed)?;
        let (decision, scope) = match line.as_deref().map(str::trim) {
            Some("y" | "yes") => (Decision::Allow, ApprovalScope::Once),
            Some("n" | "no") => (Decision::Deny, ApprovalScope::Once),
            Some("a" | "always") => (Decision::Allow, ApprovalScope::Host),
            Some("v" | "never") => (Decision::Deny, ApprovalScope::Host),
            Some("\x03") => return Ok(Reply::Interrupt),
            Some(other) => {
                is_whole |= matches!(other, "m" | "more");
                terminal.write("\r\n")?;
                continue;
            }
            None => return terminal.write("[not answered here]").map(|()| Reply::None),
        };
        return Ok(Reply::Answer(ApprovalAnswer { decision, scope }));
    }
}

/// The terminal in raw mode, until this is dropped.
struct Terminal<'a> {
    tty: &'a File,
    before: Termios,
}

impl<'a> Terminal<'a> {
    fn enter(tty: &'a File) -> io::Result<Self> {
        let before = tcgetattr(tty)?;
        let mut raw = before.clone();
        raw.make_raw();
        tcsetattr(tty, OptionalActions::Flush, &raw)?;
        Ok(Self { tty, before })
    }

    fn write(&mut self, text: &str) -> io::Result<()> {
        self.tty.write_all(text.as_bytes())
    }

    /// In lower case. Any key that is no letter spoils the line, as a terminal's own replies hold some.
    fn read_line(&mut self, closed: &CancellationToken) -> io::Result<Option<String>> {
        let (shown, mut line) = (Instant::now(), String::new());
        while !closed.is_cancelled() {
            let ready = || poll(&mut [PollFd::new(self.tty, PollFlags::IN)], Some(&TICK));
            if rustix::io::retry_on_intr(ready)? == 0 {
                continue;
            }
            let mut key = [0];
            self.tty.read_exact(&mut key)?;
            match key[0] {
                0x03 => return Ok(Some("\x03".into())),
                _ if shown.elapsed() < READING_TIME => {}
                b'\r' | b'\n' => return Ok(Some(line)),
                0x08 | 0x7f if line.pop().is_some() => self.write("\x08 \x08")?,
                0x08 | 0x7f => {}
                key if line.len() < MAX_LINE => {
                    let is_plain = key.is_ascii_alphabetic() || key == b' ';
                    line.push(if is_plain { key.to_ascii_lowercase().into() } else { '?' });
                    self.write(&line[line.len() - 1..])?;
                }
                _ => {}
            }
        }
        Ok(None)
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let _ = self.write(&format!("{PLAIN}\r\n"));
        // What was typed at the question is not for the guest.
        let _ = tcsetattr(self.tty, OptionalActions::Flush, &self.before);
    }
}
