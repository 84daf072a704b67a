//! `caisson trace`.

use std::collections::HashMap;

use caisson_client::escape;
use caisson_model::{CommandId, Event, EventKind, Page, Result};
use futures_util::TryStreamExt;

use crate::host::Host;
use crate::{ids, print, timeline};

/// Show what a sandbox did: each command, with its requests and their verdicts under it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  caisson trace job --verdict deny --follow")]
pub(crate) struct Trace {
    /// The sandbox's id or name. It may have been deleted
    sandbox: String,
    /// Go on printing events as they happen
    #[arg(short, long)]
    follow: bool,
    /// Only events with this verdict
    #[arg(long, value_parser = ["allow", "deny"])]
    verdict: Option<String>,
    /// Only this tool call's events
    #[arg(long, value_name = "ID")]
    tool_call_id: Option<String>,
}

impl Trace {
    pub async fn perform(self, host: &Host) -> Result<()> {
        let client = if self.follow { host.daemon()? } else { host.any().await? };
        // People need the line of each command too, which has no verdict.
        let asked = self.verdict.clone().filter(|_| host.json);
        let [verdict, call] =
            [asked, self.tool_call_id].map(|text| escape(&text.unwrap_or_default()));
        let sandbox = ids::sandbox(&client, &self.sandbox).await?;
        let route = format!("{sandbox}/trace?verdict={verdict}&tool_call_id={call}");
        let mut filter = Filter { verdict: self.verdict, starts: HashMap::new() };
        if !self.follow {
            let events: Page<Event> = client.list(&route).await?;
            return host.show(&events, |events| {
                let shown =
                    Vec::from_iter(events.items.iter().flat_map(|it| filter.pass(it.clone())));
                timeline::gathered(&shown).iter().for_each(|line| print::line(line))
            });
        }
        let (mut events, mut current) = (client.events(&route).await?, None);
        while let Some(sent) = events.try_next().await? {
            if host.json {
                print::line(&sent.data);
                continue;
            }
            for event in filter.pass(serde_json::from_str(&sent.data)?) {
                timeline::lines(&event, &mut current).iter().for_each(|line| print::line(line));
            }
        }
        Ok(())
    }
}

/// Passes the events with one verdict, the first of each command after that command's start.
struct Filter {
    verdict: Option<String>,
    starts: HashMap<CommandId, Event>,
}

impl Filter {
    fn pass(&mut self, event: Event) -> Vec<Event> {
        if self.verdict.is_none() || self.verdict == event.verdict.as_ref().map(print::word) {
            let start = event.command_id.as_ref().and_then(|id| self.starts.remove(id));
            return start.into_iter().chain([event]).collect();
        }
        if event.kind == EventKind::Command
            && event.facts.reason.as_deref() == Some("started")
            && let Some(id) = event.command_id.clone()
        {
            self.starts.insert(id, event);
        }
        Vec::new()
    }
}
