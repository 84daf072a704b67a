//! Puts into words why a machine failed. The reason and the console are both hostile.

use caisson_model::text::{clip, printable};

pub const MAX_REASON: usize = 1024;
/// How much of the console an error quotes.
const CONSOLE_LINES: usize = 40;
const CONSOLE_LINE: usize = 240;
/// Linux gives a panic's cause on this line, and then a backtrace of any length.
const PANIC: &str = "Kernel panic";

/// A reason and the end of a console, bounded and safe to show.
pub fn explain(reason: &str, console: &str) -> String {
    let mut earlier = console.lines().rev();
    let mut lines: Vec<_> = earlier.by_ref().take(CONSOLE_LINES).collect();
    if let Some(cause) = earlier.find(|line| line.contains(PANIC)) {
        lines.extend(["[...]", cause]);
    }
    let mut text = printable(&clip(reason.into(), MAX_REASON));
    if !lines.is_empty() {
        text.push_str("; the end of its console:");
    }
    for line in lines.into_iter().rev() {
        text.push_str("\n  ");
        text.push_str(&printable(&clip(line.trim_end().into(), CONSOLE_LINE)));
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panics_cause_is_quoted_once_however_long_its_backtrace() {
        for frames in [0, CONSOLE_LINES - 1, CONSOLE_LINES, 500] {
            let console = format!("Kernel panic - no init\r\n{}", "frame\r\n".repeat(frames));
            let text = explain("it panicked", &console);
            assert_eq!(text.matches("Kernel panic - no init").count(), 1, "{text}");
            assert_eq!(text.matches("frame").count(), frames.min(CONSOLE_LINES));
        }
    }
}
