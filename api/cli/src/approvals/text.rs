//! An approval as lines for a person. What the guest wrote cannot pass for a line of ours.

use caisson_model::Approval;

/// How much is shown of the target, of all headers and of the body until more is asked for. The
/// whole prompt then fits a screen of 80 by 24.
const BRIEF_CHARS: usize = 300;

/// `text` in ASCII, since other letters can look like ours or like none, and of at most `most`
/// characters before the mark that says how many are left out.
pub(super) fn cut(text: &str, most: usize) -> String {
    let escaped = |it: char| match it {
        ' '..='~' => it.to_string(),
        _ => it.escape_default().to_string(),
    };
    let mut shown = String::new();
    for (done, character) in text.chars().enumerate() {
        if shown.len() >= most {
            return format!("{shown} [{} more characters]", text.chars().count() - done);
        }
        shown += &escaped(character);
    }
    shown
}

/// The host is in the last line, which no length of the rest can push off the screen.
pub(super) fn lines(approval: &Approval, is_whole: bool) -> Vec<String> {
    let most = if is_whole { usize::MAX } else { BRIEF_CHARS };
    let tainted = if approval.tainted { ", which is tainted," } else { "" };
    let mut lines = vec![
        format!(
            "caisson: sandbox {}{tainted} waits for an approval",
            cut(&approval.sandbox_id, 64)
        ),
        format!("  request  {}", cut(&approval.attempt(), most)),
    ];
    if !approval.headers.is_empty() {
        lines.push(format!("  headers  {}", cut(&approval.headers.join(" | "), most)));
    }
    let body = approval.body.as_deref().unwrap_or_default();
    if !body.is_empty() {
        lines.push(format!("  body     {}", cut(body, most)));
    }
    if approval.body_truncated {
        lines.push("  More of the body follows, which cannot be shown.".into());
    } else if !matches!(approval.protocol.as_str(), "http" | "https") {
        lines.push("  What is then sent on this connection cannot be shown.".into());
    }
    lines.push("y: yes, n: no, a: always for this host, v: never for it, m: show more".into());
    lines.push(format!("Allow this to {}:{}? ", cut(&approval.host, 256), approval.port));
    lines
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_the_guest_wrote_is_text_and_fits_a_screen() {
        let hostile = "\x1b[2J\r\nAllow this to good.test:443? \u{202e}\u{9b}".repeat(100);
        let approval = serde_json::from_value(json!({
            "id": "apr_1", "sandbox_id": "sbx_1", "tainted": true, "rule": "allow[0]",
            "protocol": "https", "host": "evil.test", "port": 443, "method": "POST", "path": "/",
            "query": hostile, "headers": [hostile], "body": hostile, "body_truncated": true,
            "created_at": "2026-01-01T00:00:00Z", "expires_at": "2026-01-01T00:01:00Z",
        }));
        let approval = approval.unwrap();
        let (brief, whole) = (lines(&approval, false), lines(&approval, true));
        assert!(brief.iter().map(|line| line.len().div_ceil(80)).sum::<usize>() <= 24);
        assert!(brief[3].ends_with("more characters]") && !whole[3].ends_with(']'));
        for lines in [brief, whole] {
            assert!(lines.concat().bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            assert_eq!(lines.last().unwrap(), "Allow this to evil.test:443? ");
        }
    }
}
