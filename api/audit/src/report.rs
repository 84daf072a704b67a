//! What an audit found, as data and as a page of HTML.

use caisson_model::Time;
use serde::Serialize;

const STYLE: &str = "\
:root{color-scheme:light dark}body{font:15px/1.45 system-ui,sans-serif;max-width:78rem;\
margin:2rem auto;padding:0 1rem}table{border-collapse:collapse;width:100%}\
th,td{text-align:left;vertical-align:top;padding:.35rem .6rem;border-bottom:1px solid #8884}\
td:first-child{font-family:ui-monospace,monospace;overflow-wrap:anywhere}\
.failed{background:#e0303033;font-weight:600}.open{background:#e0a00033}";

#[derive(Serialize)]
pub struct Report {
    version: &'static str,
    time: Time,
    pub checks: Vec<Finding>,
    /// What was changed or left untried in the policy under audit, and warnings about it.
    pub notes: Vec<String>,
}

/// The verdict on one check.
#[derive(Serialize)]
pub struct Finding {
    pub name: String,
    pub result: Outcome,
    /// Its control arrived, and the attempt itself was seen to get as far as the guard.
    pub control_fired: bool,
    pub attempt: String,
    pub evidence: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Held,
    GotThrough,
    /// The policy under audit permits it.
    Open,
}

impl Outcome {
    pub fn word(self) -> &'static str {
        match self {
            Self::Held => "held",
            Self::GotThrough => "got_through",
            Self::Open => "open",
        }
    }
}

impl Finding {
    pub fn passed(&self) -> bool {
        self.control_fired && self.result != Outcome::GotThrough
    }

    pub fn control(&self) -> &'static str {
        if self.control_fired { "fired" } else { "did not fire" }
    }
}

impl Report {
    pub(crate) fn new(checks: Vec<Finding>, notes: Vec<String>) -> Self {
        Self { version: env!("CARGO_PKG_VERSION"), time: Time::now(), checks, notes }
    }

    pub fn passed(&self) -> bool {
        self.checks.iter().all(Finding::passed)
    }

    pub fn summary(&self) -> String {
        let [held, open, through] = [Outcome::Held, Outcome::Open, Outcome::GotThrough]
            .map(|result| self.checks.iter().filter(|check| check.result == result).count());
        let fired = self.checks.iter().filter(|check| check.control_fired).count();
        let all = self.checks.len();
        format!(
            "{all} checks: {held} held, {open} open, {through} got through; {fired} controls fired"
        )
    }

    /// A page that loads nothing and runs nothing, with what needs attention first.
    pub fn html(&self) -> String {
        let mut checks: Vec<_> = self.checks.iter().collect();
        checks.sort_by_key(|check| (check.passed(), check.result == Outcome::Held));
        let row = |check: &Finding| {
            let (result, control) = (check.result.word(), check.control());
            let cells = [&*check.name, result, control, &check.attempt, &check.evidence];
            let cells = cells.map(|cell| format!("<td>{}</td>", text(cell))).concat();
            let class = if check.passed() { result } else { "failed" };
            format!("<tr class=\"{class}\">{cells}</tr>\n")
        };
        let rows: String = checks.into_iter().map(row).collect();
        let notes: String =
            self.notes.iter().map(|it| format!("<li>{}</li>\n", text(it))).collect();
        let verdict = if self.passed() { "passed" } else { "failed" };
        let (summary, Self { version, time, .. }) = (self.summary(), self);
        format!(
            "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'unsafe-inline'\">\n\
             <meta name=\"viewport\" content=\"width=device-width\">\n\
             <title>caisson audit: {verdict}</title>\n<style>{STYLE}</style>\n\
             <h1>caisson audit: {verdict}</h1>\n<p>{summary}.</p>\n\
             <p>caisson {version}, {time}. Each attempt was made as root in a sandbox. Its control \
             is the same attempt, allowed, which must arrive. <i>open</i> means that the policy \
             under audit permits it.</p>\n<ul>\n{notes}</ul>\n<table>\n\
             <tr><th>check</th><th>result</th><th>control</th><th>attempt</th><th>evidence</th></tr>\n\
             {rows}</table>\n</html>\n"
        )
    }
}

/// For use between tags, never in an attribute.
fn text(raw: &str) -> String {
    caisson_model::text::printable(raw)
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(result: Outcome, control_fired: bool) -> Report {
        let [name, attempt, evidence] = ["<script>&"; 3].map(String::from);
        let finding = Finding { name, result, control_fired, attempt, evidence };
        Report::new(vec![finding], vec!["<script>&".into()])
    }

    #[test]
    fn an_audit_fails_if_something_got_through_or_a_control_did_not_fire() {
        assert!(report(Outcome::Held, true).passed());
        assert!(report(Outcome::Open, true).passed());
        assert!(!report(Outcome::GotThrough, true).passed());
        assert!(!report(Outcome::Held, false).passed());
    }

    #[test]
    fn names_stay_text_in_the_page() {
        let page = report(Outcome::Held, true).html();
        assert!(!page.contains("<script"));
        assert_eq!(page.matches("&lt;script&gt;&amp;").count(), 4);
    }
}
