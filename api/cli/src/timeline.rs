//! Events as lines for people.

use std::collections::HashMap;

use caisson_model::text::printable;
use caisson_model::{Attribution, CommandId, Event, EventKind};
use caisson_policy::{Facts, Verdict};

use crate::print;

/// The trace, with each command's events gathered under it even if others ran meanwhile.
pub(crate) fn gathered(events: &[Event]) -> Vec<String> {
    let mut places = HashMap::new();
    let mut ordered: Vec<_> = (events.iter())
        .map(|event| {
            (
                event
                    .command_id
                    .as_ref()
                    .map_or(event.seq, |id| *places.entry(id).or_insert(event.seq)),
                event,
            )
        })
        .collect();
    ordered.sort_by_key(|(place, _)| *place);
    let mut current = None;
    ordered.into_iter().flat_map(|(_, event)| lines(event, &mut current)).collect()
}

/// An event's line, after a heading if its command is not the `current` one.
pub(crate) fn lines(event: &Event, current: &mut Option<CommandId>) -> Vec<String> {
    let Facts { reason, detail, .. } = &event.facts;
    let (reason, detail) = (reason.as_deref().unwrap_or(""), detail.as_deref().unwrap_or(""));
    let time = event.time.to_string();
    let line = |text: String| printable(format!("{}  {text}", &time[11..23]).trim_end());
    let before = std::mem::replace(current, event.command_id.clone());
    let body = match event.verdict {
        Some(verdict) => verdict_line(event, verdict),
        None if event.count > 1 => format!("{} {} times", reason.replace('_', " "), event.count),
        None if event.kind == EventKind::Policy
            && event.command_id.is_none()
            && detail.is_empty() =>
        {
            format!("policy {reason}")
        }
        None => format!("{} {detail}", reason.replace('_', " ")),
    };
    let Some(command) = &event.command_id else { return vec![line(body)] };
    let name = event.tool_call_id.as_deref().unwrap_or(command);
    if event.kind == EventKind::Command && reason == "started" && event.count == 1 {
        return vec![line(format!("{name} $ {detail}"))];
    }
    let heading = (before != *current).then(|| line(name.into()));
    heading.into_iter().chain([line(format!("    {body}"))]).collect()
}

fn verdict_line(event: &Event, verdict: Verdict) -> String {
    let facts = &event.facts;
    let notes = [
        facts.status.filter(|_| verdict == Verdict::Allow).map(|status| status.to_string()),
        facts.subject.clone(),
        facts.reason.clone(),
        facts
            .bytes_out
            .filter(|&n| n > 0 && verdict == Verdict::Allow)
            .map(|n| format!("{} out", print::bytes(n))),
        facts.bytes_in.filter(|&n| n > 0).map(|n| format!("{} in", print::bytes(n))),
        facts.masked_bytes.map(|n| format!("{} masked", print::bytes(n))),
        facts.secret.as_ref().map(|name| format!("secret {name} injected")),
        facts.rule.clone(),
        (event.count > 1).then(|| format!("{} times", event.count)),
        (event.count == 0).then(|| "continued".into()),
        (event.attribution == Some(Attribution::Time)).then(|| "attributed by time".into()),
        (event.kind == EventKind::Connect && verdict == Verdict::Allow)
            .then(|| "not inspected: open to domain fronting".into()),
    ];
    let word = if verdict == Verdict::Allow { "allow" } else { "DENY " };
    let notes: Vec<_> = notes.into_iter().flatten().collect();
    format!("{word} {}  {}", event.attempt(), notes.join(", "))
}
