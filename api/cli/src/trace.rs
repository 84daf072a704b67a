//! `caisson trace`.

use caisson_client::{escape, sandbox};
use caisson_model::{Event, Page, Result};
use futures_util::TryStreamExt;

use crate::host::Host;
use crate::{print, timeline};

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
        let [verdict, call] =
            [self.verdict, self.tool_call_id].map(|text| escape(&text.unwrap_or_default()));
        let route =
            format!("{}/trace?verdict={verdict}&tool_call_id={call}", sandbox(&self.sandbox));
        if !self.follow {
            let events: Page<Event> = host.any().await?.list(&route).await?;
            return host.show(&events, |events| {
                timeline::gathered(&events.items).iter().for_each(|line| print::line(line))
            });
        }
        let (mut events, mut current) = (host.daemon()?.events(&route).await?, None);
        while let Some(sent) = events.try_next().await? {
            if host.json {
                print::line(&sent.data);
            } else {
                timeline::lines(&serde_json::from_str(&sent.data)?, &mut current)
                    .iter()
                    .for_each(|line| print::line(line));
            }
        }
        Ok(())
    }
}
