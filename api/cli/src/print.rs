//! Writes for people. Whatever a guest or another user chose is made printable first.

use std::io::{IsTerminal, Write};
use std::sync::LazyLock;

use caisson_model::text::printable;
pub(crate) use caisson_model::text::word;
use caisson_model::{ChangeKind, Error, Time};
use indicatif::MultiProgress;

/// The progress that is shown. It makes way for each line that is printed.
pub(crate) static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

/// Writes a line to stdout. A reader that has gone, as `head` does, is no error.
pub(crate) fn line(text: &str) {
    let _ = writeln!(std::io::stdout(), "{text}");
}

/// Writes a line to stderr, above any progress.
pub(crate) fn aside(text: &str) {
    // A terminal in raw mode does not return the carriage by itself.
    let end = if std::io::stderr().is_terminal() { "\r\n" } else { "\n" };
    BARS.suspend(|| drop(write!(std::io::stderr(), "{text}{end}")));
}

pub(crate) fn error(error: &Error) {
    format!("error: {error}").lines().for_each(|line| aside(&printable(line)));
}

/// Writes rows under their headings, in columns.
pub(crate) fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
) {
    columns(&headings, rows.into_iter().map(Vec::from));
}

/// The same, for a number of columns that varies. Each row has a cell for each heading.
pub(crate) fn columns(headings: &[&str], rows: impl Iterator<Item = Vec<String>>) {
    let shown = |cell: &String| if cell.is_empty() { "-".into() } else { printable(cell) };
    let first = Vec::from_iter(headings.iter().map(ToString::to_string));
    let rows: Vec<Vec<_>> =
        [first].into_iter().chain(rows).map(|row| row.iter().map(shown).collect()).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<_> = (0..headings.len()).map(|column| width(column).unwrap_or(0)).collect();
    for row in rows {
        let cells: Vec<_> =
            row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        line(cells.join("  ").trim_end());
    }
}

pub(crate) fn bytes(count: u64) -> String {
    indicatif::BinaryBytes(count).to_string()
}

pub(crate) fn age(time: Time) -> String {
    format!("{:#} ago", indicatif::HumanDuration(Time::now().since(time)))
}

pub(crate) fn labels(labels: &std::collections::BTreeMap<String, String>) -> String {
    labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",")
}

/// Prints each field that has a value.
pub(crate) fn fields(object: &serde_json::Value) {
    for (name, value) in
        object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null())
    {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        let lines: Vec<_> = text.lines().map(printable).collect();
        line(&format!("{name:14}{}", lines.join("\n              ")));
    }
}

/// As `git status` marks it.
pub(crate) fn mark(change: ChangeKind) -> char {
    match change {
        ChangeKind::Added => 'A',
        ChangeKind::Changed => 'M',
        ChangeKind::Removed => 'D',
    }
}
