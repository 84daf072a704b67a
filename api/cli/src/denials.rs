//! Prints each different denial of one command once, with what would allow it.

use std::collections::HashSet;

use caisson_client::{Adviser, Client};
use caisson_model::{Event, Result};
use futures_util::TryStreamExt;
use parking_lot::Mutex;

use crate::print;

/// The most for which the daemon is asked a remedy.
const MAX_ADVISED: usize = 100;

pub(crate) struct Denials<'a> {
    sandbox: &'a str,
    route: String,
    adviser: &'a Adviser,
    shown: Mutex<HashSet<String>>,
}

impl<'a> Denials<'a> {
    pub fn new(sandbox: &'a str, command: &str, adviser: &'a Adviser) -> Self {
        let route = format!("{sandbox}/trace?verdict=deny&command_id={command}");
        Self { sandbox, route, adviser, shown: Mutex::default() }
    }

    /// Whatever this misses, [`Self::catch_up`] finds.
    pub async fn follow(&self, client: &Client) -> Result<()> {
        let mut events = client.events(&self.route).await?;
        while let Some(sent) = events.try_next().await? {
            self.show(client, &serde_json::from_str(&sent.data)?).await;
        }
        Ok(())
    }

    pub async fn catch_up(&self, client: &Client) -> Result<()> {
        for event in client.list(&self.route).await?.items {
            self.show(client, &event).await;
        }
        Ok(())
    }

    async fn show(&self, client: &Client, event: &Event) {
        let plain = event.denial();
        if self.shown.lock().contains(&plain) {
            return;
        }
        let is_advised = self.shown.lock().len() < MAX_ADVISED;
        match is_advised {
            true => print::aside(&client.advise(self.sandbox, self.adviser, event).await),
            false => print::aside(&plain),
        }
        self.shown.lock().insert(plain);
    }
}
